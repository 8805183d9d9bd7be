"""Reads JSON Lines, trainer_state.json, and JSON that holds a list of records or a list for each series."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..text_files import parse_json
from .cells import NumberReader
from .table import MAX_SERIES, Column, Table, check_series_count

_MAX_DEPTH = 16
_EITHER = "give JSON Lines, a list of records, or a trainer_state.json"


def read_json(path: Path, text: str, step_column: str | None) -> Table:
    notes: list[str] = []
    columns: defaultdict[str, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
    row = -1

    def add(record: dict[str, Any], prefix: str, depth: int) -> None:
        for key, value in record.items():
            kind = type(value)
            if kind is float or kind is int or kind is str:
                rows, values = columns[prefix + key]
                rows.append(row)
                values.append(value)
            elif kind is dict:
                if depth == _MAX_DEPTH:
                    raise InputError(f"{path} nests its values more than {_MAX_DEPTH} deep: flatten them.")
                add(value, f"{prefix}{key}/", depth + 1)

    for row, record in enumerate(_records(path, text, notes)):
        if type(record) is not dict:
            raise InputError(f"Record {row + 1} of {path} is not an object of names and values: {_EITHER}.")
        add(record, "", 1)
        if len(columns) > MAX_SERIES:
            check_series_count(path, len(columns))

    numbers, cells = {}, {}
    for name, (rows, values) in columns.items():
        if str in set(map(type, values)):
            cells[name] = Column(np.array(rows), np.array(list(map(str, values)), object))
        else:
            try:
                numbers[name] = Column(np.array(rows), np.array(values, float))
            except OverflowError:
                raise InputError(f"{path} holds a number under {name!r} that is too large for a float.") from None
    read, texts = NumberReader(path, cells, "record {}").read(step_column)
    return Table(path, row + 1, numbers | read, texts, list(columns), notes)


def _records(path: Path, text: str, notes: list[str]) -> Iterable[Any]:
    text = text.strip()
    first_line = text[: max(text.find("\n"), 0)].rstrip()
    if first_line.startswith("{") and first_line.endswith("}"):
        return _lines(path, text, notes)
    try:
        whole = parse_json(text)
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}): {_EITHER}.") from None
    if not isinstance(whole, dict):
        return whole
    lists = {name: value for name, value in whole.items() if isinstance(value, list) and value}
    nested = [value for value in lists.values() if isinstance(value[0], dict)]
    if "log_history" in whole or len(nested) == 1:
        return lists.get("log_history", []) if "log_history" in whole else nested[0]
    if not lists:
        return [whole]
    if len(set(map(len, lists.values()))) > 1:
        raise InputError(f"{path} holds lists of different lengths, so its values cannot be paired: {_EITHER}.")
    return (dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True))


def _lines(path: Path, text: str, notes: list[str]) -> Iterator[Any]:
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        try:
            yield parse_json(line)
        except ValueError as error:
            if not line.strip():
                continue
            if number < len(lines) or line.endswith("}") or not line.startswith("{"):
                raise InputError(
                    f"Line {number} of {path} is not valid JSON ({getattr(error, 'msg', error)}): mend or remove it."
                ) from None
            notes.append("Its last line is unfinished, and was left out.")
