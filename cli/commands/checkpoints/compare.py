"""penult compare"""

from typing import Annotated

import typer

from ...options import Format, FormatOption, split_names
from ...output import note, print_json, print_table, progress, say
from .best import Objective, ObjectiveOption, Using, UsingOption


def command(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Two or more runs on the same task.")],
    using: UsingOption = Using.auto,
    objective: ObjectiveOption = Objective.loss,
    signals: Annotated[
        list[str] | None,
        typer.Option("--metric", "--signal", "-m", help="The metrics to check against the test score."),
    ] = None,
    agreement: Annotated[
        bool, typer.Option("--agreement", help="Print only the table of Kendall's tau, as for --format csv.")
    ] = False,
    format: FormatOption = Format.table,
) -> None:
    """Rank runs, each at its best step, and show which signals rank them rightly."""
    from ....analyze.ranking.comparison import compare

    with progress("Comparing") as advance:
        found = compare(
            runs, using=using.value, objective=objective.value, signals=split_names(signals), progress=advance
        )
    if agreement:
        print_table(found.agreement, format)
    elif format is Format.json:
        tables = {name: getattr(found, name).reset_index().to_dict("records") for name in ("ranking", "agreement")}
        print_json(vars(found) | tables)
    elif format is Format.csv:
        print_table(found.ranking, format)
    else:
        print_table(found.ranking.astype({"rank": "string"}).fillna({"rank": "-", "checkpoint": "-"}), format)
        if len(found.agreement):
            say(f"\nKendall's tau with the test {objective.value} (1 is the right order):")
            print_table(found.agreement.round(3), format)
        say(f"\n{found.summary}")
    for text in found.notes:
        note(text)
    if found.damaged:
        raise typer.Exit(1)
