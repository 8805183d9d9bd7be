from typing import Annotated

from ....common.errors import InputError
from ...options import (
    CacheOption,
    Format,
    FormatOption,
    LayerOption,
    MaxRowsOption,
    ProbeOption,
    RunArgument,
    sort_option,
    step_option,
    top_option,
)
from ...output import print_table


def command(
    run: RunArgument,
    step: Annotated[int | None, step_option("the last")] = None,
    sort: Annotated[str | None, sort_option("selectivity", "importance with --top, else the units' order")] = None,
    top: Annotated[int | None, top_option("all")] = None,
    probe: ProbeOption = None,
    layer: LayerOption = None,
    max_rows: MaxRowsOption = None,
    cache: CacheOption = True,
    format: FormatOption = Format.table,
) -> None:
    """List each unit's importance, selectivity and activity at one step."""
    from ....analyze.measure.step_tables import unit_table

    table = unit_table(run, step, probe=probe, layer=layer, max_rows=max_rows, cache=cache)
    notes = table.attrs["notes"]
    if sort is not None and sort not in table:
        raise InputError(" ".join([f"There is no column {sort!r}: sort by one of {', '.join(table.columns)}.", *notes]))
    if top and not sort:
        sort = "importance" if "importance" in table else "std"
    notes.insert(0, f"At step {table.attrs['step']}, {table['dead'].sum():,} of {len(table):,} units are dead.")
    shown = (table.sort_values(sort, ascending=False, kind="stable") if sort else table)[:top]
    print_table(shown, format)
