"""The nearest neighbours of the rows that the viewer shows."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from msgspec import Meta

from ....common.errors import InputError
from ....store import Run, sample_rows
from ..parameters import SHOWN_ROWS, Layer, MaxRows, Probe, Step
from ..plain import Data, Progress
from ..registry import view
from ..report_scope import ReportScope

_NEIGHBOURS = 6
_STEPS_IN_REPORT = 8  # over all its probes and layers

Row = Annotated[int | None, Meta(description="One of the `rows` of `samples`. By default each of them.", ge=0)]


def _in_report(scope: ReportScope) -> Iterator[Data]:
    if scope.has_audits and not scope.run.hidden_texts:
        yield from scope.at_some_steps(scope.layers, _STEPS_IN_REPORT)


@view(in_report=_in_report)
def nearest(
    run: Run,
    progress: Progress,
    step: Step = None,
    probe: Probe = None,
    layer: Layer = None,
    max_rows: MaxRows = SHOWN_ROWS,
    row: Row = None,
) -> Data:
    """For each row that `trajectory` places, the six others that are nearest in the layer itself."""
    from ....analyze import nearest as search
    from ....analyze.blocks import centred
    from ....analyze.wide_rows import is_wide, narrowed

    step = run.steps[-1] if step is None else step
    activations = run.activations(step, probe, layer)
    rows = sample_rows(len(activations), max_rows)
    if not run.is_finite(step, probe, layer) or len(rows) < 2:
        raise InputError(f"Step {step} has no two finite rows to compare.")
    count = min(_NEIGHBOURS, len(rows) - 1)
    if row is None:
        values = activations[rows]
        values = centred(narrowed(values) if is_wide(values.shape) else values)
        return {"step": step, "rows": rows[search.find_neighbours(values, count).indices]}
    if row >= len(activations):
        raise InputError(f"There is no row {row}: the probe has {len(activations):,}.")
    centre, others = activations[[row]].astype(np.float32), rows[rows != row]
    distances = np.concatenate([np.linalg.norm(block - centre, axis=1) for block in activations.blocks()])
    return {"step": step, "rows": [others[np.argsort(distances[others], kind="stable")[:count]]]}
