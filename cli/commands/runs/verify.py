import typer

from ....common.wording import counted
from ...options import RunArgument
from ...output import note, progress, say


def command(run: RunArgument) -> None:
    """Check every stored byte of a run, and name what is damaged."""
    from ....store import verify

    with progress("Verifying") as report:
        result = verify(run, report)
    for line in (*result.problems, *result.notes):
        note(line)
    if not result.whole:
        say(f"Damaged in {counted(len(result.problems), 'place')}.")
        raise typer.Exit(1)
    say(f"Whole: {counted(result.steps, 'step')}, {result.chunks:,} chunks, {result.bytes / 1e6:,.1f} MB of values.")
