"""Reads the small text files that users bring: logs, labels and lists of names."""

import csv
import json
import re
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from .errors import InputError

MAX_TEXT_BYTES = 2**30
DELIMITERS = ",\t;|"
BLANKS = frozenset(("", "-", "--", "NA", "N/A", "n/a", "na", "#N/A", "None", "none", "null", "NULL", "<NA>"))

_LINES_BEFORE_HEADER = 100
_WITH_COMMA = re.compile(r"[-+\u2212]?\d*,\d+(?:[eE][-+]?\d+)?\s?%?")
_PERHAPS_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_SURELY_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?:(?:[ '\u2019\xa0\u202f]\d{3})+(?:[.,]\d+)?"
    r"|(?:,\d{3})+\.\d+|(?:\.\d{3})+,\d+|([.,])\d{3}(?:\1\d{3})+)"
)


class TableHeader(NamedTuple):
    start: int  # of its line, in the text
    delimiter: str


def read_text(path: Path) -> str:
    """The file's UTF-8 text, with every line ending as a newline."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is larger than the limit of 1 GiB for a text file: split it, or thin it out.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8.") from None


def parse_json(text: str) -> Any:
    """Raises ValueError. Python's trainers write NaN and Infinity, which only the slower parser takes."""
    try:
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError:
            return json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def split_cells(line: str, delimiter: str) -> list[str]:
    """The cells of one line of a table, without their quotes and padding."""
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:
        return [line]


def find_header(text: str, is_telling: Callable[[str], bool]) -> TableHeader | None:
    """The first line that names a telling column beside others, below any title or settings."""
    found = []
    for line in islice(re.finditer(r"(?m)^.+", text), _LINES_BEFORE_HEADER):
        for delimiter in DELIMITERS:
            cells = split_cells(line[0].lstrip("#"), delimiter)  # NumPy writes a header as a remark
            # pandas leaves a blank above its row numbers, and a spreadsheet fills a title's line with blanks.
            filled = cells[:1] + list(filter(None, cells[1:]))
            names = [cell for cell in filled if not is_number(cell)]
            if len(names) > 1 and any(map(is_telling, names)):
                # A line of settings, such as "epochs,100,optimizer,adam", has numbers among its names.
                found.append((len(names) < len(filled), line.start(), -len(filled), delimiter))
        if found and not min(found)[0]:
            break
    return TableHeader(min(found)[1], min(found)[3]) if found else None


def is_number(cell: str) -> bool:
    """With a decimal point or a decimal comma."""
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def has_decimal_commas(cells: Iterable[str]) -> bool:
    return any("," in cell and _WITH_COMMA.fullmatch(cell) and not _PERHAPS_GROUPED.fullmatch(cell) for cell in cells)


def parse_number(cell: str, decimal_comma: bool) -> float | None:
    """A number as people and spreadsheets spell it, or None. Raises ValueError where it has two readings."""
    text = cell.replace("\u2212", "-").rstrip("% \xa0")
    if _PERHAPS_GROUPED.fullmatch(text) and ("," in text) != decimal_comma:
        raise ValueError("may hold a decimal mark or a thousands separator: save numbers with no thousands separators")
    if _SURELY_GROUPED.fullmatch(text):
        raise ValueError("holds a thousands separator: save numbers without them")
    try:
        return float(text.replace(",", ".") if decimal_comma else text) / (100 if cell.endswith("%") else 1)
    except ValueError:
        return None
