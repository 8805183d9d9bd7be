from typing import Annotated

import typer

from ..options import Format, FormatOption, LayerOption, ProbeOption, RunArgument, split_names
from ..output import print_table, progress


def command(
    run: RunArgument,
    metric: Annotated[
        list[str] | None, typer.Option("--metric", "-m", help="Which metrics, such as vovu,diversity. Default: all.")
    ] = None,
    probe: ProbeOption = None,
    layer: LayerOption = None,
    cache: Annotated[bool, typer.Option(help="Use and fill the result cache.")] = True,
    format: FormatOption = Format.table,
) -> None:
    """Compute metrics at every step."""
    from ...analyze import metrics

    with progress("Computing metrics") as report:
        table = metrics(
            run, split_names(metric), probe=probe, layer=layer, skip_damaged=True, cache=cache, progress=report
        )
    print_table(table, format)
    if table.attrs["damaged"]:
        raise typer.Exit(1)
