from typing import Annotated

import typer

from ...options import (
    CacheOption,
    EveryOption,
    Format,
    FormatOption,
    ProbeOption,
    RunArgument,
    StepsOption,
    layers_option,
    max_rows_option,
)
from ...output import print_table, progress
from ...steps import choose_steps


def command(
    run: RunArgument,
    probe: ProbeOption = None,
    held_out: Annotated[
        str | None,
        typer.Option(metavar="PROBE", help="The probe to score on. Default: a validation probe, else a test probe."),
    ] = None,
    folds: Annotated[
        int | None,
        typer.Option(metavar="N", help="Cross-validate on --probe instead. Default: 5 folds, if no probe is held out."),
    ] = None,
    layer: Annotated[list[str] | None, layers_option("all")] = None,
    steps: StepsOption = None,
    every: EveryOption = 1,
    neighbours: Annotated[int, typer.Option(metavar="N", help="How many neighbours vote in kNN.")] = 20,
    max_rows: Annotated[int | None, max_rows_option("10000")] = 10_000,
    cache: CacheOption = True,
    format: FormatOption = Format.table,
) -> None:
    """Score each step and layer by kNN and linear-probe accuracy.

    Both classifiers are fitted to the activations of --probe, and scored on those of --held-out.
    """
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
            max_rows=max_rows,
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
