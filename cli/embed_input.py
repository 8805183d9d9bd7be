"""What `penult embed` reads: a run, or one matrix from any file that `penult import` knows."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from ..common.errors import InputError
from ..common.wording import listed
from ..store import NotARunError, RunNotFoundError, is_remote, open_run


def read_input(source: str, labels: str | None, outputs: list[Path]) -> tuple[Any, np.ndarray | None]:
    """The run or matrix at `source`, and the labels that are named, or else are in the matrix's file."""
    given = _read(labels, "labels", outputs) if labels else None
    try:
        return open_run(source), given
    except (RunNotFoundError, InputError) as error:
        no_run_there = isinstance(error, RunNotFoundError) or isinstance(error.__context__, NotARunError)
        if is_remote(source) or not no_run_there:
            raise
    matrix = _read(source, "activations", outputs)
    return matrix, _read(source, "labels", outputs, required=False) if given is None else given


def _read(named: str, kind: str, outputs: list[Path], required: bool = True) -> np.ndarray | None:
    """The one array whose name says that it is of this `kind`. If one is `required`, a lone array will do."""
    from ..store.importing import RecentFiles, Sources, kind_of

    with closing(RecentFiles()) as recent:
        arrays = Sources({}, False, recent).select(named).arrays
        for path in outputs:
            if path.exists() and any(path.samefile(array.path) for array in arrays):
                raise InputError(f"{path} is an input, and writing there would destroy it: choose another name.")
        if kind == "activations" and not (arrays := [array for array in arrays if len(array.shape) > 1]):
            raise InputError(f"{named} is not a run and holds no array of rows by columns: save one with numpy.save.")
        of_kind = [array for array in arrays if kind_of(array.key.split("/")) == kind]
        if not required:
            return of_kind[0].values() if len(of_kind) == 1 < len(arrays) else None
        if len(candidates := of_kind or arrays) > 1:
            raise InputError(f"Several arrays could be the {kind}: name one of {listed(map(str, candidates))}.")
        return candidates[0].values()
