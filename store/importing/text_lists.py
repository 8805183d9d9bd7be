"""Labels, ids and class names that are kept as text: a list, a table or JSON."""

import csv
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...common.errors import InputError
from ...common.text_files import (
    BLANKS,
    find_header,
    has_decimal_commas,
    is_number,
    parse_json,
    parse_number,
    read_text,
    split_cells,
)
from .dumped import Dumped, in_memory, refusal
from .names import is_heading

_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]{0,17}))(?:\.0+)?")
_NUMPYS_NUMBER = re.compile(r"-?[0-9]\.[0-9]+e\+(0[0-9]|1[0-4])")


def list_json(path: Path) -> list[Dumped]:
    whole = parse_json(read_text(path))
    named = whole if isinstance(whole, dict) else {"": whole}
    if named and all(key.isdecimal() for key in named):  # as Hugging Face's id2label
        named = {"": [named[str(index)] for index in range(len(named))]}
    return [in_memory(path, key, _array(path, value)) for key, value in named.items() if isinstance(value, list)]


def _array(path: Path, values: list[object]) -> np.ndarray:
    array = np.array(values)
    if array.dtype == object and not set(map(type, array.flat)) <= {int, float, str, type(None)}:
        raise InputError(f"{path} must list numbers or text and nothing else: write null for a row with no label.")
    return array


def list_table(path: Path) -> list[Dumped]:
    """Each column, if there is a header. Otherwise all the values as one array."""
    rows, named = _rows(path, text := read_text(path).rstrip(" \n"))
    top = rows[0][1]
    if not any(top):
        raise InputError(f"{path} is empty, or starts with a blank line: give a header or a value there.")
    # In a single column, a blank line may be a sample whose value is missing, or nothing.
    rows = [(number, row) for number, row in rows if len(top) == 1 or any(row)]
    for number, row in rows:
        if len(row) != len(top):
            raise InputError(
                f"Line {number} of {path} has {len(row)} values, and line {rows[0][0]} has {len(top)}: "
                "give one line for each sample, with NA for an unknown number, and nothing else."
            )
    # A first line of text above numbers is a header, and so is pandas' blank above its row numbers.
    for index, (name, *cells) in enumerate(zip(*(row for _, row in rows), strict=True)):
        filled = [cell for cell in cells if cell not in BLANKS]
        is_name = not is_number(name) and (name not in BLANKS or (not name and not index and filled[:1] == ["0"]))
        named = named or (is_name and bool(filled) and all(map(is_number, filled)))
    numbers = [number for number, _ in rows[named:]]
    table = np.array([row for _, row in rows[named:]], object).reshape(-1, len(top))
    comma = has_decimal_commas(table.flat)
    if not named:
        if re.fullmatch(r"(-?[0-9]+,[0-9]+\n)+", text + "\n") and not set(table[:, 1]) <= {"0", "1"}:
            raise InputError(f"{path} may hold two columns, or one with decimal commas: add a header line.")
        return [_column(path, "", table[:, 0] if len(top) == 1 else table, numbers, comma)]
    return [_column(path, name, table[:, index], numbers, comma) for index, name in enumerate(top) if name]


def _rows(path: Path, text: str) -> tuple[list[tuple[int, list[str]]], bool]:
    """The table's rows with their line numbers, and whether the first is surely a header."""
    lines, header = text.split("\n"), find_header(text, is_heading)
    first = text.count("\n", 0, header.start) if header else 0
    # A comma may also be a decimal mark, so it counts only where nothing else divides the line.
    splitting = (mark for mark in "\t;,|" if len(split_cells(lines[0], mark)) > 1)
    delimiter = header.delimiter if header else next(splitting, ";" if all(map(_may_be_number, lines[1:])) else ",")
    top = split_cells(lines[first], delimiter)
    named = bool(header) or any(map(is_heading, top))
    if path.suffix.lower() == ".txt" and not named and not (len(top) > 1 and all(map(is_number, top))):
        spaced = all(map(is_number, lines[0].split()))  # a class may be called "tench, Tinca tinca"
        return [(number, line.split() if spaced else [line.strip()]) for number, line in enumerate(lines, 1)], False
    reader = csv.reader(
        (line + "\n" for line in lines[first:]), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    return [(first + reader.line_num, [cell.strip() for cell in row]) for row in reader], named


def _may_be_number(cell: str) -> bool:
    return cell.strip('" ') in BLANKS or is_number(cell)


def _column(path: Path, name: str, cells: np.ndarray, line_numbers: list[int], decimal_comma: bool) -> Dumped:
    """Numbers, with NaN for a blank, if most cells are numbers. Otherwise text."""
    texts = cells.reshape(-1).tolist()
    array = replace(in_memory(path, name, cells), cells=cells)
    numbers: dict[str, float | None] = dict.fromkeys(BLANKS, np.nan)
    problems = {}
    for text in set(texts) - BLANKS:
        try:
            numbers[text] = parse_number(text, decimal_comma)
        except ValueError as error:
            numbers[text], problems[text] = np.nan, str(error)
    filled = [numbers[text] for text in texts if text not in BLANKS]
    if 2 * filled.count(None) >= len(filled):
        return array
    # One slip must not turn every number into the name of a class.
    if (odd := next((at for at, text in enumerate(texts) if numbers[text] is None or text in problems), -1)) >= 0:
        problem = problems.get(texts[odd], "is not a number: mend it, or leave it blank for no label")
        line = line_numbers[odd * len(cells) // len(texts)]
        return replace(array, open=refusal(f"Line {line} of {array} holds {texts[odd]!r:.40}, which {problem}."))
    values = np.array([numbers[text] for text in texts]).reshape(cells.shape)
    whole = all(text.lstrip("+-").isdecimal() and len(text) < 16 for text in set(texts))
    return replace(in_memory(path, name, values.astype(np.int64) if whole else values), cells=cells)


def ids_as_written(array: Dumped) -> np.ndarray:
    """Numbers only where each is written as one: `000123` and `12e3` are names."""
    assert array.cells is not None
    texts = array.cells.reshape(-1).tolist()
    if "" in texts:
        raise InputError(f"Row {texts.index('') + 1:,} of {array} is blank: give every sample an id.")
    if all(map(_NUMPYS_NUMBER.fullmatch, texts)):
        texts = [str(float(text)) for text in texts]
    found = list(map(_WHOLE_NUMBER.fullmatch, texts))
    return np.array([int(match[1]) for match in found if match]).reshape(array.shape) if all(found) else array.cells
