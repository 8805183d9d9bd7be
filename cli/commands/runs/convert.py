from typing import Annotated

import typer

from ....common.wording import counted
from ...option_groups import Disclosures, with_groups
from ...options import RUN_HELP, EveryOption, MaxRowsOption, ReplaceRunOption, StepsOption, probes_option
from ...output import note, progress, say
from ...steps import choose_steps


@with_groups
def command(
    source: Annotated[str, typer.Argument(metavar="RUN", help=RUN_HELP)],
    destination: Annotated[str, typer.Argument(metavar="COPY", help="A .zarr or .h5 path, or an s3:// address.")],
    *,
    compress: Annotated[
        bool | None, typer.Option(help="Make the run smaller, and slower to read. Default: with --share.")
    ] = None,
    share: Annotated[
        bool, typer.Option("--share", help="Make a copy to hand over: compressed, and without what is private.")
    ] = False,
    disclosures: Disclosures,
    labels: Annotated[
        bool | None,
        typer.Option(
            help="Copy the labels. Default: yes, except that --share drops those of tokens, which spell text."
        ),
    ] = None,
    heads: Annotated[
        bool | None, typer.Option(help="Copy the output layer's weights. Default: as for the labels.")
    ] = None,
    steps: StepsOption = None,
    every: EveryOption = 1,
    probes: Annotated[list[str] | None, probes_option("all")] = None,
    max_rows: MaxRowsOption = None,
    skip_damaged: Annotated[bool, typer.Option("--skip-damaged", help="Leave out damaged steps.")] = False,
    overwrite: ReplaceRunOption = False,
) -> None:
    """Copy a run to another format or place, to archive it or hand it over.

    A plain copy holds everything. With --share, the --keep options say which private parts stay in it.
    """
    from ....store import convert, open_run

    run = open_run(source)
    with progress("Copying") as report:
        copy = convert(
            run,
            destination,
            compress=compress,
            steps=choose_steps(run.steps, steps, every) if run.steps and (steps or every > 1) else None,
            probes=probes,
            max_rows=max_rows,
            share=share,
            heads=heads,
            labels=labels,
            skip_damaged=skip_damaged,
            overwrite=overwrite,
            progress=report,
            **vars(disclosures),
        )
    say(f"Wrote {copy.address}: {counted(len(copy.steps), 'step')}.")
    if not share and any(probe.sample_ids and not probe.ids_replaced for probe in copy.probes.values()):
        note("It holds the real sample ids: --share replaces them, for a copy that you hand over.")
    if any(copy.head_arrays(step, layer) for step in copy.steps for layer in copy.layers):
        note("It holds the heads, which are model weights: --no-heads leaves them out.")
