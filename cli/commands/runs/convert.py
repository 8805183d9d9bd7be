from typing import Annotated

import typer

from ....common.wording import counted
from ...measure_options import EveryOption, StepsOption, choose_steps
from ...options import split_names
from ...output import note, progress, say


def command(
    source: Annotated[str, typer.Argument(metavar="SRC", help="The run: a path, s3:// or https://.")],
    destination: Annotated[str, typer.Argument(metavar="DST", help="A .zarr or .h5 path, or an s3:// address.")],
    compress: Annotated[bool | None, typer.Option(help="Smaller, and slower to read. On with --share.")] = None,
    share: Annotated[bool, typer.Option("--share", help="To hand over: compressed, and without private text.")] = False,
    keep_ids: Annotated[bool, typer.Option("--keep-ids", help="With --share, keep the real sample ids.")] = False,
    keep_settings: Annotated[
        bool, typer.Option("--keep-settings", help="With --share, keep the settings that hold text.")
    ] = False,
    labels: Annotated[
        bool | None, typer.Option(help="Copy the labels. Default: yes, but with --share none of tokens.")
    ] = None,
    heads: Annotated[
        bool | None, typer.Option(help="Copy the heads, which are model weights. Default: as for labels.")
    ] = None,
    steps: StepsOption = None,
    every: EveryOption = 1,
    probe: Annotated[list[str] | None, typer.Option(help="Only these probes.")] = None,
    max_rows: Annotated[int | None, typer.Option(min=1, help="Only a seeded sample of each probe's rows.")] = None,
    skip_damaged: Annotated[bool, typer.Option("--skip-damaged", help="Leave out damaged steps.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a run at DST.")] = False,
) -> None:
    """Copy a run to another format or place, to archive it or hand it over."""
    from ....store import convert, open_run

    run = open_run(source)
    with progress("Copying") as report:
        copy = convert(
            run,
            destination,
            compress=compress,
            steps=choose_steps(run.steps, steps, every) if run.steps and (steps or every > 1) else None,
            probes=split_names(probe),
            max_rows=max_rows,
            share=share,
            keep_ids=keep_ids,
            keep_settings=keep_settings,
            heads=heads,
            labels=labels,
            skip_damaged=skip_damaged,
            overwrite=overwrite,
            progress=report,
        )
    say(f"Wrote {copy.address}: {counted(len(copy.steps), 'step')}.")
    if not share and any(record.sample_ids for record in copy.probes.values()):
        note("It holds the real sample ids: --share replaces them, for a copy that you hand over.")
    if any(path.startswith("heads/") for path in copy.contents.arrays):
        note("It holds the heads, which are model weights: --no-heads leaves them out.")
