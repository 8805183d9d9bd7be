"""What is known about one run once it has been analysed."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import msgspec

# Of the tidy table, without the run's name: kind, name, statistic, step, value and text.
Row = tuple[str, str, str | None, int | None, float | None, str | None]


def cell(kind: str, name: str, statistic: str | None, value: Any) -> Iterator[Row]:
    """A row for a number or a text, and none for what is absent."""
    if isinstance(value, Real) and value == value:
        yield kind, name, statistic, None, float(value), None
    elif isinstance(value, str) and value:
        yield kind, name, statistic, None, None, value


class Summary(msgspec.Struct):
    """The little that is kept in memory for every run."""

    key: str | None = None  # of the run's content and the job's options
    digest: str = ""
    steps: int = 0
    verdict: dict[str, Any] = {}
    summary: str = ""  # the verdict in words
    curve: list[tuple[int, float]] = []  # a sketch of the verdict's evidence
    standing: bytes = b""  # what the ranking needs, unopened until then
    damaged: bool = False
    notes: list[str] = []
    problems: list[str] = []
    links: dict[str, str] = {}  # paths in the output folder, by title

    @property
    def status(self) -> str:
        return "ok" if not self.problems else "partial" if self.steps else "failed"


class Outcome(msgspec.Struct):
    summary: Summary = msgspec.field(default_factory=Summary)
    rows: bytes = msgspec.msgpack.encode([])  # a list of Row, unopened until the table is written
