"""penult transfer"""

from typing import Annotated

import typer

from ...measure_options import CacheOption, EveryOption, RowsOption, StepsOption, choose_steps
from ...options import Format, FormatOption, RunArgument
from ...output import print_table, progress


def command(
    run: RunArgument,
    probe: Annotated[str | None, typer.Option(help="The probe to fit on. Default: the training probe.")] = None,
    held_out: Annotated[
        str | None, typer.Option(metavar="PROBE", help="The probe to score on. Default: validation, else test.")
    ] = None,
    folds: Annotated[
        int | None, typer.Option(metavar="N", help="Cross-validate on --probe alone. Default: 5, with no other probe.")
    ] = None,
    layer: Annotated[list[str] | None, typer.Option(help="A layer to score. Repeatable. Default: all.")] = None,
    steps: StepsOption = None,
    every: EveryOption = 1,
    neighbours: Annotated[int, typer.Option(metavar="N", help="How many neighbours vote.")] = 20,
    rows: RowsOption = 10_000,
    cache: CacheOption = True,
    format: FormatOption = Format.table,
) -> None:
    """Score each step and layer by kNN and linear-probe accuracy."""
    from ....analyze.curves.series import require_steps
    from ....analyze.encoders.transfer import transfer
    from ....store import open_run

    opened = require_steps(open_run(run))
    with progress("Fitting classifiers") as report:
        table = transfer(
            opened,
            probe=probe,
            held_out=held_out,
            folds=folds,
            layers=layer,
            steps=choose_steps(opened.steps, steps, every) if steps or every > 1 else None,
            neighbours=neighbours,
            max_rows=rows,
            skip_damaged=True,
            cache=cache,
            progress=report,
        )
    about = table.attrs
    how = f"of {about['held_out']!r}" if about["held_out"] else f"by {about['folds']}-fold cross-validation"
    notes = [
        f"Fitted on {about['probe']!r}, and scored on {about['rows']:,} rows {how}. Chance is {about['chance']:.1%}."
    ]
    if len(scores := table["linear_accuracy"].dropna()):
        step, name = scores.index[int(scores.argmax())]
        notes.append(f"The linear probe does best at step {step}, on layer {name!r}: {scores.max():.1%}.")
    about["notes"][:0] = notes
    print_table(table, format)
    if about["damaged"]:
        raise typer.Exit(1)
