"""Builds the manual, the API reference and the commands' help as one site: `python -m docs.site.build FOLDER`."""

import importlib
import inspect
import pkgutil
import shutil
import sys
import tempfile
import textwrap
from pathlib import Path
from types import ModuleType

from typer.testing import CliRunner

from penult.cli import commands
from penult.cli.main import build_app

from .public import EXPORTS, PACKAGES, docstring, is_public, methods, properties

ROOT = Path(__file__).parents[2]

_GUIDES_IN_ORDER = (
    *("record", "replay", "import", "logs", "checkpoint", "audit", "encoder", "sweep", "language-model"),
    *("representation", "view", "share", "archive"),
)
# Each entry is a page, or a pattern for those that are not listed yet.
CONTENTS = {
    "Start": ["README.md", "docs/tutorial.md"],
    "Guides": [f"docs/guides/{name}.md" for name in (*_GUIDES_IN_ORDER, "*")],
    "Commands and API": ["commands.md", *(f"api/{package.__name__}.rst" for package in PACKAGES)],
    "Reference": ["docs/reference/*.md"],
    "The project": ["docs/*.md", "CHANGELOG.md"],
}
_ABOUT_EXAMPLES = (
    "The examples run as tests. They take for granted Penult's names, `np`, `pd`, `torch`, and small stand-ins for "
    "your own model and files, such as `run.zarr`: 12 epochs of a classifier of digits."
)
SPHINX_SETTINGS = {
    "project": "Penult",
    "extensions": ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"],
    "html_theme": "furo",
    "html_title": "Penult",
    "html_show_copyright": False,
    "html_copy_source": False,
    "myst_heading_anchors": 4,
    "default_role": "literal",  # docstrings put code in single backticks
    "smartquotes": False,  # it would turn an option's two hyphens into a dash
    "add_module_names": False,
    "autodoc_preserve_defaults": True,
    "autodoc_typehints": "description",
    "autodoc_typehints_description_target": "documented",
    "napoleon_use_ivar": True,
    "python_use_unqualified_type_names": True,
    "toc_object_entries_show_parents": "hide",
}


def index_page(folder: Path) -> str:
    parts, listed = ["# Penult"], set()
    for title, patterns in CONTENTS.items():
        found = (path for pattern in patterns for path in sorted(folder.glob(pattern)))
        names = dict.fromkeys(path.relative_to(folder).as_posix() for path in found if path not in listed)
        listed |= {folder / name for name in names}
        parts.append("\n".join(["```{toctree}", f":caption: {title}", ":maxdepth: 1", *names, "```"]))
    return "\n\n".join(parts) + "\n"


def commands_page() -> str:
    app, parts = build_app(), ["# Commands", "What `penult COMMAND --help` prints."]
    for folder in commands.FOLDERS:
        package = importlib.import_module(f"{commands.__name__}.{folder}")
        parts.append(f"## {str(package.__doc__).rstrip('.')}")
        for module in pkgutil.iter_modules(package.__path__):
            name = module.name.rstrip("_")
            shown = CliRunner().invoke(app, [name, "--help"], prog_name="penult", catch_exceptions=False)
            parts += [f"### penult {name}", f"```text\n{shown.stdout}```"]
    return "\n\n".join(parts)


def api_page(package: ModuleType) -> str:
    title = package.__name__
    parts = [f"{title}\n{'=' * len(title)}", f".. automodule:: {title}", _ABOUT_EXAMPLES]
    things = {name: thing for name, (home, thing) in EXPORTS.items() if home is package and is_public(thing)}
    sections: dict[str, list[str]] = {"Functions": [], "Classes": [], "Errors": []}
    for name, thing in sorted(things.items()):
        if not inspect.isclass(thing):
            sections["Functions"].append(f".. autofunction:: {name}")
        elif issubclass(thing, Exception):
            sections["Errors"].append(f".. autoexception:: {name}\n   :show-inheritance:")
        else:
            sections["Classes"].append(f".. autoclass:: {name}")
            # Written out, since autodoc would take all before a docstring's first colon for a type.
            for member, each in properties(thing).items():
                sections["Classes"] += [f"   .. py:property:: {member}", textwrap.indent(docstring(each), " " * 6)]
            sections["Classes"] += [f"   .. automethod:: {each}" for each in methods(thing)]
    for heading, entries in sections.items():
        if entries:
            parts += [f"{heading}\n{'-' * len(heading)}", *entries]
    return "\n\n".join(parts)


def write_sources(folder: Path) -> None:
    """The manual keeps its layout, so that the links among its pages hold."""
    shutil.copytree(ROOT / "docs", folder / "docs", ignore=shutil.ignore_patterns("site"))
    for name in ("README.md", "CHANGELOG.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    pages = {"commands.md": commands_page()}
    pages |= {f"api/{package.__name__}.rst": api_page(package) for package in PACKAGES}
    (folder / "api").mkdir()
    for name, text in pages.items():
        (folder / name).write_text(text + "\n", encoding="utf-8")
    (folder / "index.md").write_text(index_page(folder), encoding="utf-8")


def build(output: Path) -> None:
    from sphinx.application import Sphinx

    with tempfile.TemporaryDirectory() as work:
        write_sources(source := Path(work, "source"))
        Sphinx(source, None, output, Path(work, "trees"), "html", SPHINX_SETTINGS, status=None).build()
    print(f"The site begins at {output / 'index.html'}.")


if __name__ == "__main__":
    build(Path(sys.argv[1]))
