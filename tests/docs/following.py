"""Follows a page of the manual as a reader would, in the working directory."""

import contextlib
import io
import re
import runpy
import shlex
import sys
from pathlib import Path
from unittest import mock

import pytest

from penult.cli.main import main
from tests.docs_examples import ROOT


def follow(page, names=None, replacing=None):
    """Runs the page's Python and shell blocks in order. Returns its names, with each command's output in `printed`.

    A Python block that begins with a file's name is saved as that file. `names` are what the page takes to exist,
    and `replacing` maps its made-up addresses to real ones.
    """
    text = (ROOT / page).read_text(encoding="utf-8")
    for old, new in (replacing or {}).items():
        text = text.replace(old, new)
    names = {"printed": (printed := {}), **(names or {})}
    for language, block in re.findall(r"(?ms)^```(python|sh)\n(.*?)^```", text):
        if language == "sh":
            lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines())
            printed |= {shlex.join(words): run(words) for words in lines if words}
        elif named := re.match(r"# (\w+\.py)\n", block):
            Path(named[1]).write_text(block)
        else:
            exec(block, names)
    return names


def run(words):
    """What a `penult` or `python` command prints. It runs in this process, which saves importing torch again."""
    if words[-2:-1] == [">"]:
        Path(words[-1]).write_text(output := run(words[:-2]))
        return output
    with contextlib.redirect_stdout(io.StringIO()) as output:
        if words[0] == "python":
            with mock.patch.object(sys, "argv", words[1:]):
                runpy.run_path(words[1], run_name="__main__")
        else:
            assert words[0] == "penult"
            with pytest.raises(SystemExit) as stopped:
                main(words[1:])
            assert stopped.value.code == 0, words
    return output.getvalue()
