"""penult attach"""

from typing import Annotated

import typer

from ....common.wording import counted, listed
from ...options import ProbeOption, RunArgument, split_names
from ...output import note, progress, say


def command(
    run: RunArgument,
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A CSV, TSV, JSON Lines or Parquet table, or a folder of images.")
    ],
    probe: ProbeOption = None,
    id_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The sample ids. Default: sample_id, or else row numbers.")
    ] = None,
    text_column: Annotated[str | None, typer.Option(metavar="NAME", help="The texts. Default: text.")] = None,
    image_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="Paths of images, from the table's folder.")
    ] = None,
    metadata: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="The columns to keep. Default: all others but label.")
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
            columns=split_names(metadata),
            progress=report,
        )
    stored = " and ".join(filter(None, [done.previews, listed(done.columns)]))
    say(f"Stored {stored} for {counted(done.samples, 'sample')} of probe {done.probe!r}.")
    if done.missing:
        note(f"{source} lacks {counted(done.missing, 'sample')} of that probe.")
