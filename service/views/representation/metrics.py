"""The metrics of each step, and how well they track a score."""

from typing import Annotated

from msgspec import Meta

from .... import analyze
from ....store import Run
from ..parameters import Layer, Probe, text
from ..plain import Data, Progress, table_data
from ..registry import view
from ..report_scope import ReportScope

Metrics = Annotated[list[str] | None, Meta(description="Repeat it for each. By default all.")]
Against = Annotated[str | None, text("By default the test loss, else the validation loss.")]


@view(is_table=True, is_totals=True, in_report=ReportScope.each_layer)
def metrics(run: Run, progress: Progress, metric: Metrics = None, probe: Probe = None, layer: Layer = None) -> Data:
    """A row for each step and a column for each metric."""
    from ....analyze.measure.api import MetricPlan
    from ....analyze.measure.registry import find_metrics

    plan = MetricPlan(run, None if metric is None else find_metrics(metric), probe, layer)
    plan.fill(skip_damaged=True, progress=progress, with_tables=True)
    table, known = plan.table().to_pandas(), analyze.known_metrics()
    signals = {name: {"description": known[name].description, "better": known[name].better} for name in table.columns}
    return table_data(table) | {"signals": signals}


@view(is_table=True, is_totals=True, in_report=lambda scope: scope.layers or [{}])
def correlations(
    run: Run, progress: Progress, against: Against = None, probe: Probe = None, layer: Layer = None
) -> Data:
    """How well each signal tracks a series, with the bare step number as a baseline."""
    return table_data(analyze.correlate(run, against, probe=probe, layer=layer, progress=progress))
