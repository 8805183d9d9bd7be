from typing import Annotated

import typer

from ....common.errors import InputError
from ...options import Format, FormatOption, HeldOutProbeOption, RunArgument, StepOption, TopOption
from ...output import print_table, progress
from ...sample_tables import print_samples

_COLUMNS = ("label", "rows", "loss", "recall", "precision", "weak", "best_step", "confused_with", "confused_share")
_MOST_SHOWN_CLASSES = 30


def command(
    run: RunArgument,
    probe: HeldOutProbeOption = None,
    step: StepOption = None,
    all_steps: Annotated[bool, typer.Option("--all-steps", help="Print a row for each step and class.")] = False,
    confusion: Annotated[bool, typer.Option("--confusion", help="Print the confusion matrix.")] = False,
    top: TopOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Show which classes do worst, which overfit first, and which are confused."""
    from .... import analyze

    if all_steps and (confusion or step is not None):
        raise InputError("--all-steps covers every step, so it goes with neither --step nor --confusion.")
    if confusion:
        matrix = analyze.confusion(run, step, probe=probe)
        if format is Format.table and len(matrix) > _MOST_SHOWN_CLASSES:
            raise InputError(
                f"A matrix of {len(matrix):,} classes does not fit a terminal: give --format csv, or leave out "
                "--confusion to see what each class is most confused with."
            )
        names = dict(zip(matrix.index, matrix.attrs["class_names"] or map(str, matrix.index), strict=True))
        print_table(matrix.rename(index=names, columns=names).rename_axis(columns=None)[:top], format)
        return
    with progress("Scoring") as report:
        if all_steps:
            table = analyze.classes(run, probe, progress=report)
            summary = f"Each class of probe {table.attrs['probe']!r} at each step."
        else:
            table = analyze.class_summary(run, probe, step=step, progress=report)
            summary = (
                f"Probe {table.attrs['probe']!r} at step {table.attrs['step']}, worst class first. Weak classes: "
                f"{table['weak'].sum():,} of {len(table):,}. A class overfits after its best_step."
            )
    print_samples(table, ("step", *_COLUMNS), summary, top, format)
