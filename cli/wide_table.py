"""Prints a table with more columns than a terminal holds."""

from __future__ import annotations

import shutil
import sys
from typing import TYPE_CHECKING

from .options import Format
from .output import print_table

if TYPE_CHECKING:
    import pandas as pd

_NUMBER_WIDTH = 11


def print_wide_table(table: pd.DataFrame, format: Format) -> None:
    """On a terminal, one table under another, each with the index."""
    bands: list[list[int]] = [[]]
    room = shutil.get_terminal_size().columns if format is Format.table and sys.stdout.isatty() else sys.maxsize
    used = start = max(map(len, map(str, [table.index.name, *table.index])))
    for place, name in enumerate(table.columns):
        width = 2 + max(len(str(name)), _NUMBER_WIDTH)
        if bands[-1] and used + width > room:
            bands.append([])
            used = start
        bands[-1].append(place)
        used += width
    for band in bands[:-1]:
        part = table.iloc[:, band]
        part.attrs = {}
        print_table(part, format)
        print()
    print_table(table.iloc[:, bands[-1]], format)
