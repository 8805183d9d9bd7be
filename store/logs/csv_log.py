"""Reads CSV and TSV logs."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...common.errors import InputError
from ...common.text_files import DELIMITERS, split_cells
from .cells import Columns
from .table import BLANKS, Column, Table, check_series_count, is_position

if TYPE_CHECKING:
    import pyarrow as pa

_LINES_BEFORE_HEADER = 100
_BLOCK_BYTES = 2**22  # no line may be longer


class _Section(NamedTuple):
    """The lines under one header. A resumed training may write its header again, or another one."""

    names: list[str]
    body: str


def read_csv(path: Path, text: str, step_column: str | None) -> Table:
    delimiter, position_name, start = _find_header(path, text, step_column)
    sections = list(_sections(path, text, start, delimiter, position_name))
    notes: list[str] = []
    if _is_cut_short(sections[-1], delimiter):
        sections[-1] = sections[-1]._replace(body=sections[-1].body.rpartition("\n")[0] + "\n")
        notes.append("Its last line is unfinished, and was left out.")
    # Beside decimal commas, 1.000 is a thousand: then no cell may be taken for a number unseen.
    careful = delimiter != "," and any(re.search(r",\d", section.body) for section in sections if "," in section.body)
    columns = Columns(path)
    rows = 0
    for section in (section for section in sections if section.body and not section.body.isspace()):
        block = _parse(path, section, delimiter, careful)
        for name, values in zip(section.names, block.columns, strict=True):
            if name and not re.fullmatch(r"Unnamed: \d+", name):  # such a column is pandas' row number
                columns.add(name, _column(values, rows))
        rows += len(block)
    return columns.table(rows, step_column, "row {} below the header", notes)


def _find_header(path: Path, text: str, step_column: str | None) -> tuple[str, str, int]:
    """The delimiter, the name of a column of positions, and where the header starts."""
    found = []
    for line in islice(re.finditer(r"(?m)^.+", text), _LINES_BEFORE_HEADER):
        for delimiter in DELIMITERS:
            names = _names(line[0][:_BLOCK_BYTES], delimiter)
            positions = [name for name in names if (name == step_column if step_column else is_position(name))]
            filled = [name for name in names if name]
            # A line of settings above the header, such as "epochs,100", has nothing but numbers beside the name.
            if positions and sum(not re.fullmatch(r"[-+\d.,e]+", name) for name in filled) > 1:
                found.append((len(filled), delimiter, positions[0], line.start()))
        if found:
            return max(found)[1:]
    if step_column:
        raise InputError(f"{path} has no header with a column {step_column!r} and a column of values.")
    raise InputError(
        f"{path} has no header with a column such as 'epoch' or 'step' beside the values, with commas, tabs or "
        "semicolons between them: add one, or name the column with --step-column."
    )


def _names(line: str, delimiter: str) -> list[str]:
    """NumPy writes a header as a remark, and a header that was appended may bring its byte-order mark."""
    return split_cells(line.rstrip("\n").lstrip("#\ufeff"), delimiter)


def _sections(path: Path, text: str, start: int, delimiter: str, position_name: str) -> Iterator[_Section]:
    headers = []
    while (at := text.find(position_name, start)) >= 0:
        begin, start = text.rfind("\n", 0, at) + 1, text.find("\n", at) + 1 or len(text)
        names = _names(text[begin:start], delimiter)
        if position_name in names:
            headers.append((names, begin, start))
    for (names, _, start), stop in zip(headers, [*(begin for _, begin, _ in headers[1:]), len(text)], strict=True):
        check_series_count(path, len(names))
        if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
            raise InputError(f"{path} has two columns named {repeated[0]!r}: rename one.")
        yield _Section(names, text[start:stop])


def _is_cut_short(section: _Section, delimiter: str) -> bool:
    """Whether the training stopped, or is still going, in the middle of a line."""
    last = section.body[section.body.rfind("\n") + 1 :]
    return bool(last.strip()) and len(split_cells(last, delimiter)) < len(section.names)


def _parse(path: Path, section: _Section, delimiter: str, as_text: bool) -> pa.Table:
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    names = [str(index) for index in range(len(section.names))]

    def read(body: str) -> pa.Table:
        return arrow_csv.read_csv(
            pa.BufferReader(body.encode()),
            arrow_csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES),
            arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values='"' in body),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()) if as_text else None,
                null_values=BLANKS,
                true_values=[],
                false_values=[],
                strings_can_be_null=True,
            ),
        )

    try:
        try:
            return read(section.body)
        except pa.ArrowInvalid:
            return read(_without_remarks(path, section, delimiter))
    except (pa.ArrowInvalid, csv.Error) as error:
        raise InputError(f"{path} cannot be read as a table ({str(error)!s:.150}).") from None


def _without_remarks(path: Path, section: _Section, delimiter: str) -> str:
    """The body with a cell for each column in every line. A remark becomes a blank row."""
    width = len(section.names)
    needed = max(index for index, name in enumerate(section.names) if name) + 1
    lines = []
    for cells in csv.reader(section.body.split("\n"), delimiter=delimiter, skipinitialspace=True):
        filled = [cell for cell in cells if cell.strip()]
        if not filled or filled[0].startswith("#") or (len(filled) == 1 and not re.match(r"[-+.\d]", filled[0])):
            cells = []
        # With a cell too many or too few, nothing says which column each value belongs to.
        elif len(cells) < needed or any(cell.strip() for cell in cells[width:]):
            raise InputError(
                f"{path}: the line {delimiter.join(cells)!r:.80} has {len(cells)} cells under a header of {width}. "
                "Give every line a cell for each column, blank where it has no value."
            )
        quoted = ['"' + cell.replace('"', '""') + '"' for cell in cells[:width]]
        lines.append(delimiter.join(quoted + [""] * (width - len(quoted))) + "\n")
    return "".join(lines)


def _column(values: pa.ChunkedArray, first_row: int) -> Column:
    import pyarrow as pa

    if pa.types.is_null(values.type):
        return Column(np.empty(0, int), np.empty(0))
    if not pa.types.is_floating(values.type) and not pa.types.is_integer(values.type):
        cells = np.array([cell if cell is None else str(cell) for cell in values.to_pylist()], object)
        rows = np.flatnonzero(cells != None)  # noqa: E711 (element by element)
        return Column(rows + first_row, cells[rows])
    # Straight from the buffers, since Arrow's own conversion imports pandas, which takes longer than most logs.
    validity, data = values.combine_chunks().buffers()
    numbers = np.frombuffer(data, np.float64 if pa.types.is_floating(values.type) else np.int64, len(values))
    if not values.null_count:
        return Column(np.arange(len(values)) + first_row, numbers.astype(float))
    rows = np.flatnonzero(np.unpackbits(np.frombuffer(validity, np.uint8), count=len(values), bitorder="little"))
    return Column(rows + first_row, numbers[rows].astype(float))
