from typing import Annotated

import typer

from ...options import Format, FormatOption, LayerOption, RunArgument, StepOption, probe_option, top_option
from ...sample_tables import print_samples


def command(
    run: RunArgument,
    sample_id: Annotated[
        str, typer.Argument(metavar="SAMPLE_ID", help="The sample's id, as `penult samples` prints it.")
    ],
    probe: Annotated[str | None, probe_option("the first that has this sample")] = None,
    step: StepOption = None,
    layer: LayerOption = None,
    top: Annotated[int, top_option("10")] = 10,
    format: FormatOption = Format.table,
) -> None:
    """List the samples that the network places nearest to one of them."""
    from ....analyze import neighbours

    table = neighbours(run, sample_id, step, probe=probe, layer=layer, count=top)
    summary = f"Sample {sample_id} of probe {table.attrs['probe']!r} and its neighbours, at step {table.attrs['step']}."
    print_samples(table, ("probe", "sample_id", "label", "distance", "text"), summary, len(table), format)
