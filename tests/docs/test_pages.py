"""What can be checked of every page without running it: its commands, options, links and lists."""

import re
import subprocess
import typing

import pytest
import typer

from penult.analyze import METHODS
from penult.analyze.measure.registry import BUILT_IN
from penult.cli.main import build_app
from penult.store.format import schema
from tests.docs_examples import ROOT, commands, examples

PAGES = ["README.md", *sorted(page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md"))]


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def options():
    """Each command's options."""
    return {
        name: {"--help", *(flag for each in command.params for flag in (*each.opts, *each.secondary_opts))}
        for name, command in typer.main.get_command(build_app()).commands.items()
    }


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_their_options_exist(page, options):
    inline = "\n".join(text.replace("\n", " ") for text in re.findall(r"`(penult [a-z][^`]*)`", read(page)))
    for name, *words in (words for block in [inline, *examples(page, "sh")] for words in commands(block)):
        allowed = options[name] | (options["replay"] if "--" in words else set())
        assert {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)} <= allowed, name


@pytest.mark.parametrize("page", [page for page in PAGES if re.search("guides|reference|tutorial", page)])
def test_options_in_the_text_exist(page, options):
    assert set(re.findall(r"`(--[a-z-]+)", read(page))) <= set().union(*options.values())


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", read(page)):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", read(target))
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], anchor


def test_the_pages_that_the_source_names_exist():
    folders = ["common", "store", "capture", "analyze", "service", "studies", "cli", "benchmarks", "docker"]
    files = [ROOT / "Makefile", *(file for folder in folders for file in (ROOT / folder).rglob("*.py"))]
    named = {(file, page) for file in files for page in re.findall(r"\bdocs/[\w/-]+\.(?:md|png)", read(file))}
    assert named and not [(file, page) for file, page in named if not (ROOT / page).exists()]


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"]({page})" not in read("README.md")] == []


def test_every_picture_is_shown():
    shown = "".join(map(read, PAGES))
    assert [file.name for file in ROOT.glob("docs/images/*") if f"images/{file.name})" not in shown] == []


@pytest.mark.parametrize("page, names", [("metrics", BUILT_IN), ("embeddings", METHODS)])
def test_every_metric_and_method_is_defined(page, names):
    assert [name for name in names if f"`{name}`" not in read(f"docs/reference/{page}.md")] == []


def test_the_format_names_every_field():
    parts = [each for each in vars(schema).values() if isinstance(each, type) and issubclass(each, schema.ManifestPart)]
    fields = {field for part in parts for field in typing.get_type_hints(part)}
    assert fields and sorted(field for field in fields if f"`{field}`" not in read("docs/reference/format.md")) == []


def test_the_slurm_recipe_is_valid_shell():
    (recipe,) = examples("docs/guides/archive.md", "bash")
    assert subprocess.run(["bash", "-n"], input=recipe, text=True).returncode == 0
