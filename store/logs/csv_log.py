"""Reads CSV and TSV logs."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...common.errors import InputError
from ...common.text_files import BLANKS, TableHeader, find_header, is_number
from ...common.wording import counted
from .cells import Columns
from .table import Column, Table, check_series_count, is_position

_CELLS_AT_A_TIME = 2**14  # that are held as text
_LONG = 2**21  # characters, from which on importing Arrow pays


def read_csv(path: Path, text: str, step_column: str | None) -> Table:
    is_key = step_column.__eq__ if step_column else is_position
    if not (header := find_header(text, is_key)):
        raise InputError(
            f"{path} has no header with a column {step_column!r} and a column of values."
            if step_column
            else f"{path} has no header with a column such as 'epoch' or 'step' beside the values, with commas, tabs "
            "or semicolons between them: add one, or name the column with --step-column."
        )
    columns = Columns(path, step_column, "row {} below the header")
    if above := len(re.findall(r"(?m)^.*\w", text[: header.start])):
        columns.notes.append(f"Left out, as standing above the header: {counted(above, 'line')}.")
    # Beside decimal commas, 1.000 is a thousand: then no cell may be taken for a number unseen.
    careful = header.delimiter != "," and bool(re.search(r",\d", text))
    lines = (line[0] for line in re.compile(r".*\n|.+").finditer(text, header.start))
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    try:
        blocks = _blocks(columns, reader, is_key, text.endswith("\n"), header.delimiter)
        names, _ = next(blocks)
        if len(text) > _LONG and not careful and (whole := _only_numbers(text, header, len(names))):
            _add(columns, names, *whole)
        else:
            for names, rows in blocks:
                _add(columns, names, len(rows), (_column(cells, careful) for cells in zip(*rows, strict=True)))
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table ({error}): check that each quote is closed.") from None
    return columns.table()


def _add(columns: Columns, names: list[str], count: int, pieces: Iterable[Column]) -> None:
    for index, (name, piece) in enumerate(zip(names, pieces, strict=False)):
        if name and not re.fullmatch(r"Unnamed: \d+", name):
            columns.add(name, Column(piece.rows + columns.rows, piece.values))
        elif index and not name and len(piece.rows):  # the first such column is pandas' row number
            columns.notes.append(f"Column {index + 1} has no name, and was left out.")
    columns.rows += count


def _only_numbers(text: str, header: TableHeader, width: int) -> tuple[int, list[Column]] | None:
    """The row count and columns of a table with no remark or text, by Arrow, which reads three times as fast."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    types = {str(index): pa.float64() for index in range(width)}
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(text[header.start :].encode()),
            arrow_csv.ReadOptions(column_names=list(types), skip_rows=1),
            arrow_csv.ParseOptions(delimiter=header.delimiter),
            arrow_csv.ConvertOptions(column_types=types, null_values=BLANKS),
        )
    except pa.ArrowInvalid:
        return None
    columns = []
    # Straight from the buffers, since Arrow's own conversion imports pandas, which takes longer than most logs.
    for validity, data in (column.combine_chunks().buffers() for column in table.columns):
        rows = np.arange(len(table))
        if validity is not None:
            rows = np.flatnonzero(np.unpackbits(np.frombuffer(validity, np.uint8), count=len(table), bitorder="little"))
        columns.append(Column(rows, np.frombuffer(data, np.float64, len(table))[rows]))
    return len(table), columns


def _blocks(
    columns: Columns, reader: Iterator[list[str]], is_key: Callable[[str], bool], is_whole: bool, delimiter: str
) -> Iterator[tuple[list[str], list[list[str]]]]:
    """Rows with the names of their columns, and each header first with no rows: a resumed training repeats it."""
    names: list[str] = []
    rows: list[list[str]] = []
    key = remarks = 0
    for cells in reader:
        if len(cells) != len(names) or not cells[key][:1].isdigit():
            cells = [cell.strip() for cell in cells]
            filled = list(filter(None, cells))
            # NumPy writes a header as a remark, and one that was appended may bring its byte-order mark.
            as_names = [cell.lstrip("#\ufeff ") for cell in cells[:1]] + cells[1:]
            if not names or _is_header(as_names, names, key):
                yield from [(names, rows)] if rows else []
                names, rows, key = as_names, [], next(at for at, name in enumerate(as_names) if is_key(name))
                check_series_count(columns.path, len(names))
                if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
                    raise InputError(f"{columns.path} has two columns named {repeated[0]!r}: rename one.")
                yield names, []
                continue
            if not filled or cells[0].startswith("#") or (len(filled) == 1 and not re.match(r"[-+.\d]", filled[0])):
                remarks += bool(filled)
                continue
            # With a cell too many or too few, nothing says which column each value belongs to.
            if any(names[len(cells) :]) or any(cells[len(names) :]):
                if len(cells) < len(names) and not is_whole and next(reader, None) is None:
                    columns.notes.append("Its last line is unfinished, and was left out.")
                    break
                raise InputError(
                    f"{columns.path}: the line {delimiter.join(cells)!r:.80} has {len(cells)} cells under a header of "
                    f"{len(names)}. Give every line a cell for each column, blank where it has no value."
                )
            cells = (cells + [""] * len(names))[: len(names)]
        rows.append(cells)
        if len(rows) * len(names) > _CELLS_AT_A_TIME:
            yield names, rows
            rows = []
    yield names, rows
    if remarks:
        columns.notes.append(f"Left out as remarks: {counted(remarks, 'line')}.")


def _is_header(cells: list[str], names: list[str], key: int) -> bool:
    """A row that only has the word "epoch" in a column of text is none."""
    if names[key] not in cells or sum(map(bool, cells)) < 2:
        return False
    return cells == names or (
        not any(map(is_number, cells)) and (cells.index(names[key]) == key or len({*cells} & {*names} - {""}) > 1)
    )


def _column(cells: tuple[str, ...], as_text: bool) -> Column:
    filled = list(filter(None, cells))
    rows = np.arange(len(cells)) if len(filled) == len(cells) else np.flatnonzero(np.array(cells, object) != "")
    if not as_text:
        with suppress(ValueError):
            return Column(rows, np.array(filled, float))
    return Column(rows, np.array(filled, object))
