from typing import Annotated

import typer

from ....common.wording import counted, listed
from ...options import RunArgument, TextColumnOption, list_option
from ...output import note, progress, say


def command(
    run: RunArgument,
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A CSV, TSV, JSON Lines or Parquet table, or a folder of images.")
    ],
    probe: Annotated[
        str | None, typer.Option(metavar="NAME", help="The probe whose samples these are. Default: the training probe.")
    ] = None,
    id_column: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The column of sample ids. Default: sample_id, or else row numbers."),
    ] = None,
    text_column: TextColumnOption = None,
    image_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column of image paths, relative to the table.")
    ] = None,
    metadata: Annotated[
        list[str] | None, list_option("COLUMN", "The columns to store as metadata, or all. Default: all but label.")
    ] = None,
) -> None:
    """Store the samples' texts or thumbnails, and their metadata, in a run."""
    from ....store import attach

    with progress("Making thumbnails") as report:
        done = attach(
            run,
            source,
            probe=probe,
            id_column=id_column,
            text_column=text_column,
            image_column=image_column,
            metadata=None if metadata == ["all"] else metadata,
            progress=report,
        )
    stored = " and ".join(filter(None, [done.previews, listed(done.columns)]))
    say(f"Stored {stored} for {counted(done.samples, 'sample')} of probe {done.probe!r}.")
    if done.missing:
        note(f"{source} lacks {counted(done.missing, 'sample')} of that probe.")
