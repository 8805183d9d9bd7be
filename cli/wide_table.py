"""Tables of numbers, which may have more columns than a terminal holds."""

from __future__ import annotations

import csv
import math
import shutil
import sys
from itertools import accumulate, islice
from typing import TYPE_CHECKING

from ..common.number_table import NumberTable
from ..common.text import inert
from .options import Format
from .output import note, print_json, say

if TYPE_CHECKING:
    import pandas as pd

_GAP = 2


def in_terminal(format: Format) -> bool:
    return format is Format.table and sys.stdout.isatty()


def fitting_part(table: NumberTable) -> NumberTable:
    """With as many of the first columns as fit the terminal: at least one."""
    count = _fitting_count(_aligned_columns(table))
    return table._replace(columns=dict(islice(table.columns.items(), count)))


def print_wide_table(table: NumberTable | pd.DataFrame, format: Format) -> None:
    """Print a table and its notes. On a terminal, columns that do not fit follow in a further table."""
    table = table if isinstance(table, NumberTable) else NumberTable.of(table)
    header, rows = [table.label_name, *table.columns], zip(table.labels, *table.columns.values(), strict=True)
    if format is Format.csv:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(map(inert, header))
        writer.writerows([inert(label), *("" if math.isnan(each) else each for each in row)] for label, *row in rows)
    elif format is Format.json:
        print_json([dict(zip(header, row, strict=True)) for row in rows])
    else:
        say(_folded(table, in_terminal(format)) if table.labels else "(no rows)")
    for text in table.attrs["notes"]:
        note(text)


def _aligned_columns(table: NumberTable) -> list[list[str]]:
    """The text of the labels and then of each column, under its name and padded to one width."""
    columns = [[table.label_name, *map(str, table.labels)]]
    for name, values in table.columns.items():
        columns.append([str(name), *("-" if math.isnan(each) else f"{each:.5g}" for each in values)])
    widths = [max(map(len, column)) for column in columns]
    return [[cell.rjust(width) for cell in column] for column, width in zip(columns, widths, strict=True)]


def _fitting_count(columns: list[list[str]]) -> int:
    room = shutil.get_terminal_size().columns + _GAP
    return max(1, sum(used <= room for used in accumulate(len(column[0]) + _GAP for column in columns)) - 1)


def _folded(table: NumberTable, to_fit: bool) -> str:
    labels, *rest = _aligned_columns(table)
    parts: list[str] = []
    while rest or not parts:
        count = _fitting_count([labels, *rest]) if to_fit else len(rest)
        parts.append("\n".join(map((" " * _GAP).join, zip(labels, *rest[:count], strict=True))))
        rest = rest[count:]
    return "\n\n".join(parts)
