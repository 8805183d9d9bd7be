from dataclasses import asdict
from typing import Annotated

import typer

from ...option_groups import StepChoice, with_groups
from ...options import Format, FormatOption, RunArgument
from ...output import note, print_json, print_table, progress, say


@with_groups
def command(
    run: RunArgument,
    choice: StepChoice,
    layer: Annotated[
        str | None, typer.Option(metavar="NAME", help="The layer that --signal reads. Default: the last hidden layer.")
    ] = None,
    until: Annotated[int | None, typer.Option(metavar="STEP", help="Judge the run as it was at this step.")] = None,
    format: FormatOption = Format.table,
) -> None:
    """Name the checkpoint to keep, and say how far to trust the choice."""
    import pandas as pd

    from ....analyze.verdict.api import best_step

    with progress("Measuring") as advance:
        verdict = best_step(run, layer=layer, until=until, progress=advance, **vars(choice))
    if format is Format.json:
        print_json(asdict(verdict))
    elif format is Format.csv:
        print_table(pd.DataFrame([verdict.row()]), format)
    else:
        say(verdict.summary)
    for text in verdict.notes:
        note(text)
    if verdict.damaged:
        raise typer.Exit(1)
