"""The pages that `make docs` gives to Sphinx."""

import re

import typer

from docs.site.build import commands_page, write_sources
from penult.cli.main import build_app


def test_every_command_is_shown_with_its_options():
    sections = dict(re.findall(r"### penult (\S+)\n\n```text\n(.*?)```", commands_page(), re.DOTALL))
    known = typer.main.get_command(build_app()).commands
    assert sections.keys() == known.keys()
    for name, command in known.items():
        flags = [flag for each in command.params for flag in each.opts if flag[0] == "-" and not each.hidden]
        assert [flag for flag in flags if flag not in sections[name]] == []


def test_the_reference_has_what_users_call_and_no_framework_hooks(tmp_path):
    write_sources(tmp_path)
    page = (tmp_path / "api/penult.capture.rst").read_text(encoding="utf-8")
    assert ".. autofunction:: replay" in page
    assert "automethod:: capture" in page.partition("autoclass:: Recorder")[2]
    assert "autoclass:: LightningRecorder" in page and "on_train" not in page


def test_the_contents_list_every_page_once(tmp_path):
    write_sources(tmp_path)
    listed = re.findall(r"(?m)^\S+\.(?:md|rst)$", (tmp_path / "index.md").read_text(encoding="utf-8"))
    pages = [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*") if path.suffix in (".md", ".rst")]
    assert sorted([*listed, "index.md"]) == sorted(pages)
