"""The built wheel, in an environment that holds its declared dependencies and nothing else: so no torch."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib.metadata import Distribution, distribution
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from tests.docs_examples import ROOT

FOLDERS = ("common", "store", "capture", "analyze", "service", "studies", "cli")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, copy)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", copy], check=True, capture_output=True)
    return next(copy.glob("dist/*.whl"))


def dependencies(package, extras=()):
    for requirement in map(Requirement, package.requires or ()):
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            needed = distribution(requirement.name)
            yield needed
            yield from dependencies(needed, requirement.extras)


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """Links stand in for downloads. Gives the environment's folder of programs."""
    home = tmp_path_factory.mktemp("environment")
    venv.create(home, symlinks=True)
    programs, packages = (Path(sysconfig.get_path(part, "venv", {"base": home})) for part in ("scripts", "purelib"))
    install = [sys.executable, "-m", "pip", "--python", programs / "python", "install", "--no-deps", "--no-index"]
    subprocess.run([*install, "--no-compile", wheel], check=True, capture_output=True)
    needed = {each.name: each for each in dependencies(Distribution.at(next(packages.glob("penult-*.dist-info"))))}
    tops = {Path(each.locate_file(file.parts[0])) for each in needed.values() for file in each.files}
    for top in tops:
        if top.name not in ("..", "__pycache__"):
            (packages / top.name).symlink_to(top)
    return programs


def test_the_wheel_holds_every_source_file(wheel):
    sources = {path for folder in FOLDERS for path in (ROOT / folder).rglob("*") if "__pycache__" not in path.parts}
    expected = {f"penult/{path.relative_to(ROOT).as_posix()}" for path in sources if path.is_file()}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if name.startswith("penult/")} == expected


def test_an_analyst_needs_no_torch(installed, tmp_path):
    def penult(*arguments, code=0):
        done = subprocess.run([installed / "penult", *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
        return done.stderr if code else done.stdout

    values = np.random.default_rng(0).random((12, 60, 5)) * np.arange(1, 13)[:, None, None]
    np.save(tmp_path / "dump.npy", values)
    (tmp_path / "log.csv").write_text("epoch,val_loss\n" + "".join(f"{n},{(n - 5) ** 2 + 1}\n" for n in range(1, 13)))
    penult("import", "dump.npy", "-o", "runs/run.h5")
    penult("log", "runs/run.h5", "log.csv")
    table = json.loads(penult("metrics", "runs/run.h5", "-m", "vovu", "--format", "json"))
    assert [row["vovu"] for row in table] == pytest.approx(values.var(axis=1).var(axis=1))
    assert json.loads(penult("best", "runs/run.h5", "--format", "json"))["step"] == 5
    assert "Plotly" in (penult("report", "runs/run.h5", "-o", "r.html") and (tmp_path / "r.html").read_text("utf-8"))
    assert "needs PyTorch" in penult("demo", code=1)
