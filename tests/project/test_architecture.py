"""Imports run one way and in no circle, the store is used by its public names, and heavy imports wait."""

import ast
import graphlib
import importlib
import subprocess
import sys
from collections import Counter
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


def test_nothing_outside_the_store_reaches_into_a_run():
    reaching = [
        (name, node.lineno)
        for name, path in MODULES.items()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and node.attr in ("container", "contents")
        if not name.startswith(("penult.store", "penult.capture.checkpoints"))  # a checkpoint has contents of its own
    ]
    assert not reaching


def test_the_store_loads_no_code_by_name():
    """An entry point or `import_module` would be a way up into the packages above it."""
    loaders = {("importlib", None), ("importlib", "import_module"), ("importlib.metadata", "entry_points")}
    below = {name: path for name, path in MODULES.items() if name.startswith(("penult.store", "penult.common"))}
    assert not [name for name, path in below.items() if loaders & {*imported_by(path)}]


def test_no_import_circle():
    graph = {name: {module for module, _ in imported_by(path)} - {name} for name, path in MODULES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= MODULES.keys()


def test_no_folder_holds_too_many_modules():
    tests = [*(ROOT / "tests").rglob("*.py"), *(ROOT / "benchmarks").rglob("*.py"), *(ROOT / "service").rglob("*.js")]
    sizes = Counter(path.parent for path in [*MODULES.values(), *tests] if path.name != "__init__.py")
    assert not {folder: size for folder, size in sizes.items() if size > 16}
