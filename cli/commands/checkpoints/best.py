"""penult best"""

from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

import typer

from ...options import Format, FormatOption, LayerOption, RunArgument
from ...output import note, print_json, print_table, progress, say


class Using(StrEnum):
    auto = "auto"
    validation = "validation"
    train = "train"
    activations = "activations"
    test = "test"


class Objective(StrEnum):
    loss = "loss"
    accuracy = "accuracy"
    calibrated = "calibrated"


UsingOption = Annotated[
    Using,
    typer.Option(
        help="The data that chooses. auto: validation if the run has it, else train. "
        "activations: train, and never its perturbed copies."
    ),
]
ObjectiveOption = Annotated[
    Objective,
    typer.Option(
        help="What the checkpoint should be best at. calibrated: loss, with a temperature that is fitted too."
    ),
]
MaximizeOption = Annotated[str | None, typer.Option(metavar="SERIES", help="Choose by this series' highest value.")]
MinimizeOption = Annotated[str | None, typer.Option(metavar="SERIES", help="Choose by this series' lowest value.")]


def command(
    run: RunArgument,
    using: UsingOption = Using.auto,
    objective: ObjectiveOption = Objective.loss,
    signal: Annotated[str | None, typer.Option(help="Let one metric or series choose, such as vovu.")] = None,
    layer: LayerOption = None,
    maximize: MaximizeOption = None,
    minimize: MinimizeOption = None,
    until: Annotated[int | None, typer.Option(help="Judge the run as it was at this step.")] = None,
    format: FormatOption = Format.table,
) -> None:
    """Name the checkpoint to keep, and say how far to trust the choice."""
    import pandas as pd

    from ....analyze.verdict.api import best_step

    with progress("Measuring") as advance:
        verdict = best_step(
            run,
            using=using.value,
            objective=objective.value,
            signal=signal,
            layer=layer,
            maximize=maximize,
            minimize=minimize,
            until=until,
            progress=advance,
        )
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
