"""Every question that the viewer can ask. A server answers them on demand, and a report holds the answers."""

from collections.abc import Callable, Sequence
from typing import Any

from ...common.errors import InputError
from ...store import Run
from . import findings, pictures, structure
from .plain import Data, Progress

_OF_ROWS: dict[str, Callable[..., Data]] = {
    "metrics": findings.metrics,
    "units": structure.units,
    "spectrum": structure.spectrum,
    "cka": structure.cka,
    "samples": pictures.samples,
    "trajectory": pictures.trajectory,
    "pairs": pictures.pairs,
}
_OF_RUN: dict[str, Callable[..., Data]] = {
    "info": findings.info,
    "verdict": findings.verdict,
    "correlations": findings.correlations,
}


def answer(view: str, runs: Sequence[Run], progress: Progress, **options: Any) -> Data:
    if view == "comparison":
        return findings.comparison(runs, progress, **options)
    if view in _OF_ROWS and not runs[0].steps:
        raise InputError(f"{runs[0].name} has no steps yet.")
    return (_OF_RUN | _OF_ROWS)[view](runs[0], progress, **options)
