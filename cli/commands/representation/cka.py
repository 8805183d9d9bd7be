from typing import Annotated, Any

import typer

from ....common.errors import InputError
from ...options import (
    CacheOption,
    EveryOption,
    Format,
    FormatOption,
    LayerOption,
    OtherProbeOption,
    ProbeOption,
    RunArgument,
    StepsOption,
    max_rows_option,
    steps_option,
)
from ...output import progress
from ...steps import choose_steps
from ...wide_table import print_wide_table


def command(
    run: RunArgument,
    other: Annotated[
        str | None, typer.Argument(metavar="OTHER", help="The run to compare with. Default: RUN itself.")
    ] = None,
    by_layer: Annotated[
        bool, typer.Option("--by-layer", help="Compare every layer with every layer, at one step: by default the last.")
    ] = False,
    steps: StepsOption = None,
    other_steps: Annotated[
        list[str] | None, steps_option("The steps to compare with. Default: as --steps, or all of OTHER's.")
    ] = None,
    every: EveryOption = 1,
    probe: ProbeOption = None,
    other_probe: OtherProbeOption = None,
    layer: LayerOption = None,
    other_layer: Annotated[
        str | None, typer.Option(metavar="NAME", help="The layer to compare with. Default: as --layer.")
    ] = None,
    max_rows: Annotated[int | None, max_rows_option("5000")] = 5_000,
    cache: CacheOption = True,
    format: FormatOption = Format.table,
) -> None:
    """Compare the representations of steps, layers or runs, by debiased linear CKA."""
    from ....analyze.similarity.api import Sides, cka_layers, cka_matrix
    from ....store import open_run

    if by_layer and (layer or other_layer):
        raise InputError("--by-layer compares every layer: leave out --layer and --other-layer.")
    runs = open_run(run), None if other is None else open_run(other)
    sides = Sides(*runs, probe, other_probe, layer, other_layer)
    down = choose_steps(sides.left.steps, steps, every)
    across = choose_steps(sides.right.steps, other_steps or (steps if other is None else None), every)
    if by_layer and ((steps and down[1:]) or (other_steps and across[1:])):
        raise InputError("--by-layer compares one step with one step: name only one on each side.")
    with progress("Comparing") as report:
        options: dict[str, Any] = {"probe": probe, "other_probe": other_probe, "max_rows": max_rows, "cache": cache}
        options |= {"skip_damaged": True, "progress": report}
        if by_layer:
            table = cka_layers(*runs, step=down[-1], other_step=across[-1], **options)
            table.attrs["notes"].insert(0, f"Rows are at step {down[-1]}, and columns at step {across[-1]}.")
        else:
            table = cka_matrix(*runs, steps=down, other_steps=across, layer=layer, other_layer=other_layer, **options)
    print_wide_table(table, format)
    if table.attrs["damaged"]:
        raise typer.Exit(1)
