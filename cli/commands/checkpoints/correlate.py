from typing import TYPE_CHECKING, Annotated

import typer

from ....common.errors import InputError
from ...options import (
    AgainstOption,
    Format,
    FormatOption,
    LayerOption,
    MaxRowsOption,
    ProbeOption,
    RunArgument,
    list_option,
    metrics_option,
)
from ...output import print_table, progress
from ...wide_table import in_terminal

if TYPE_CHECKING:
    import pandas as pd


def command(
    run: RunArgument,
    against: AgainstOption = None,
    signals: Annotated[
        list[str] | None, metrics_option("The metrics or series to test, such as vovu,sdr. Default: all.")
    ] = None,
    sample_sizes: Annotated[
        list[str] | None,
        list_option("N", "Show instead how well VOVU, SDR and the validation loss do with only so many samples."),
    ] = None,
    probe: ProbeOption = None,
    layer: LayerOption = None,
    max_rows: MaxRowsOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Show which signals track the test loss, and how surely."""
    from ....analyze.correlation.api import correlate
    from ....analyze.correlation.sample_sizes import sample_size_table

    if sample_sizes and not all(size.isdecimal() for size in sample_sizes):
        raise InputError("--sample-sizes takes whole numbers, such as 250,500,1000.")
    if sample_sizes and (signals or max_rows):
        raise InputError("--sample-sizes sets both the metrics and the rows: leave out --metric and --max-rows.")
    with progress("Measuring") as advance:
        if sample_sizes:
            sizes = list(map(int, sample_sizes))
            table = sample_size_table(run, sizes, against, probe=probe, layer=layer, progress=advance)
        else:
            table = correlate(run, against, signals, probe=probe, layer=layer, max_rows=max_rows, progress=advance)
    print_table(_for_reading(table) if format is Format.table else table, format)
    if table.attrs["damaged"]:
        raise typer.Exit(1)


def _for_reading(table: "pd.DataFrame") -> "pd.DataFrame":
    """Rounded, and with each row's note moved under the table."""
    shown = table.drop(columns=["steps", "note"])
    for name in ("pearson", "low", "high", "spearman", "r_changes", "r_detrended"):
        shown[name] = shown[name].map("{:z.2f}".format, na_action="ignore")
    for name in ("p_value", "p_adjusted", "p_naive"):
        shown[name] = shown[name].map("{:.2g}".format, na_action="ignore")
    shown["regret"] = shown["regret"].map("{:.1%}".format, na_action="ignore")
    advice = "Do not go by p_naive, which takes the steps to be independent."
    if in_terminal(Format.table):
        shown = shown[["pearson", "r_detrended", "p_adjusted", "chosen", "regret"]]
        advice = "--format csv prints more columns, such as spearman and p_value."
    shown.attrs["notes"] = [_conclusion(table), advice, *table.attrs["notes"]]
    reasons = table["note"][table["note"] != ""]
    for reason, rows in reasons.groupby(reasons, sort=False):
        shown.attrs["notes"].append(f"{', '.join(rows.index.get_level_values('signal').unique())}: {reason}.")
    return shown


def _conclusion(table: "pd.DataFrame") -> str:
    against = table.attrs["against"]
    if table["p_value"].isna().all():
        return f"No signal could be tested against {against}."
    sure = ", ".join(table.index[table["p_adjusted"] < 0.05].get_level_values("signal").unique())
    return f"Linked to {against} by more than a shared trend or chance (p_adjusted below 0.05): {sure or 'none'}."
