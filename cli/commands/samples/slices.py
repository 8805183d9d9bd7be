import json

from ....common.wording import counted
from ...options import Format, FormatOption, HeldOutProbeOption, RunArgument, StepOption, TopOption
from ...output import progress
from ...sample_tables import print_samples

_COLUMNS = ("name", "rows", "loss", "other_loss", "error_rate", "p_value", "examples")


def command(
    run: RunArgument,
    probe: HeldOutProbeOption = None,
    step: StepOption = None,
    top: TopOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Find groups of held-out samples on which the network does unusually badly."""
    from ....analyze import slices

    with progress("Searching") as report:
        table = slices(run, probe, step=step, progress=report)
    if format is Format.csv:
        table["sample_ids"] = [json.dumps(ids, ensure_ascii=False) for ids in table["sample_ids"]]
    elif format is Format.table:
        table["examples"] = [", ".join(map(str, ids[:3])) for ids in table["sample_ids"]]
    summary = (
        f"Probe {table.attrs['probe']!r} at step {table.attrs['step']} has "
        f"{counted(len(table), 'group') if len(table) else 'no group'} whose loss is higher than chance explains."
    )
    print_samples(table, _COLUMNS, summary, top, format)
