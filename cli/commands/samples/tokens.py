from typing import Annotated, Literal

import typer

from ....common.errors import InputError
from ...options import Format, FormatOption, RunArgument, TopOption, probe_option, step_option
from ...output import print_table, progress, say
from ...sample_tables import print_samples

_EACH_WAY = 10


def command(
    run: RunArgument,
    show: Annotated[
        Literal["perplexity", "position", "frequency", "memorised", "changes"],
        typer.Option(
            metavar="TABLE",
            help="perplexity at each step; the loss by a token's position or frequency; the memorised sequences; or "
            "the tokens with the largest changes in loss.",
        ),
    ] = "perplexity",
    probe: Annotated[str | None, probe_option("the one that suits the table")] = None,
    step: Annotated[int | None, step_option("the last")] = None,
    top: TopOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Show a language model's perplexity, its hard tokens, and what it memorised, learned or forgot."""
    from ....analyze.language import learning, losses

    if show == "memorised":
        table = learning.memorised_sequences(run, probe, step=step)
        summary = f"Sequences of probe {table.attrs['probe']!r} at step {table.attrs['step']}, most memorised first."
        print_samples(table, ("sample_id", "memorisation", "loss", "recited", "text"), summary, top, format)
    elif show == "changes":
        table = learning.token_changes(run, probe, step=step)
        since = f"on probe {table.attrs['probe']!r} from step {table.attrs['earlier_step']} to {table.attrs['step']}"
        columns = ("token", "count", "change", "loss_before", "loss", "example")
        if format is not Format.table:
            print_samples(table, columns, f"Tokens {since}, most learned first.", top, format)
            return
        table["token"] = table["token"].map(repr)  # since many are, or start with, white space
        learned, forgotten = table[table["change"] < 0], table[table["change"] > 0][::-1]
        learned.attrs = {"notes": []}
        print_samples(learned, columns, f"Most learned {since}:", top or _EACH_WAY, format)
        print_samples(forgotten, columns, "\nMost forgotten:", top or _EACH_WAY, format)
    elif step is not None:
        raise InputError(f"--show {show} covers every step: leave out --step.")
    else:
        with progress("Scoring") as report:
            if show == "perplexity":
                table = losses.perplexity(run, probe, progress=report)
            else:
                table = losses.token_loss(run, show, probe, progress=report)
        if format is Format.table and show != "perplexity":
            say(f"Loss on probe {table.attrs['probe']!r} at each step, by the token's {show}.\n")
            notes, names = table.attrs["notes"], [_span(*ends) for ends in table[["least", "most"]].to_numpy()]
            table = table.assign(group=names).pivot(index="step", columns="group", values="loss")
            table = table[list(dict.fromkeys(names))].rename_axis(columns=None).round(3)
            table.attrs = {"notes": notes}
        print_table(table[:top], format)


def _span(least: int, most: int) -> str:
    return str(least) if least == most else f"{least}-{most}"
