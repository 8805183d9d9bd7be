"""Tables with more columns than a terminal holds."""

from __future__ import annotations

import shutil
import sys
from typing import TYPE_CHECKING

from .options import Format
from .output import print_table

if TYPE_CHECKING:
    import pandas as pd


def in_terminal(format: Format) -> bool:
    return format is Format.table and sys.stdout.isatty()


def fitting_columns(table: pd.DataFrame) -> int:
    """How many of the first columns fit the terminal beside the index: at least one."""
    used = max(map(len, map(str, [table.index.name, *table.index])))
    for place, (name, values) in enumerate(table.items()):
        used += 2 + max(len(str(name)), *(len(f"{value:.5g}") for value in values), 0)
        if place and used > shutil.get_terminal_size().columns:
            return place
    return len(table.columns)


def print_wide_table(table: pd.DataFrame, format: Format) -> None:
    """On a terminal, one table under another, each with the index."""
    while in_terminal(format) and (count := fitting_columns(table)) < len(table.columns):
        part, table = table.iloc[:, :count], table.iloc[:, count:]
        part.attrs = {}
        print_table(part, format)
        print()
    print_table(table, format)
