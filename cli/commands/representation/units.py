"""penult units"""

from typing import Annotated

import typer

from ....common.errors import InputError
from ...measure_options import CacheOption, RowsOption
from ...options import Format, FormatOption, LayerOption, ProbeOption, RunArgument
from ...output import print_table


def command(
    run: RunArgument,
    step: Annotated[int | None, typer.Option(help="The step to describe. Default: the last.")] = None,
    sort: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Largest first by this column, such as importance.")
    ] = None,
    top: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Only the first N: by default, the most important.")
    ] = None,
    probe: ProbeOption = None,
    layer: LayerOption = None,
    rows: RowsOption = None,
    cache: CacheOption = True,
    format: FormatOption = Format.table,
) -> None:
    """List each unit's importance, selectivity and activity at one step."""
    from ....analyze.measure.step_tables import unit_table

    table = unit_table(run, step, probe=probe, layer=layer, max_rows=rows, cache=cache)
    notes = table.attrs["notes"]
    if sort is not None and sort not in table:
        raise InputError(" ".join([f"There is no column {sort!r}: sort by one of {', '.join(table.columns)}.", *notes]))
    if top and not sort:
        sort = "importance" if "importance" in table else "std"
    notes.insert(0, f"At step {table.attrs['step']}, {table['dead'].sum():,} of {len(table):,} units are dead.")
    shown = (table.sort_values(sort, ascending=False, kind="stable") if sort else table)[:top]
    if format is Format.table and "preferred_class" in shown:  # pandas would print <NA>
        shown = shown.assign(preferred_class=shown["preferred_class"].astype("string").fillna("-"))
    print_table(shown, format)
