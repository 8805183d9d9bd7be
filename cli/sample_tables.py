"""How the commands about samples print: a few readable columns in a terminal, and everything as CSV or JSON."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from .options import Format
from .output import note, print_table, say

if TYPE_CHECKING:
    import pandas as pd

_TABLE_ROWS, _TEXT_WIDTH = 20, 70


def print_samples(table: pd.DataFrame, columns: Iterable[str], summary: str, top: int | None, format: Format) -> None:
    """`columns` are those for a terminal, where a class shows as its name."""
    if format is not Format.table:
        note(summary)
        print_table(table[:top], format)
        return
    say(summary)
    shown = table[: top or _TABLE_ROWS]
    cells = {
        name: shown.get(f"{name}_name", shown[name]).astype(object).map(_cell) for name in columns if name in shown
    }
    if len(shown):
        widths = {name: max(len(name), *map(len, column)) for name, column in cells.items()}
        say("")
        for row in [list(cells), *zip(*cells.values(), strict=True)]:
            say("  ".join(cell.ljust(width) for cell, width in zip(row, widths.values(), strict=True)).rstrip())
    if len(shown) < len(table):
        say(f"... and {len(table) - len(shown):,} more: give --top N, or --format csv for every row and column.")
    for text in table.attrs["notes"]:
        note(text)


def _cell(value: object) -> str:
    import pandas as pd

    if value is None or value is pd.NA or value != value:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = f"{value:.3g}" if isinstance(value, float) and abs(value) < 1000 else " ".join(str(value).split())
    return text if len(text) <= _TEXT_WIDTH else f"{text[: _TEXT_WIDTH - 3]}..."
