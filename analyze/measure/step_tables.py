"""Tables of one step: a row for each unit, or for each direction of the covariance."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...common.errors import InputError
from ...common.threads import one_blas_thread
from ...store import Address, Run, open_run
from ..cache import cached
from .absent import Absent
from .metric import with_implied
from .probe_layer import ProbeLayer
from .scan import StepScan
from .signals.units import unit_selectivity
from .summary import StepSummary

if TYPE_CHECKING:
    import pandas as pd


def unit_table(
    run: Run | Address,
    step: int | None = None,
    *,
    probe: str | None = None,
    layer: str | None = None,
    max_rows: int | None = None,
    cache: bool = True,
) -> pd.DataFrame:
    """A row for each unit at a step. `attrs["notes"]` says why a column is left out.

    - `mean`, `std`: across rows.
    - `active`: the share of rows at which the unit is not zero.
    - `dead`: whether it is constant.
    - `importance`: how far the head's outputs move, as a root mean square distance, if the unit is held at its mean.
    - `selectivity`: how much more it responds to its top class than to the others, from 0 to 1.
    - `preferred_class`, `class_name`: the class with the largest mean.

    Args:
        run, probe, layer, max_rows, cache: As for `metrics`.
        step: By default the last.

    Example:
        >>> unit_table("run.zarr").nlargest(3, "importance").columns.tolist()
        ['mean', 'std', 'active', 'dead', 'importance', 'selectivity', 'preferred_class']
    """
    import pandas as pd

    probe_layer = ProbeLayer(open_run(run), probe, layer, max_rows)
    step = probe_layer.steps[-1] if step is None else step
    table = pd.DataFrame(_of_step(_units(probe_layer, step), probe_layer, step, cache)).rename_axis("unit")
    if "preferred_class" in table:
        table["preferred_class"] = table["preferred_class"].astype("Int64").mask(table["dead"])
        if names := probe_layer.run.class_names(probe_layer.probe):
            table["class_name"] = table["preferred_class"].map(dict(enumerate(names)))
    reasons = _why_no_columns(probe_layer, step)
    notes = [f"No {column}: {reason}." for column, reason in reasons.items() if reason]
    table.attrs = {"step": step, "probe": probe_layer.probe, "layer": probe_layer.layer, "notes": notes}
    return table


def spectrum(
    run: Run | Address,
    step: int | None = None,
    *,
    probe: str | None = None,
    layer: str | None = None,
    max_rows: int | None = None,
    cache: bool = True,
) -> pd.DataFrame:
    """The covariance's eigenvalues at a step, largest first, with each one's `share` and the `cumulative` share.

    Args:
        run, probe, layer, max_rows, cache: As for `metrics`.
        step: By default the last.

    Example:
        >>> spectrum("run.zarr", 12).cumulative[10]  # the share of the variance in ten directions
    """
    import pandas as pd

    probe_layer = ProbeLayer(open_run(run), probe, layer, max_rows)
    step = probe_layer.steps[-1] if step is None else step
    values = _of_step(_SPECTRUM, probe_layer, step, cache)
    table = pd.DataFrame({"eigenvalue": values}, pd.RangeIndex(1, len(values) + 1, name="component"))
    table["share"] = values / values.sum()
    table["cumulative"] = (values.cumsum() / values.sum()).clip(0, 1)
    table.attrs = {"step": step, "probe": probe_layer.probe, "layer": probe_layer.layer, "notes": []}
    return table


def cache_step_tables(scan: StepScan, summary: StepSummary) -> None:
    """Caches those tables whose needs the pass has met, so that the viewer need not read the step again."""
    for contents in _SPECTRUM, _units(scan.probe_layer, scan.step):
        if contents.needs <= scan.needs:
            with suppress(Absent), np.errstate(all="ignore"):
                cached(contents.key(scan.probe_layer, scan.step), partial(contents.derive, summary))


class _Contents(NamedTuple):
    name: str
    needs: frozenset[str]
    derive: Callable[[StepSummary], Any]

    def key(self, probe_layer: ProbeLayer, step: int) -> tuple[Any, ...]:
        return self.name, sorted(self.needs), probe_layer.content(step), probe_layer.context(step, self.needs)


_SPECTRUM = _Contents("spectrum", frozenset(["spectrum"]), lambda summary: summary.eigenvalues)
_COLUMN_NEEDS = {"importance": "head", "selectivity": "class_moments"}


def _why_no_columns(probe_layer: ProbeLayer, step: int) -> dict[str, str | None]:
    return {column: probe_layer.why_absent(step, with_implied(need)) for column, need in _COLUMN_NEEDS.items()}


def _units(probe_layer: ProbeLayer, step: int) -> _Contents:
    reasons = _why_no_columns(probe_layer, step)
    needs = with_implied(["zeros", *(need for column, need in _COLUMN_NEEDS.items() if not reasons[column])])

    def columns(summary: StepSummary) -> dict[str, np.ndarray]:
        spread = np.sqrt(summary.moments.variance)
        found = {"mean": summary.moments.mean, "std": spread, "active": 1 - summary.zeros, "dead": spread == 0}
        if "head" in needs:
            weight = summary.head.weight
            found["importance"] = spread * np.sqrt(np.einsum("ij,ij->j", weight, weight, dtype=np.float64))
        if "class_moments" in needs:
            found["selectivity"] = unit_selectivity(summary)
            found["preferred_class"] = summary.class_numbers[summary.class_moments.means.argmax(axis=0)]
        return found

    return _Contents("units", needs, columns)


def _of_step(contents: _Contents, probe_layer: ProbeLayer, step: int, cache: bool) -> Any:
    def compute() -> Any:
        scan = StepScan(probe_layer, step, contents.needs)
        with one_blas_thread(), np.errstate(all="ignore"):
            return contents.derive(StepSummary(scan, scan.totals(scan.threads)))

    try:
        if reason := probe_layer.why_absent(step, contents.needs):
            raise Absent(reason)
        return cached(contents.key(probe_layer, step), compute, cache)
    except Absent as reason:
        raise InputError(f"No {contents.name} at step {step}: {reason}. Choose another step or layer.") from None
