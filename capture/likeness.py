"""Judges whether weights that a run never saw come from the training that it holds."""

from collections.abc import Mapping

import numpy as np
from torch import nn

from ..store.arrays import LazyArray
from ..store.schema import Array
from ..store.writer import RunWriter
from .engine import Engine

_COMPARED_ROWS = 256
# A continuation may move this many times as far as the run itself did over as many steps.
_PACE_MARGIN = 3.0
# Units of networks from different seeds are not aligned, and correlate near zero.
_LEAST_CORRELATION = 0.3


def resembles_run(engine: Engine, model: nn.Module, writer: RunWriter, step: int) -> bool:
    """Whether the model's activations and head, as `step`, follow from the steps around it. The run must have one."""
    activations, heads = engine.preview(model, _COMPARED_ROWS)
    steps = writer.contents.steps
    tracks: list[tuple[np.ndarray, dict[int, Array]]] = []
    for key, values in activations.items():
        tracks.append((values, {n: s.activations[key].array for n, s in steps.items() if key in s.activations}))
    for layer, values in heads.items():
        stored = {n: s.heads[layer].weight for n, s in steps.items() if layer in s.heads}
        tracks.append((values[:_COMPARED_ROWS], {n: array for n, array in stored.items() if array}))
    nearest = max((n for n in steps if n < step), default=min(steps))
    verdicts = [_follows(values, step, nearest, arrays, writer) for values, arrays in tracks if nearest in arrays]
    return bool(verdicts) and all(verdicts)


@np.errstate(all="ignore")
def _follows(new: np.ndarray, step: int, nearest: int, stored: Mapping[int, Array], writer: RunWriter) -> bool:
    """Whether `new` is about as near to the step `nearest` as the run's own steps are, over as long a stretch."""

    def read(number: int) -> np.ndarray:
        array = LazyArray(writer.container, stored[number], writer.contents.places[stored[number].path])
        return array[:_COMPARED_ROWS].astype(np.float64)

    base = read(nearest)
    if base.shape != new.shape:
        return False
    gap = abs(step - nearest)
    before = max((n for n in stored if n <= nearest - gap), default=min(stored))
    after = min((n for n in stored if n >= step), default=max(stored))
    others = {n: values for n in {before, after} - {nearest} if np.isfinite(values := read(n)).all()}
    moves = [np.linalg.norm(values - base) * max(1, gap / abs(n - nearest)) for n, values in others.items()]
    if moves and not np.linalg.norm(new - base) <= _PACE_MARGIN * max(moves) + 1e-2 * np.linalg.norm(base):
        return False
    usual = min((_correlation(values, base) for values in others.values()), default=0.0)
    return _correlation(new, base) >= max(_LEAST_CORRELATION, usual / 2)


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """1 where either is constant, such as a head that starts at zero: that is no evidence against."""
    first, second = (each - each.mean(axis=0 if len(each) > 1 else None, dtype=np.float64) for each in (first, second))
    norms = np.linalg.norm(first) * np.linalg.norm(second)
    return 1.0 if norms == 0 else float((first * second).sum() / norms)
