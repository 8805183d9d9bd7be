"""Gathers a log's columns, and reads numbers as people and spreadsheets spell them."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ...common.errors import InputError
from .table import BLANKS, Column, Table, check_series_count, is_position

_TENSOR = re.compile(r"(?:tensor|np\.float\d+|np\.int\d+|Array)\(\[?([^,\[\]]+)\]?(?:, ?[a-z_]+=.*)?\)")
_WITH_COMMA = re.compile(r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?")
_PERHAPS_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_SURELY_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?:(?:[ '\u2019\xa0\u202f]\d{3})+(?:[.,]\d+)?"
    r"|(?:,\d{3})+\.\d+|(?:\.\d{3})+,\d+|([.,])\d{3}(?:\1\d{3})+)"
)
_OUT_OF = re.compile(r"\[?(\d+) ?/ ?\d+\]?")


def _bare(cell: str | float) -> str:
    cell = str(cell).strip().replace("\u2212", "-")
    return found[1] if (found := _TENSOR.fullmatch(cell)) else cell


class Columns:
    """Takes each column in pieces, of floats or of text."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._pieces: dict[str, list[Column]] = {}

    def add(self, name: str, piece: Column) -> None:
        self._pieces.setdefault(name, []).extend([piece] if len(piece.rows) else [])
        check_series_count(self.path, len(self._pieces))

    def table(self, rows: int, step_column: str | None, place: str, notes: list[str]) -> Table:
        """`place` describes a row in a message, given its number."""
        whole = {name: _joined(pieces) for name, pieces in self._pieces.items() if pieces}
        cells = {name: column for name, column in whole.items() if column.values.dtype == object}
        read, texts = _NumberReader(self.path, cells, place).read(step_column)
        numbers = {name: read.get(name, whole[name]) for name in whole if name in read or name not in cells}
        return Table(self.path, rows, numbers, texts, list(self._pieces), notes)


def _joined(pieces: list[Column]) -> Column:
    if len(pieces) == 1:
        return pieces[0]
    rows, values = map(np.concatenate, zip(*pieces, strict=True))
    order = np.argsort(rows, kind="stable")
    return Column(rows[order], values[order])


class _NumberReader:
    """Reads the text cells of one file, which must agree on the decimal mark."""

    def __init__(self, path: Path, columns: Mapping[str, Column], place: str) -> None:
        self._path, self._place = path, place
        self._cells = {name: (rows, [_bare(cell) for cell in cells]) for name, (rows, cells) in columns.items()}
        self.decimal_comma = any(
            "," in cell and _WITH_COMMA.fullmatch(cell.rstrip("% ")) and not _PERHAPS_GROUPED.fullmatch(cell)
            for _, cells in self._cells.values()
            for cell in cells
        )

    def _refusal(self, name: str, row: int, cell: str, problem: str) -> InputError:
        return InputError(f"{self._path}, {self._place.format(row + 1)}: {cell!r:.40} under {name!r} {problem}.")

    def _number(self, name: str, row: int, cell: str) -> float | None:
        scale = 100 if cell.endswith("%") else 1
        text = cell.rstrip("% \xa0")
        if _PERHAPS_GROUPED.fullmatch(text) and ("," in text) != self.decimal_comma:
            problem = "may hold a decimal mark or a thousands separator: save numbers with no thousands separators"
            raise self._refusal(name, row, cell, problem)
        if _SURELY_GROUPED.fullmatch(text):
            raise self._refusal(name, row, cell, "holds a thousands separator: save numbers without them")
        try:
            return float(text.replace(",", ".") if self.decimal_comma else text) / scale
        except ValueError:
            return None

    def read(self, step_column: str | None) -> tuple[dict[str, Column], dict[str, Column]]:
        """The columns of numbers, and those of text."""
        numbers, texts = {}, {}
        for name, (all_rows, all_cells) in self._cells.items():
            filled = [index for index, cell in enumerate(all_cells) if cell not in BLANKS]
            rows, cells = all_rows[filled], [all_cells[index] for index in filled]
            position = is_position(name, step_column)
            if position:
                cells = [found[1] if (found := _OUT_OF.fullmatch(cell)) else cell for cell in cells]
            values = [self._number(name, row, cell) for row, cell in zip(rows.tolist(), cells, strict=True)]
            wrong = [index for index, value in enumerate(values) if value is None]
            if position:
                # A row such as "best" or "Total" belongs to no step, and is counted among those that have none.
                unreadable = [index for index in wrong if len(wrong) == len(cells) or re.search(r"\d", cells[index])]
            elif 2 * len(wrong) > len(cells):
                texts[name] = Column(rows, np.array(cells, object))
                continue
            else:
                unreadable = wrong
            if unreadable:
                raise self._refusal(
                    name, rows[unreadable[0]], cells[unreadable[0]], "is not a number: mend or blank it"
                )
            if values:
                numbers[name] = Column(np.delete(rows, wrong), np.array([v for v in values if v is not None], float))
        return numbers, texts
