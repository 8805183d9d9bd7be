"""Pieces of messages."""

from collections.abc import Iterable


def listed(names: Iterable[str], most: int = 8) -> str:
    """Quoted names, cut short where they are many."""
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"{name!r:.200}" for name in names[:most]) + rest


def counted(count: int, noun: str) -> str:
    """`1 step`, `2,000 steps`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
