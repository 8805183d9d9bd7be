"""`penult log`: attach a training log to a run."""

from pathlib import Path
from typing import Annotated

import typer

from ...options import RunArgument, parse_roles
from ...output import say


def command(
    run: RunArgument,
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="CSV, TSV, JSON Lines, trainer_state.json, TensorBoard events, or a framework's folder. "
            "Of several, the later wins.",
        ),
    ],
    step_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column that holds the run's step numbers.")
    ] = None,
    offset: Annotated[int | None, typer.Option(help="Add this to the log's numbers, as written, to get steps.")] = None,
    join: Annotated[
        str, typer.Option(metavar="RULE", help="For a step with no value of its own: auto, exact, last or mean.")
    ] = "auto",
    framework: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="What wrote the log: lightning, transformers, timm or plain. Default: detect."
        ),
    ] = None,
    role: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=ROLE", help="A series is train, validation or test, whatever its name. Repeatable."),
    ] = None,
) -> None:
    """Attach a training log to a run."""
    from ....store.logs import attach_log

    roles = parse_roles(role)
    attached = attach_log(
        run, files, framework=framework, step_column=step_column, offset=offset, join=join, roles=roles
    )
    width = max(map(len, attached.series))
    for name, series in attached.series.items():
        say(
            f"{name:<{width}}  {series.role or '-':<10}  {series.logged:>9,} logged  "
            f"{series.steps:>5,} at the run's steps ({series.join})"
        )
