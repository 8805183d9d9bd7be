"""Runs one paper's experiments, from its data to its results page."""

import importlib
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import torch

from ..common.errors import InputError
from ..common.files import DRAFT_PREFIX, replace_file
from ..store import ConflictError, require_local
from .data.datasets import DATASETS, load_dataset
from .trials import TrialRunner
from .write_up import WriteUp

# Each is a module of `papers`, with TITLE, DATASETS, SCALES and run().
STUDIES = ("vovu", "diversity", "memorization")

_MARKER = "penult-study.txt"


def run_study(
    name: str,
    folder: Path | str,
    scale: str = "quick",
    *,
    data: Mapping[str, Path | str] | None = None,
    skip: Collection[str] = (),
    device: str = "auto",
    progress: Callable[[int, int], None] | None = None,
) -> WriteUp:
    """Train what `folder` lacks, then write the study's tables, figures and results.md there.

    Returns that page, with its text as `markdown` and each table as a DataFrame in `tables`.

    Args:
        name: "vovu", "diversity" or "memorization".
        folder: An empty folder, or one that holds the same study at the same scale, which is then continued.
        scale: "smoke" only checks the data and the device, "quick" takes minutes, and "paper" is the full protocol.
        data: The folder of a data set by its name, as `load_dataset` takes them. Any other is downloaded.
        skip: The names of data sets whose experiments are left out.
        device: "cpu", "cuda" or "cuda:N". "auto" takes CUDA if there is one.
        progress: Called with the numbers of epochs done and to do, for each training in turn.

    Example:
        >>> others = ["cifar10", "cifar100", "fashion-mnist"]
        >>> results = run_study("diversity", "out", "smoke", data={"mnist": "images"}, skip=others)
        >>> list(results.tables)
        ['accuracy', 'definitions', 'decomposition']
    """
    _require_known("study", [name], STUDIES)
    paper, data = importlib.import_module(f".papers.{name}", __package__), data or {}
    _require_known("scale", [scale], paper.SCALES)
    _require_known("data set", [*data, *skip], DATASETS)
    if not (wanted := [each for each in paper.DATASETS if each not in skip]):
        raise InputError(f"Nothing is left of the {name} study without {' and '.join(paper.DATASETS)}: skip less.")
    require_local(folder, "A study's folder")
    folder, identity = Path(os.path.expanduser(folder)), f"{name} at {scale} scale"
    runner = TrialRunner(folder, _device(device), progress)
    _require_own(folder, identity)
    # All at once, so that missing data is found before any training.
    loaded = {each: load_dataset(each, data.get(each)) for each in wanted}
    folder.mkdir(parents=True, exist_ok=True)
    replace_file(folder / _MARKER, identity.encode())

    page = WriteUp(folder)
    page.heading(f"{paper.TITLE}, at {scale} scale", level=1)
    page.text(
        "\n".join(
            f"- {DATASETS[each].title}: "
            + (f"read from {loaded[each].source}." if each in loaded else "skipped, and its experiments were not run.")
            for each in paper.DATASETS
        )
    )
    paper.run(paper.SCALES[scale], loaded, runner, page)
    page.save()
    return page


def _require_known(kind: str, names: list[str], known: Collection[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"There is no {kind} {unknown[0]!r}: choose from {', '.join(known)}.")


def _device(name: str) -> torch.device:
    gpus = torch.cuda.device_count()
    if name == "auto":
        return torch.device("cuda" if gpus else "cpu")
    usable = ["cpu", *["cuda"] * bool(gpus), *(f"cuda:{number}" for number in range(gpus))]
    if name not in usable:
        raise InputError(f"PyTorch finds no device {name!r} here: choose from auto, {', '.join(usable)}.")
    return torch.device(name)


def _require_own(folder: Path, identity: str) -> None:
    """A study replaces its page, tables and figures, so it keeps to a folder that it began."""
    marker = folder / _MARKER
    if (
        folder.exists()
        and any(not path.name.startswith(DRAFT_PREFIX) for path in folder.iterdir())
        and not (marker.is_file() and marker.read_bytes() == identity.encode())
    ):
        raise ConflictError(f"{folder} holds something other than the study {identity}: give an empty folder with -o.")
