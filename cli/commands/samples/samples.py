from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from ....common.errors import InputError
from ....common.wording import counted
from ...options import Format, FormatOption, ProbeOption, RunArgument, StepOption, TopOption, sort_option
from ...output import progress
from ...sample_tables import print_samples

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ("sample_id", "position", "label", "suggested_label", "suspicion", "suspect", "loss", "learned_at")


def command(
    run: RunArgument,
    probe: ProbeOption = None,
    step: StepOption = None,
    sort: Annotated[str, sort_option("loss, forgotten or memorised", "suspicion")] = "suspicion",
    suspect: Annotated[bool, typer.Option("--suspect", help="Only the samples whose label is probably wrong.")] = False,
    top: TopOption = None,
    format: FormatOption = Format.table,
) -> None:
    """List the samples whose labels are most suspect, and how each was learned."""
    from ....analyze import samples

    with progress("Scoring") as report:
        table = samples(run, probe, step=step, progress=report)
    if sort not in table:
        raise InputError(f"There is no column {sort!r}: sort by one of {', '.join(table.columns)}.")
    shown = table.sort_values(list(dict.fromkeys([sort, "suspicion"])), ascending=False, kind="stable")
    columns = dict.fromkeys([*_COLUMNS, sort, "text"])
    print_samples(shown[shown["suspect"]] if suspect else shown, columns, _summary(table), top, format)


def _summary(table: pd.DataFrame) -> str:
    findings = {
        "probably mislabelled": table["suspect"].sum(),
        "only memorised": table["memorised"].sum(),
        "wrong at the last step": (table["learned_at"].isna() & table["loss"].notna()).sum(),
    }
    if "suggested_label" not in table:
        del findings["probably mislabelled"]
    counts = ", ".join(f"{count:,} {finding}" for finding, count in findings.items())
    return f"Probe {table.attrs['probe']!r} has {counted(len(table), 'sample')}: {counts}."
