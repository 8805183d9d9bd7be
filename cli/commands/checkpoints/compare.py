from typing import TYPE_CHECKING, Annotated

import typer

from ....common.wording import listed
from ...option_groups import StepChoice, with_groups
from ...options import Format, FormatOption, metrics_option
from ...output import note, print_json, print_table, progress, say

if TYPE_CHECKING:
    import pandas as pd

    from ....analyze.ranking.comparison import Comparison

_MOST_SETTINGS = 5


@with_groups
def command(
    runs: Annotated[list[str], typer.Argument(metavar="RUN", help="Runs on the same task, or a folder of them.")],
    choice: StepChoice,
    metrics: Annotated[
        list[str] | None, metrics_option("Check these metrics as --agreement does, which by default checks all.")
    ] = None,
    agreement: Annotated[
        bool,
        typer.Option("--agreement", help="Show instead which metrics order the runs as the test score does."),
    ] = False,
    format: FormatOption = Format.table,
) -> None:
    """Rank runs, each at its best step, and say which of them are tied."""
    from ....analyze.ranking.comparison import compare

    # Measuring the metrics is most of the work, and the ranking needs none.
    shows_agreement = agreement or metrics or format is Format.json
    with progress("Comparing") as advance:
        found = compare(runs, metrics=metrics if shows_agreement else (), progress=advance, **vars(choice))
    if agreement:
        print_table(found.agreement, format)
    elif format is Format.json:
        tables = {name: getattr(found, name).reset_index().to_dict("records") for name in ("ranking", "agreement")}
        print_json(vars(found) | tables)
    elif format is Format.csv:
        print_table(found.ranking, format)
    else:
        print_table(_for_a_terminal(found), format)
        say(f"\n{found.summary}")
        if metrics and len(found.agreement):
            say("\nKendall's tau with the test score (1 is the right order):")
            print_table(found.agreement.round(3), format)
        if more := found.settings[_MOST_SETTINGS:]:
            note(f"The runs also differ in {listed(more)}: --format csv shows all.")
    if (agreement or metrics) and found.agreement.empty:
        note("Checking a metric takes three or more runs that have a test score.")
    for text in found.notes:
        note(text)
    if found.damaged:
        raise typer.Exit(1)


def _for_a_terminal(found: "Comparison") -> "pd.DataFrame":
    hidden = [*found.settings[_MOST_SETTINGS:], *["group", "ranked_by"] * (found.ranking["group"].nunique() < 2)]
    return found.ranking.drop(columns=hidden).dropna(axis="columns", how="all").round({"p_best": 2})
