from typing import Annotated

import typer

from ....common.wording import counted
from ...measure_options import EveryOption, StepsOption, choose_steps
from ...options import split_names
from ...output import note, progress, say

KeepIdsOption = Annotated[bool, typer.Option("--keep-ids", help="Hand on the real sample ids.")]
KeepSettingsOption = Annotated[
    bool,
    typer.Option("--keep-settings", help="Hand on text in settings and in file names."),
]
KeepPreviewsOption = Annotated[bool, typer.Option("--keep-previews", help="Hand on the samples' texts and thumbnails.")]
KeepMetadataOption = Annotated[bool, typer.Option("--keep-metadata", help="Hand on the samples' metadata columns.")]


def command(
    source: Annotated[str, typer.Argument(metavar="SRC", help="The run: a path, s3:// or https://.")],
    destination: Annotated[str, typer.Argument(metavar="DST", help="A .zarr or .h5 path, or an s3:// address.")],
    compress: Annotated[bool | None, typer.Option(help="Smaller, and slower to read. On with --share.")] = None,
    share: Annotated[bool, typer.Option("--share", help="To hand over: compressed, and without private text.")] = False,
    keep_ids: KeepIdsOption = False,
    keep_settings: KeepSettingsOption = False,
    keep_previews: KeepPreviewsOption = False,
    keep_metadata: KeepMetadataOption = False,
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
            keep_previews=keep_previews,
            keep_metadata=keep_metadata,
            heads=heads,
            labels=labels,
            skip_damaged=skip_damaged,
            overwrite=overwrite,
            progress=report,
        )
    say(f"Wrote {copy.address}: {counted(len(copy.steps), 'step')}.")
    if not share and any(probe.sample_ids and not probe.ids_replaced for probe in copy.probes.values()):
        note("It holds the real sample ids: --share replaces them, for a copy that you hand over.")
    if any(copy.head_arrays(step, layer) for step in copy.steps for layer in copy.layers):
        note("It holds the heads, which are model weights: --no-heads leaves them out.")
