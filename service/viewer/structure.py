"""The views of how a layer is organised at each step: its units, its spectrum, and its likeness to other steps."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ... import analyze
from ...analyze.blas import parallel_map
from ...common.errors import InputError
from ...store import DamagedRunError, Run
from .limits import spaced
from .plain import Data, Progress, rounded

MOST_STEPS = 100
_MOST_UNITS, _MOST_EIGENVALUES = 100, 512
_CKA_ROWS = 1_000
_WIDE_UNITS = 1_024  # beyond this a step takes much memory, so steps are worked on one at a time
_MOST_REASONS = 3
_MEASURES = {
    "importance": "How far the outputs move if a unit is held at its mean, against the other units at that step.",
    "std": "With no head to weigh it by, each unit's standard deviation against the other units at that step.",
}


def _each_step(
    table_at: Callable[..., pd.DataFrame], run: Run, progress: Progress, most_steps: int, choice: Data
) -> tuple[dict[int, pd.DataFrame], list[str]]:
    """The table of each step that has one, and why others have none."""
    held = run.steps_with(**choice)
    steps = spaced(held, most_steps)

    def attempt(step: int) -> pd.DataFrame | str:
        try:
            return table_at(run, step, **choice)
        except (InputError, DamagedRunError) as error:
            return str(error)

    tables, reasons = {}, []
    threads = 1 if run.layers[run.layer_name(choice.get("layer"))].units > _WIDE_UNITS else None
    for done, (step, found) in enumerate(zip(steps, parallel_map(attempt, steps, threads), strict=True), 1):
        if isinstance(found, str):
            reasons.append(found)
        else:
            tables[step] = found
        progress(done, len(steps))
    return tables, [*few_reasons(reasons), *_thinning_note(steps, held)]


def few_reasons(reasons: list[str]) -> list[str]:
    if len(reasons) <= _MOST_REASONS + 1:
        return reasons
    return [*reasons[:_MOST_REASONS], f"{len(reasons) - _MOST_REASONS:,} more steps are left out for such reasons."]


def _thinning_note(steps: list[int], held: list[int]) -> list[str]:
    return [f"{len(steps):,} of the {len(held):,} steps are shown."] if len(steps) < len(held) else []


def units(run: Run, progress: Progress, most_steps: int = MOST_STEPS, **choice: Any) -> Data:
    tables, notes = _each_step(analyze.unit_table, run, progress, most_steps, choice)
    measure = "importance" if any("importance" in table for table in tables.values()) else "std"
    columns = {step: table[measure].to_numpy() for step, table in tables.items() if measure in table}
    last = next(reversed(columns.values()), np.empty(0))
    shown = np.argsort(-last, kind="stable")[:_MOST_UNITS]
    if len(shown) < len(last):
        notes.append(f"These are the {len(shown)} of {len(last):,} units that matter most at the last step.")
    return {
        "steps": list(columns),
        "units": shown,
        "measure": measure,
        "description": _MEASURES[measure],
        "values": [rounded(column[shown]) for column in columns.values()],
        "notes": notes,
    }


def spectrum(run: Run, progress: Progress, most_steps: int = MOST_STEPS, **choice: Any) -> Data:
    tables, notes = _each_step(analyze.spectrum, run, progress, most_steps, choice)
    if any(len(table) > _MOST_EIGENVALUES for table in tables.values()):
        notes.append(f"These are the {_MOST_EIGENVALUES} largest eigenvalues.")
    values = [rounded(table["eigenvalue"].iloc[:_MOST_EIGENVALUES]) for table in tables.values()]
    return {"steps": list(tables), "values": values, "notes": notes}


def cka(run: Run, progress: Progress, most_steps: int = MOST_STEPS, **choice: Any) -> Data:
    held = run.steps_with(**choice)
    steps = spaced(held, most_steps)
    if len(steps) < 2:
        return {"steps": [], "values": [], "notes": ["Comparing steps needs two of them."]}
    table = analyze.cka_matrix(run, steps=steps, max_rows=_CKA_ROWS, skip_damaged=True, progress=progress, **choice)
    notes = [*few_reasons(table.attrs["notes"]), *_thinning_note(steps, held)]
    return {"steps": steps if table.notna().any(axis=None) else [], "values": table.to_numpy().round(4), "notes": notes}
