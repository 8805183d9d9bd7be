from typing import Any

from ....common.wording import counted
from ...options import Format, FormatOption, LayerOption, RunArgument, TopOption
from ...output import progress
from ...sample_tables import print_samples

_COLUMNS = ("probe", "sample_id", "other_probe", "other_sample_id", "distance", "labels_differ", "text")


def command(
    run: RunArgument,
    layer: LayerOption = None,
    top: TopOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Find copies among the samples, and training samples that leaked into held-out data."""
    from ....analyze import duplicates

    with progress("Comparing") as report:
        table = duplicates(run, layer=layer, progress=report)
    found = f"{counted(len(table), 'duplicate')}, {table['labels_differ'].sum():,} with a label that differs."
    lines = [found, *map(_leak, table.attrs["leaks"])] if len(table) else ["No sample is a copy of another."]
    print_samples(table, _COLUMNS, "\n".join(lines), top, format)


def _leak(leak: dict[str, Any]) -> str:
    line = f"Probe {leak['probe']!r} holds {counted(leak['rows'], 'sample')} from the training data."
    scores = [
        f"{name} goes from {leak[name]:{style}} to {leak[f'{name}_without']:{style}}"
        for name, style in (("loss", ".3g"), ("accuracy", ".1%"))
        if name in leak and leak[f"{name}_without"] >= 0
    ]
    return f"{line} Without these, at step {leak['step']}, {' and '.join(scores)}." if scores else line
