"""Gathers a log's columns, and tells those of numbers from those of text."""

import re
from pathlib import Path

import numpy as np

from ...common.errors import InputError
from ...common.text_files import BLANKS, has_decimal_commas, parse_number
from .table import Column, Table, check_series_count, is_position

_TENSOR = re.compile(r"(?:tensor|np\.float\d+|np\.int\d+|Array)\(\[?([^,\[\]]+)\]?(?:, ?[a-z_]+=.*)?\)")
_OUT_OF = re.compile(r"\[?(\d+) ?/ ?\d+\]?")


class Columns:
    """Takes each column in pieces, of floats or of text. `place` describes a row in a message, given its number."""

    def __init__(self, path: Path, step_column: str | None, place: str) -> None:
        self.path, self._step_column, self._place = path, step_column, place
        self.rows = 0
        self.notes: list[str] = []
        self._pieces: dict[str, list[Column]] = {}

    def add(self, name: str, piece: Column) -> None:
        self._pieces.setdefault(name, []).extend([piece] if len(piece.rows) else [])
        check_series_count(self.path, len(self._pieces))

    def table(self) -> Table:
        whole = {name: _joined(pieces) for name, pieces in self._pieces.items() if pieces}
        cells = {name: _filled(column) for name, column in whole.items() if column.values.dtype == object}
        # The cells of one file must agree on the decimal mark.
        decimal_comma = any(has_decimal_commas(column.values) for column in cells.values())
        numbers, texts = {}, {}
        for name, column in whole.items():
            if (read := self._numbers(name, cells[name], decimal_comma) if name in cells else column) is None:
                texts[name] = cells[name]
            elif len(read.rows):
                numbers[name] = read
        return Table(self.path, self.rows, numbers, texts, list(self._pieces), self.notes)

    def _numbers(self, name: str, column: Column, decimal_comma: bool) -> Column | None:
        """None for a column of text."""
        position = is_position(name, self._step_column)
        values, wrong = [], []
        for index, cell in enumerate(column.values):
            try:
                value = parse_number(_OUT_OF.sub(r"\1", cell) if position else cell, decimal_comma)
            except ValueError as problem:
                raise self._refusal(name, column, index, str(problem)) from None
            wrong.append(index) if value is None else values.append(value)
        if len(wrong) > len(values) and not position:
            return None
        for index in wrong:
            # A row such as "best" or "Total" belongs to no step, and is counted among those that have none.
            if not position or not values or re.search(r"\d", column.values[index]):
                raise self._refusal(name, column, index, "is not a number: mend or blank it")
        return Column(np.delete(column.rows, wrong), np.array(values, float))

    def _refusal(self, name: str, column: Column, index: int, problem: str) -> InputError:
        place = self._place.format(column.rows[index] + 1)
        return InputError(f"{self.path}, {place}: {column.values[index]!r:.40} under {name!r} {problem}.")


def _joined(pieces: list[Column]) -> Column:
    if len(pieces) == 1:
        return pieces[0]
    rows, values = map(np.concatenate, zip(*pieces, strict=True))
    order = np.argsort(rows, kind="stable")
    return Column(rows[order], values[order])


def _filled(column: Column) -> Column:
    """The cells that are not blank, as text, with `tensor(0.25)` as `0.25`."""
    cells = [
        found[1] if (found := _TENSOR.fullmatch(cell)) else cell for cell in map(str.strip, map(str, column.values))
    ]
    filled = np.array([cell not in BLANKS for cell in cells])
    return Column(column.rows[filled], np.array(cells, object)[filled])
