"""What `penult embed` reads: a run, or one matrix from any file that `penult import` knows."""

from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..common.errors import InputError
from ..store import NotARunError, RunNotFoundError, is_remote, open_run


def read_input(source: str, labels: str | None, outputs: list[Path]) -> tuple[Any, np.ndarray | None]:
    """The run or matrix at `source`, and the labels that are named, or else are in the matrix's file."""

    def read(named: str, kind: Literal["activations", "labels"], required: bool = True) -> np.ndarray | None:
        from ..store.importing import read_array

        values, inputs = read_array(named, kind, required)
        if taken := [path for path in outputs if path.exists() and any(map(path.samefile, inputs))]:
            raise InputError(f"{taken[0]} is an input, and writing there would destroy it: choose another name.")
        return values

    given = read(labels, "labels") if labels else None
    try:
        return open_run(source), given
    except (RunNotFoundError, NotARunError):
        if is_remote(source):
            raise
    return read(source, "activations"), read(source, "labels", required=False) if given is None else given
