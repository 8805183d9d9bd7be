"""Tests where a log's values were placed against the curves that Penult computed from the checkpoints."""

from collections.abc import Mapping

import numpy as np

from ..format.schema import HELD_OUT_ROLES
from ..run import Run
from ..series import SeriesInfo
from .alignment import Match
from .axes import SeriesGroup
from .joining import Timeline, join, timeline

# For each pair of a logged and a computed series, the logged value at each of the run's steps, or NaN.
Placement = list[np.ndarray]

_ROUNDING = 1e-4  # a relative difference that means nothing


class CurveCheck:
    """Only held-out scores count: a logged training loss is a mean over changing weights, and lags its checkpoint."""

    def __init__(self, run: Run, group: SeriesGroup, facts: Mapping[str, SeriesInfo]) -> None:
        self._steps = np.array(run.steps)
        self._pairs = [
            (column, np.array([computed.get(step, np.nan) for step in run.steps]))
            for name, column in group.series.items()
            if facts[name].role in HELD_OUT_ROLES and facts[name].is_whole
            for other, info in run.series_info.items()
            if info.probe and (info.role, info.kind) == (facts[name].role, facts[name].kind)
            if (computed := run.values_by_origin(other).get("computed"))
        ]

    def __bool__(self) -> bool:
        return bool(self._pairs)

    def placed(self, match: Match) -> Placement:
        series = (timeline(match.axis.positions[rows], values) for (rows, values), _ in self._pairs)
        return [self._at_steps(one, match.scale.positions) for one in series]

    def in_order(self) -> Placement:
        """The first value at the first trained step, and so on, whatever the log's numbers are."""
        ranks = np.cumsum(self._steps > 0).astype(float)
        return [self._at_steps(Timeline(np.arange(len(v)) + 1.0, v), ranks) for (_, v), _ in self._pairs]

    def _at_steps(self, series: Timeline, positions: np.ndarray) -> np.ndarray:
        values, joined = np.full(len(positions), np.nan), join(series, positions, "exact", held_out=True)[0]
        values[list(joined)] = list(joined.values())
        return values

    def neighbours(self, placement: Placement) -> list[Placement]:
        """With each value one checkpoint earlier, and one later."""
        return [[np.append(v[1:], np.nan) for v in placement], [np.append(np.nan, v[:-1]) for v in placement]]

    def prefers(self, first: Placement, second: Placement) -> bool:
        """Whether `first` fits clearly better by some series, and `second` by none."""
        pairs = [(ours, theirs, pair[1]) for ours, theirs, pair in zip(first, second, self._pairs, strict=True)]
        return any(_clearly_better(*pair) for pair in pairs) and not any(_clearly_better(b, a, c) for a, b, c in pairs)


def _clearly_better(first: np.ndarray, second: np.ndarray, computed: np.ndarray) -> bool:
    shared = np.isfinite(first) & np.isfinite(second) & np.isfinite(computed)
    if (count := int(np.count_nonzero(shared))) < 3:
        return False
    # Between two series of mere noise, chance gives such a ratio about twice in a thousand times (by the F test).
    ratio = 2 + 20 / (count - 2) ** 1.4
    return ratio * _misfit(first[shared], computed[shared]) < _misfit(second[shared], computed[shared])


@np.errstate(over="ignore", invalid="ignore")
def _misfit(logged: np.ndarray, computed: np.ndarray) -> float:
    """Mostly of the shapes: a probe is only a sample of the data, so its level may differ throughout."""
    if np.median(abs(logged)) > 30 * np.median(abs(computed)):  # in per cent
        logged = logged / 100
    differences = 2 * (logged - computed) / np.maximum(abs(logged) + abs(computed), 1e-12)
    return float(differences.std() + 0.1 * abs(differences.mean()) + _ROUNDING)
