"""Imports run one way and in no circle, the store is used by its public names, and heavy imports wait."""

import ast
import importlib
import subprocess
import sys
from importlib.util import resolve_name

import pytest

from tests.docs_examples import ROOT

MAY_IMPORT = {
    "common": set(),
    "store": {"common"},
    "capture": {"common", "store", "torch"},
    "analyze": {"common", "store"},
    "service": {"common", "store", "analyze"},
    "studies": {"common", "store", "capture", "analyze", "service", "torch"},
    "cli": {"common", "store", "capture", "analyze", "service", "studies"},
}
STORE_PACKAGES = ["penult.store", *(f"penult.store.{name}" for name in ("importing", "logs", "series", "tasks"))]
MODULES = {
    ".".join(["penult", *path.relative_to(ROOT).with_suffix("").parts]).removesuffix(".__init__"): path
    for folder in MAY_IMPORT
    for path in (ROOT / folder).rglob("*.py")
}


def imported_by(path):
    """Pairs of a module and a name in it, inside functions and under TYPE_CHECKING too."""
    package = ".".join(["penult", *path.relative_to(ROOT).parts[:-1]])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                whole = f"{module}.{alias.name}"
                yield (whole, None) if whole in MODULES else (module, alias.name)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    forbidden = {*MAY_IMPORT, "torch"} - MAY_IMPORT[folder] - {folder}
    sources = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".pyi")]
    wrong = [
        (path.name, module)
        for path in sources
        for module, _ in imported_by(path)
        if module.removeprefix("penult.").split(".")[0] in forbidden
    ]
    assert sources and not wrong


def test_others_use_only_the_public_names_of_the_store():
    public = {(package, name) for package in STORE_PACKAGES for name in importlib.import_module(package).__all__}
    used = {
        (user, pair)
        for user, path in MODULES.items()
        for pair in imported_by(path)
        if pair[0].startswith("penult.store") and not user.startswith("penult.store")
    }
    assert used and not [(user, pair) for user, pair in used if pair not in public]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "penult.cli", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded and not loaded & {"numpy", "pandas", "torch", "numba", "dask", "fastapi", "matplotlib"}
