"""Imports run one way, and the heavy ones wait until a command needs them."""

import ast
import subprocess
import sys
from importlib.util import resolve_name

import pytest
from docs_examples import ROOT

MAY_IMPORT = {
    "store": set(),
    "capture": {"store", "torch"},
    "analyze": {"store"},
    "service": {"store", "analyze"},
    "studies": {"store", "capture", "analyze", "service", "torch"},
    "cli": {"store", "capture", "analyze", "service", "studies"},
}


def imported_by(path):
    package = ".".join(["penult", *path.relative_to(ROOT).parts[:-1]])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    forbidden = {*MAY_IMPORT, "torch"} - MAY_IMPORT[folder] - {folder}
    sources = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".pyi")]
    wrong = [
        (path.name, name)
        for path in sources
        for name in imported_by(path)
        if name.removeprefix("penult.").split(".")[0] in forbidden
    ]
    assert sources and not wrong


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "penult.cli", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded and not loaded & {"numpy", "pandas", "torch", "numba", "dask", "fastapi", "matplotlib"}
