"""Reads the small text files that users bring: logs, labels and lists of names."""

import csv
import json
from pathlib import Path
from typing import Any

import msgspec

from .errors import InputError

MAX_TEXT_BYTES = 2**30
DELIMITERS = ",\t;|"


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
