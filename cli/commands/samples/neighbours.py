"""penult neighbours"""

from typing import Annotated

import typer

from ...options import Format, FormatOption, LayerOption, RunArgument
from ...sample_tables import StepOption, print_samples


def command(
    run: RunArgument,
    sample_id: Annotated[str, typer.Argument(metavar="SAMPLE_ID", help="As `penult samples` gives it.")],
    probe: Annotated[str | None, typer.Option(help="The probe that holds it. Default: the first with this id.")] = None,
    step: StepOption = None,
    layer: LayerOption = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many neighbours.")] = 10,
    format: FormatOption = Format.table,
) -> None:
    """List the samples that the network places nearest to one of them."""
    from ....analyze import neighbours

    table = neighbours(run, sample_id, step, probe=probe, layer=layer, count=top)
    summary = f"Sample {sample_id} of probe {table.attrs['probe']!r} and its neighbours, at step {table.attrs['step']}."
    print_samples(table, ("probe", "sample_id", "label", "distance", "text"), summary, len(table), format)
