"""How the commands about samples print: a few readable columns in a terminal, and everything as CSV or JSON."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from .options import Format
from .output import aligned, note, print_table, say

if TYPE_CHECKING:
    import pandas as pd

_TABLE_ROWS, _TEXT_WIDTH, _DIGITS = 20, 70, 3


def print_samples(table: pd.DataFrame, columns: Iterable[str], summary: str, top: int | None, format: Format) -> None:
    """`columns` are those for a terminal, where a class shows as its name."""
    if format is not Format.table:
        note(summary)
        print_table(table[:top], format)
        return
    say(summary)
    shown = table[: top or _TABLE_ROWS]
    if len(shown):
        cells = {name: shown.get(f"{name}_name", shown[name]) for name in columns if name in shown}
        width = _TEXT_WIDTH // 2 if "other_text" in cells else _TEXT_WIDTH
        say("\n" + aligned(shown[[]].assign(**cells), _DIGITS, width))
    if len(shown) < len(table):
        say(f"... and {len(table) - len(shown):,} more: give --top N, or --format csv for every row and column.")
    for text in table.attrs["notes"]:
        note(text)
