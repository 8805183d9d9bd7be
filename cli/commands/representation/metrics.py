from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ....common.errors import InputError
from ....common.number_table import NumberTable
from ...options import (
    RUN_HELP,
    CacheOption,
    EveryOption,
    Format,
    FormatOption,
    LayerOption,
    MaxRowsOption,
    ProbeOption,
    StepsOption,
    metrics_option,
)
from ...output import print_table, progress, say
from ...steps import choose_steps
from ...wide_table import fitting_part, in_terminal, print_wide_table

if TYPE_CHECKING:
    from ....analyze.curves.series import Kind
    from ....store import Role, Run

# A terminal shows these first, beside the run's loss and accuracy.
_LEADING = "vovu", "diversity", "rankme", "margin", "nc1", "dead_units"


def command(
    run: Annotated[str | None, typer.Argument(metavar="RUN", help=RUN_HELP)] = None,
    metric: Annotated[
        list[str] | None,
        metrics_option("The metrics to compute, such as vovu,diversity. Default: all, or as many as fit a terminal."),
    ] = None,
    explain: Annotated[bool, typer.Option("--list", help="Explain each metric in a line, and compute none.")] = False,
    probe: ProbeOption = None,
    layer: LayerOption = None,
    steps: StepsOption = None,
    every: EveryOption = 1,
    max_rows: MaxRowsOption = None,
    reference: Annotated[
        int | None, typer.Option(metavar="STEP", help="For layer_error: the step that stands for the ideal model.")
    ] = None,
    plugin: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A Python file that registers metrics of your own.")
    ] = None,
    cache: CacheOption = True,
    format: FormatOption = Format.table,
) -> None:
    """Compute metrics at every step."""
    from ....analyze.measure.api import MetricPlan
    from ....analyze.measure.probe_layer import ProbeLayer
    from ....analyze.measure.registry import find_metrics, load_plugin
    from ....store import open_run

    for path in plugin or ():
        load_plugin(path)
    if explain:
        _explain(metric, format)
        return
    if run is None:
        raise InputError("No run was named: give its path, or --list to see the metrics.")
    opened = open_run(run)
    wanted = find_metrics(metric) if metric else None
    chosen = choose_steps(ProbeLayer(opened, probe, layer).steps, steps, every)
    with progress("Computing metrics") as report:
        plan = MetricPlan(opened, wanted, probe, layer, chosen, max_rows, cache, reference)
        plan.fill(skip_damaged=True, progress=report)
    table = plan.table()
    is_overview = in_terminal(format) and not metric and not plugin and reference is None
    print_wide_table(_overview(opened, table) if is_overview else table, format)
    if table.attrs["damaged"]:
        raise typer.Exit(1)


def _overview(run: "Run", table: NumberTable) -> NumberTable:
    """The run's scores and its leading metrics, as far as they fit the terminal."""
    from ....analyze.curves.series import series_named
    from ....analyze.curves.signals import series_signal

    held_out: Role = "validation" if any(each.role == "validation" for each in run.series_info.values()) else "test"
    wanted: tuple[tuple[Role, Kind], ...] = ("train", "loss"), (held_out, "loss"), (held_out, "accuracy")
    scores = {
        series_signal(name): run.series(name).reindex(table.labels).tolist()
        for role, kind in wanted
        for name in series_named(run, role, kind)[:1]
    }
    leading_first = sorted(table.columns, key=lambda name: (*_LEADING, name).index(name))
    columns = scores | {name: table.columns[name] for name in leading_first}
    shown = fitting_part(table._replace(columns=columns))
    if hidden := len(table.columns.keys() - shown.columns.keys()):
        more = f"{hidden} more metrics do not fit: name some with -m, or print all with --format csv."
        shown.attrs["notes"].insert(0, more)
    return shown


def _explain(names: list[str] | None, format: Format) -> None:
    from ....analyze.measure.registry import find_metrics

    found = find_metrics(names)
    if format is Format.table:
        width = max(len(metric.name) for metric in found)
        for name, better, text in [
            ("metric", "better", "meaning"),
            *((m.name, m.better, m.description) for m in found),
        ]:
            say(f"{name:{width}}  {better or '-':6}  {text}".rstrip())
    else:
        import pandas as pd

        rows = [(m.name, m.better, m.scale_free, " ".join(sorted(m.needs)), m.description) for m in found]
        print_table(pd.DataFrame(rows, columns=["metric", "better", "scale_free", "needs", "meaning"]), format)
