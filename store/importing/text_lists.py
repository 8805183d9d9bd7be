"""Labels, ids and class names that are kept as text: a list, a table or JSON."""

import csv
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..text_files import DELIMITERS, parse_json, read_text, split_cells
from .dumped import Dumped, in_memory
from .names import is_heading


def list_json(path: Path) -> list[Dumped]:
    whole = parse_json(read_text(path))
    named = whole if isinstance(whole, dict) else {"": whole}
    if named and all(key.isdecimal() for key in named):  # as Hugging Face's id2label
        named = {"": [named[str(index)] for index in range(len(named))]}
    return [in_memory(path, key, _array(path, value)) for key, value in named.items() if isinstance(value, list)]


def _array(path: Path, values: list[object]) -> np.ndarray:
    array = np.array(values)
    if array.dtype == object:
        raise InputError(f"{path} must list numbers or text and nothing else: write -100 for a row with no label.")
    return array


def list_table(path: Path) -> list[Dumped]:
    """Each column, if there is a header. Otherwise all the values as one array."""
    lines = read_text(path).rstrip().split("\n")
    delimiter = max(DELIMITERS, key=lambda mark: len(split_cells(lines[0], mark)))
    header = split_cells(lines[0], delimiter)
    named = any(map(is_heading, header))
    if path.suffix.lower() == ".txt" and not named and not all(map(_is_number, header)):
        rows = [[line.strip()] for line in lines]  # a class may be called "tench, Tinca tinca"
        rows = [row[0].split() for row in rows] if all(map(_is_number, lines[0].split())) else rows
    else:
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
    if not any(rows[0]):
        raise InputError(f"{path} is empty, or starts with a blank line: give a header or a value there.")
    # A first line of text above numbers is a header, and so is pandas' blank above its row numbers.
    above_numbers = len(rows) > 1 and any(
        not _is_number(name) and all(_is_number(row[index]) for row in rows[1:] if index < len(row))
        for index, name in enumerate(rows[0])
    )
    names, first = (rows[0], 1) if named or above_numbers else (None, 0)
    for number, row in enumerate(rows[first:], first + 1):
        if len(row) != len(rows[0]):
            raise InputError(
                f"Line {number} of {path} has {len(row)} values, and its first line {len(rows[0])}: "
                "give one line for each sample, with -100 for no label, and nothing else."
            )
    cells = np.array(rows[first:], str).reshape(-1, len(rows[0]))
    if names is None:
        return [_column(path, "", cells[:, 0] if cells.shape[1] == 1 else cells, first)]
    return [_column(path, name, cells[:, index], first) for index, name in enumerate(names) if name]


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def _column(path: Path, name: str, cells: np.ndarray, first_line: int) -> Dumped:
    for dtype in (np.int64, np.float64):
        try:
            return in_memory(path, name, cells.astype(dtype))
        except (ValueError, OverflowError):
            continue
    array = in_memory(path, name, cells)
    flat = cells.reshape(len(cells), -1)
    numbers = sum(_is_number(cell.replace(",", ".")) for cell in flat[:, 0].tolist())
    # Otherwise one slip would turn every number into the name of a class.
    odd = np.vectorize(lambda cell: not _is_number(cell))(flat) if 2 * numbers > len(flat) else flat == ""
    if not odd.any():
        return array
    line, place = np.argwhere(odd)[0]

    def refuse() -> None:
        raise InputError(
            f"Line {line + first_line + 1} of {array} holds {str(flat[line, place])!r:.40}: write numbers with a "
            "decimal point, and -100 for a row with no label."
        )

    return Dumped(path, name, cells.shape, cells.dtype, refuse)  # type: ignore[arg-type]
