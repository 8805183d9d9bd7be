"""Labels, ids and class names that are kept as text: a list, a table or JSON."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...common.errors import InputError
from ...common.text_files import DELIMITERS, parse_json, read_text, split_cells
from .dumped import Dumped, in_memory, refusal
from .names import is_heading

_TITLE_LINES = 10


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
    start, delimiter, named = _find_header(lines)
    rows: list[tuple[int, list[str]]]  # each with its line number
    if path.suffix.lower() == ".txt" and not named and not all(map(_is_number, split_cells(lines[0], delimiter))):
        spaced = all(map(_is_number, lines[0].split()))  # a class may be called "tench, Tinca tinca"
        rows = [(number, line.split() if spaced else [line.strip()]) for number, line in enumerate(lines, 1)]
    else:
        reader = csv.reader((line + "\n" for line in lines[start:]), delimiter=delimiter, skipinitialspace=True)
        rows = [(start + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    top = rows[0][1]
    if not any(top):
        raise InputError(f"{path} is empty, or starts with a blank line: give a header or a value there.")
    # In a single column, a blank line is a sample whose value is missing.
    rows = [(number, row) for number, row in rows if len(top) == 1 or any(row)]
    # A first line of text above numbers is a header, and so is pandas' blank above its row numbers.
    named = named or (
        len(rows) > 1
        and any(
            not _is_number(name) and all(_is_number(row[index]) for _, row in rows[1:] if index < len(row))
            for index, name in enumerate(top)
        )
    )
    for number, row in rows:
        if len(row) != len(top):
            raise InputError(
                f"Line {number} of {path} has {len(row)} values, and line {rows[0][0]} has {len(top)}: "
                "give one line for each sample, with -100 for no label, and nothing else."
            )
    numbers = [number for number, _ in rows[named:]]
    cells = np.array([row for _, row in rows[named:]], object).reshape(-1, len(top))
    if not named:
        return [_column(path, "", cells[:, 0] if len(top) == 1 else cells, numbers)]
    return [_column(path, name, cells[:, index], numbers) for index, name in enumerate(top) if name]


def _find_header(lines: list[str]) -> tuple[int, str, bool]:
    """The table's first line, its delimiter, and whether that line is surely a header."""
    delimiters = [max(DELIMITERS, key=lambda mark: len(split_cells(line, mark))) for line in lines[:_TITLE_LINES]]
    for index, delimiter in enumerate(delimiters):
        cells = split_cells(lines[index], delimiter)
        if any(map(is_heading, cells)) and (index == 0 or len(cells) > 1):
            return index, delimiter, True
    return 0, delimiters[0], False


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def _column(path: Path, name: str, cells: np.ndarray, line_numbers: list[int]) -> Dumped:
    for dtype in (np.int64, np.float64):
        try:
            return in_memory(path, name, cells.astype(dtype))
        except (ValueError, OverflowError):
            continue
    texts = cells.reshape(-1).tolist()
    # Otherwise one slip would turn every number into the name of a class.
    numeric = 2 * sum(_is_number(text.replace(",", ".")) for text in texts) > len(texts)
    odd = next((at for at, text in enumerate(texts) if not text or (numeric and not _is_number(text))), None)
    array = in_memory(path, name, cells)
    if odd is None:
        return array
    remedy = "write numbers with a decimal point, and -100 for no label" if numeric else "give every row a value"
    line = line_numbers[odd * len(cells) // len(texts)]
    return replace(array, open=refusal(f"Line {line} of {array} holds {texts[odd]!r:.40}: {remedy}."))
