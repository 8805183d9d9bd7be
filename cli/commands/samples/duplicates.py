from typing import TYPE_CHECKING, Any

from ....common.wording import counted
from ...options import Format, FormatOption, LayerOption, RunArgument, TopOption
from ...output import progress
from ...sample_tables import print_samples

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ("probe", "sample_id", "other_probe", "other_sample_id", "distance", "labels_differ", "text", "other_text")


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
    lines = [_counts(table), *map(_leak, table.attrs["leaks"])] if len(table) else ["No sample is a copy of another."]
    print_samples(table, _COLUMNS, "\n".join(lines), top, format)


def _counts(table: "pd.DataFrame") -> str:
    identical, differing = int(table["identical"].sum()), int(table["labels_differ"].sum())
    kinds = {"identical to another": identical, "nearly the same as another": len(table) - identical}
    parts = [f"{counted(n, 'sample')} {'is' if n == 1 else 'are'} {kind}." for kind, n in kinds.items() if n]
    return " ".join(parts + [f"In {counted(differing, 'pair')} the labels differ."] * bool(differing))


def _leak(leak: dict[str, Any]) -> str:
    line = f"Probe {leak['probe']!r} shares {counted(leak['rows'], 'sample')} with the training data."
    scores = [
        f"{name} goes from {leak[name]:{style}} to {leak[f'{name}_without']:{style}}"
        for name, style in (("loss", ".3g"), ("accuracy", ".1%"))
        if name in leak and leak[f"{name}_without"] >= 0
    ]
    return f"{line} Without them, at step {leak['step']}, {' and '.join(scores)}." if scores else line
