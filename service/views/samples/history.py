"""How each row of the sample table fared across training."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from ....analyze.curves.row_scores import row_scores, steps_with_scores
from ....store import MAX_STEP, Run
from ....store.tasks import LOSS, PREDICTION
from ..parameters import SHOWN_ROWS, MaxRows, Probe
from ..plain import Data, Progress, rounded, with_gaps
from ..registry import view
from ..report_scope import ReportScope
from ..steps import affordable_steps, at_each_step, spaced, thinning_note
from .table import Others, SampleTable, audit_by_row, is_scored, rows_in_report, table_in_report

_CELLS_IN_REPORT = 1_100_000  # rows times steps, at about 3 bytes each
_FEWEST_STEPS = 3
_DIGITS = 3

FurtherStep = Annotated[int | None, Meta(description="A step to include in any case.", ge=-MAX_STEP, le=MAX_STEP)]


def _in_report(scope: ReportScope) -> list[Data]:
    shown = table_in_report(scope)
    most_steps = max(_FEWEST_STEPS, _CELLS_IN_REPORT // rows_in_report(scope, shown))
    return [each | {"step": scope.kept_step, "most_steps": most_steps} for each in shown]


@view(in_report=_in_report)
def history(
    run: Run,
    progress: Progress,
    probe: Probe = None,
    max_rows: MaxRows = SHOWN_ROWS,
    others: Others = 0,
    step: FurtherStep = None,
    most_steps: int | None = None,
) -> Data:
    """The loss and the prediction of each row of `samples`, at each step. Losses have three digits."""
    table = SampleTable(run, probe, max_rows, others)
    probe, keys, held = table.probe, table.keys, steps_with_scores(run, table.probe)
    if table.scored.is_data_set:
        held = [each for each in held if run.row_scores(each, probe) is not None]
    affordable = affordable_steps(run, len(keys))
    steps = spaced(held, min(most_steps or affordable, affordable), step)

    def scores_at(step: int) -> np.ndarray:
        scores = run.row_scores(step, probe) if table.scored.is_data_set else row_scores(run, step, probe)
        assert scores is not None
        return scores[:][keys]

    found, reasons = at_each_step(scores_at, steps, progress)
    kind = table.kind

    def predicted(values: np.ndarray) -> list:
        return with_gaps(values) if kind == "classes" else rounded(values)

    has_losses = found and table.scored.labels is not None
    return {
        "steps": list(found),
        "losses": [rounded(scores[:, LOSS], _DIGITS) for scores in found.values()] if has_losses else None,
        "predictions": [predicted(scores[:, PREDICTION]) for scores in found.values()] if found and kind else None,
        "notes": [*reasons, *thinning_note(steps, held)],
    }


def _suspects_in_report(scope: ReportScope) -> list[Data]:
    return [each for each in table_in_report(scope) if scope.has_audits and is_scored(scope.run, each["probe"])]


@view(in_report=_suspects_in_report)
def suspects(
    run: Run, progress: Progress, probe: Probe = None, max_rows: MaxRows = SHOWN_ROWS, others: Others = 0
) -> Data:
    """Columns of `audit` for the rows of `samples`. A token has those of its sequence."""
    table = SampleTable(run, probe, max_rows, others)
    by_row = audit_by_row(run, table.probe, progress)
    shown, audited = by_row.iloc[table.keys], by_row[~by_row.index.duplicated()]

    def column(name: str) -> np.ndarray:
        return shown[name].to_numpy(float, na_value=np.nan)

    columns: Data = {
        name: rounded(column(name), _DIGITS) for name in ("suspicion", "confidence", "variability") if name in shown
    }
    if "suggested_label" in shown and "tokens" not in shown and table.kind:
        columns["suggested_label"] = (with_gaps if table.kind == "classes" else rounded)(column("suggested_label"))
    return columns | {
        **{name: shown[name].tolist() for name in ("suspect", "learned_at", "forgotten")},
        "suspects": int(audited["suspect"].sum()),
        "samples": len(audited),
        "notes": by_row.attrs["notes"],
    }
