"""Judges whether weights that a run never saw come from the training that it holds."""

from collections.abc import Mapping

import numpy as np
from torch import nn

from ...store import LazyArray, Run
from ..engine import Engine

_COMPARED_ROWS = 256
# A continuation may move this many times as far as the run itself did over as many steps.
_PACE_MARGIN = 2.0
# Units of networks from different seeds are not aligned, and correlate near zero.
_LEAST_CORRELATION = 0.3


def resembles_run(engine: Engine, model: nn.Module, run: Run, step: int) -> bool:
    """Whether the model's activations and head, as `step`, follow from the steps around it. The run must have one."""
    activations, heads = engine.preview(model, _COMPARED_ROWS)
    tracks: list[tuple[np.ndarray, dict[int, LazyArray]]] = [
        (values, {n: run.activations(n, probe, layer) for n in run.steps_with(probe, layer)})
        for (probe, layer), values in activations.items()
        if probe in run.probes and layer in run.layers
    ]
    for layer in heads.keys() & run.layers.keys():
        stored = {n: head[0] for n in run.steps if (head := run.head_arrays(n, layer))}
        tracks.append((heads[layer][:_COMPARED_ROWS], stored))
    nearest = max((n for n in run.steps if n < step), default=run.steps[0])
    found = [_compare(values, step, nearest, arrays) for values, arrays in tracks if nearest in arrays]
    if not found or not all(is_near for is_near, _ in found):
        return False
    # From an untrained step, activations change far more than the head does. A constant array says nothing.
    correlations = [correlation for _, correlation in found if correlation is not None]
    return not correlations or bool(np.mean(correlations) >= _LEAST_CORRELATION and min(correlations) > 0)


@np.errstate(all="ignore")
def _compare(new: np.ndarray, step: int, nearest: int, stored: Mapping[int, LazyArray]) -> tuple[bool, float | None]:
    """Whether `new` is about as near to step `nearest` as the run's own steps are, and how the two correlate."""

    def read(number: int) -> np.ndarray:
        return stored[number][:_COMPARED_ROWS].astype(np.float64)

    base = read(nearest)
    if base.shape != new.shape:
        return False, None
    gap = abs(step - nearest)
    before = max((n for n in stored if n <= nearest - gap), default=min(stored))
    after = min((n for n in stored if n >= step), default=max(stored))
    others = {n: values for n in {before, after} - {nearest} if np.isfinite(values := read(n)).all()}
    moves = [np.linalg.norm(values - base) * max(1, gap / abs(n - nearest)) for n, values in others.items()]
    allowed = _PACE_MARGIN * max(moves, default=np.inf) + 1e-2 * np.linalg.norm(base)
    return bool(np.linalg.norm(new - base) <= allowed), _correlation(new, base)


def _correlation(first: np.ndarray, second: np.ndarray) -> float | None:
    first, second = (each - each.mean(axis=0 if len(each) > 1 else None, dtype=np.float64) for each in (first, second))
    norms = np.linalg.norm(first) * np.linalg.norm(second)
    return None if norms == 0 else float((first * second).sum() / norms)
