"""Printing: results to standard output, notes and progress to standard error."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ..common.text import printable, to_csv, to_json
from .options import Format

if TYPE_CHECKING:
    import pandas as pd

LINE_EVERY_SECONDS = 60.0
_NUMBER = re.compile(r"-|-?(inf|[0-9.]+(e[-+][0-9]+)?%?)")


def say(text: str) -> None:
    print(printable(text))


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def print_json(value: Any) -> None:
    import msgspec

    print(msgspec.json.format(to_json(value)).decode())


def print_table(table: pd.DataFrame, format: Format) -> None:
    """Print a table, then the notes that came with it in `table.attrs["notes"]`."""
    flat = table.reset_index() if any(table.index.names) else table
    if format is Format.csv:
        sys.stdout.write(to_csv(table))
    elif format is Format.json:
        print_json(flat.to_dict("records"))
    else:
        say(aligned(flat) if len(flat) else "(no rows)")
    for text in table.attrs.get("notes", ()):
        note(text)


def aligned(table: pd.DataFrame, digits: int = 5, longest: int | None = None) -> str:
    """The table for reading, without its index: numbers to the right, and text to the left, cut at `longest`."""
    columns = []
    for name, values in table.items():
        texts = [printable(str(name)), *(_cell(value, digits, longest) for value in values.astype(object))]
        width, pad = max(map(len, texts)), str.rjust if all(map(_NUMBER.fullmatch, texts[1:])) else str.ljust
        columns.append([pad(text, width) for text in texts])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def _cell(value: object, digits: int, longest: int | None) -> str:
    import pandas as pd

    if value is None or value is pd.NA or value != value:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.0f}" if 10**digits <= abs(value) < 10**9 else f"{value:.{digits}g}"
    text = printable(" ".join(str(value).split()))
    return text if longest is None or len(text) <= longest else f"{text[: longest - 3]}..."


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on standard error or, in a log, a line now and then. Yields the `progress(done, total)` callback."""
    if not sys.stderr.isatty():
        yield _progress_lines(description)
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        task = bars.add_task(escape(description), total=None)
        yield lambda done, total: bars.update(task, completed=done, total=total)


def _progress_lines(description: str) -> Callable[[int, int], None]:
    started = said = last_time = time.monotonic()
    last_done = 0

    def report(done: int, total: int) -> None:
        nonlocal started, said, last_time, last_done
        if done < last_done:  # the count began again, as for a study's next training
            started = last_time
        last_time, last_done = (now := time.monotonic()), done
        if 0 < done < total and now - said >= LINE_EVERY_SECONDS:
            said, minutes = now, (now - started) * (total - done) / done / 60
            note(f"{description}: {done / total:.0%} done, about {max(minutes, 1):,.0f} min left.")

    return report
