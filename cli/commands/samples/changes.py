from typing import Annotated

import typer

from ...options import Format, FormatOption, HeldOutProbeOption, OtherProbeOption, RunArgument, StepOption, TopOption
from ...sample_tables import print_samples

_COLUMNS = ("sample_id", "change", "label", "prediction", "other_prediction", "loss", "other_loss", "text")


def command(
    run: RunArgument,
    other: Annotated[str | None, typer.Argument(metavar="OTHER", help="Another run on the same samples.")] = None,
    step: StepOption = None,
    other_step: Annotated[
        int | None, typer.Option(metavar="STEP", help="The step to compare with. Default: RUN's last, or OTHER's best.")
    ] = None,
    probe: HeldOutProbeOption = None,
    other_probe: OtherProbeOption = None,
    top: TopOption = None,
    format: FormatOption = Format.table,
) -> None:
    """List the samples whose prediction became right or wrong between two steps or two runs."""
    from ....analyze import changes

    table = changes(run, other, step=step, other_step=other_step, probe=probe, other_probe=other_probe)
    facts, mended = table.attrs, (table["change"] == "mended").sum()
    summary = (
        f"From step {facts['step']} to step {facts['other_step']}{' of the other run' if other else ''}, of "
        f"{facts['samples']:,} samples in probe {facts['probe']!r}: {mended:,} mended and {len(table) - mended:,} "
        f"broken. The difference is {'beyond' if facts['p_value'] < 0.05 else 'within'} chance "
        f"(p = {facts['p_value']:.2g})."
    )
    print_samples(table, _COLUMNS, summary, top, format)
