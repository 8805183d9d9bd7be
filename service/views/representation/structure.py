"""How a layer is organised at each step: its units, its spectrum, and its similarity to other steps."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .... import analyze
from ....store import Run
from ..parameters import Layer, Probe
from ..plain import Data, Progress, rounded
from ..registry import view
from ..report_scope import ReportScope
from ..steps import MOST_STEPS, at_each_step, few_reasons, spaced, thinning_note

_MOST_UNITS, _MOST_EIGENVALUES = 100, 512
_CKA_ROWS = 1_000
_MEASURES = {
    "importance": "How far the outputs move if a unit is held at its mean, against the other units at that step.",
    "std": "With no head to weigh it by, each unit's standard deviation against the other units at that step.",
}


def _tables(
    table_at: Callable[..., Any], run: Run, progress: Progress, probe: str | None, layer: str | None, most_steps: int
) -> tuple[dict[int, Any], list[str]]:
    held, units = run.steps_with(probe, layer), run.layers[run.layer_name(layer)].units
    steps = spaced(held, most_steps)
    tables, reasons = at_each_step(partial(table_at, run, probe=probe, layer=layer), steps, progress, units)
    return tables, [*reasons, *thinning_note(steps, held)]


@view(is_totals=True, in_report=ReportScope.each_layer_thinned)
def units(run: Run, progress: Progress, probe: Probe = None, layer: Layer = None, most_steps: int = MOST_STEPS) -> Data:
    """The importance of the most important units at each step."""
    tables, notes = _tables(analyze.unit_table, run, progress, probe, layer, most_steps)
    measure = "importance" if any("importance" in table for table in tables.values()) else "std"
    columns = {step: table[measure].to_numpy() for step, table in tables.items() if measure in table}
    last = next(reversed(columns.values()), np.empty(0))
    shown = np.argsort(-last, kind="stable")[:_MOST_UNITS]
    if len(shown) < len(last):
        notes.append(f"These are the {len(shown)} of {len(last):,} units that matter most at the last step.")
    # A step without values stays, as a gap, so that its neighbours are not painted over it.
    steps = spaced(run.steps_with(probe, layer), most_steps) if columns else []
    return {
        "steps": steps,
        "units": shown,
        "measure": measure,
        "description": _MEASURES[measure],
        "values": [rounded(columns[step][shown]) if step in columns else [None] * len(shown) for step in steps],
        "notes": notes,
    }


@view(is_totals=True, in_report=ReportScope.each_layer_thinned)
def spectrum(
    run: Run, progress: Progress, probe: Probe = None, layer: Layer = None, most_steps: int = MOST_STEPS
) -> Data:
    """The largest eigenvalues of the activations' covariance at each step."""
    tables, notes = _tables(analyze.spectrum, run, progress, probe, layer, most_steps)
    if any(len(table) > _MOST_EIGENVALUES for table in tables.values()):
        notes.append(f"These are the {_MOST_EIGENVALUES} largest eigenvalues.")
    values = [rounded(table["eigenvalue"].iloc[:_MOST_EIGENVALUES]) for table in tables.values()]
    return {"steps": list(tables), "values": values, "notes": notes}


@view(is_totals=True, in_report=ReportScope.each_layer_thinned)
def cka(run: Run, progress: Progress, probe: Probe = None, layer: Layer = None, most_steps: int = MOST_STEPS) -> Data:
    """The similarity of the representation between steps."""
    held = run.steps_with(probe, layer)
    steps = spaced(held, most_steps)
    if len(steps) < 2:
        return {"steps": [], "values": [], "notes": ["Comparing steps needs two of them."]}
    table = analyze.cka_matrix(
        run, steps=steps, max_rows=_CKA_ROWS, skip_damaged=True, progress=progress, probe=probe, layer=layer
    )
    notes = [*few_reasons(table.attrs["notes"]), *thinning_note(steps, held)]
    return {"steps": steps if table.notna().any(axis=None) else [], "values": table.to_numpy().round(4), "notes": notes}
