"""Results as text, in which users' own text is harmless to terminals and spreadsheets."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

_CONTROL_CHARACTERS = {code: f"\\x{code:02x}" for code in [*range(0x20), *range(0x7F, 0xA0)] if code != 0x0A}


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that a shared run cannot drive a terminal."""
    return text.translate(_CONTROL_CHARACTERS)


def inert(cell: Any) -> Any:
    """A CSV cell that no spreadsheet takes for a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def to_csv(table: pd.DataFrame) -> str:
    """CSV with the index as its first columns, in which no text opens as a spreadsheet formula."""
    flat = table.reset_index() if any(table.index.names) else table.copy()
    for name in flat.select_dtypes(exclude=["number", "bool"]):
        flat[name] = flat[name].map(inert)
    return flat.rename(columns=inert).to_csv(index=False, lineterminator="\n")


def to_json(value: Any) -> bytes:
    """Strict JSON, at full precision: a missing or infinite number is null."""
    import msgspec

    return msgspec.json.encode(value, enc_hook=lambda item: None if type(item).__name__ == "NAType" else item.tolist())
