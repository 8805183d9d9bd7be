"""Reads JSON Lines, trainer_state.json, and JSON that holds a list of records or a list for each series."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ...common.errors import InputError
from ...common.text_files import parse_json
from ...common.wording import listed
from .cells import Columns
from .table import Column, Table

_MAX_DEPTH = 16
_BATCH_LENGTH = 2**17  # of the lines that are held as objects at one time
_CELLS = {float, int, str}
_EITHER = "give JSON Lines, a list of records, or a trainer_state.json"


def read_json(path: Path, text: str, step_column: str | None) -> Table:
    columns = Columns(path, step_column, "record {}")
    state: dict[str, Any] = {}
    for records in _batches(path, text, columns.notes, state):
        if not isinstance(records, list) or set(map(type, records)) - {dict}:
            raise InputError(f"{path} holds a record that is not an object of names and values: {_EITHER}.")
        _add(columns, records, columns.rows + np.arange(len(records)), "", 1)
        columns.rows += len(records)
    return replace(columns.table(), state=state)


def _add(columns: Columns, records: Sequence[dict[str, Any]], rows: np.ndarray, prefix: str, depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise InputError(f"{columns.path} nests its values more than {_MAX_DEPTH} deep: flatten them.")
    # A log has few shapes of record, and those of one shape turn into columns at once.
    shapes = defaultdict(list)
    for index, names in enumerate(map(tuple, records)):
        shapes[names].append(index)
    for names, indices in shapes.items():
        shape_rows = rows[indices]
        values_by_name = zip(*map(dict.values, map(records.__getitem__, indices)), strict=True)
        for name, values in zip(names, values_by_name, strict=True):
            kinds = set(map(type, values))
            if dict in kinds:
                _add(columns, *_of_kinds(values, shape_rows, {dict}), f"{prefix}{name}/", depth + 1)
            if list in kinds:
                columns.notes.append(f"The lists under {prefix + name!r} were left out: log each number by a name.")
            values, at = (values, shape_rows) if kinds <= _CELLS else _of_kinds(values, shape_rows, _CELLS)
            try:
                cells = np.array(list(map(str, values)), object) if str in kinds else np.array(values, float)
            except OverflowError:
                raise InputError(f"{columns.path} holds a number under {name!r} that is too large.") from None
            columns.add(prefix + name, Column(at, cells))


def _of_kinds(values: Sequence[Any], rows: np.ndarray, kinds: set[type]) -> tuple[tuple[Any, ...], np.ndarray]:
    kept = [type(value) in kinds for value in values]
    return tuple(compress(values, kept)), rows[kept]


def _batches(path: Path, text: str, notes: list[str], state: dict[str, Any]) -> Iterable[Any]:
    if re.match(r"\s*\{.*\}[ \t]*\n\s*\S", text):
        return _lines(path, text, notes)
    try:
        whole = parse_json(text)
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}): {_EITHER}.") from None
    if not isinstance(whole, dict):
        return [whole]
    lists = {name: value for name, value in whole.items() if isinstance(value, list) and value}
    if "log_history" in whole:
        state.update(whole)
        return [lists.get("log_history", [])]
    if nested := [name for name, value in lists.items() if isinstance(value[0], dict)]:
        if others := lists.keys() - nested:
            notes.append(f"Left out, as standing beside its records: {listed(sorted(others))}.")
        # Several lists, such as "train" and "val", are told apart as the rows of a column "split" are.
        return [lists[name] if len(nested) == 1 else _marked(lists[name], name) for name in nested]
    if not lists:
        return [[whole]]
    if len(set(map(len, lists.values()))) > 1:
        raise InputError(f"{path} holds lists of different lengths, so its values cannot be paired: {_EITHER}.")
    return [[dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]]


def _marked(records: list[Any], split: str) -> list[Any]:
    return [record | {"split": split} if isinstance(record, dict) else record for record in records]


def _lines(path: Path, text: str, notes: list[str]) -> Iterator[list[Any]]:
    start, first_line = 0, 1
    while start < len(text):
        stop = text.find("\n", start + _BATCH_LENGTH) + 1 or len(text)
        batch = text[start:stop]
        try:
            yield msgspec.json.Decoder().decode_lines(batch)
        except (msgspec.DecodeError, RecursionError):
            yield list(_line_by_line(path, batch, first_line, notes))
        start, first_line = stop, first_line + batch.count("\n")


def _line_by_line(path: Path, batch: str, first_line: int, notes: list[str]) -> Iterator[Any]:
    for number, line in enumerate(io.StringIO(batch), first_line):
        try:
            yield from [parse_json(line)] if line.strip() else []
        except ValueError as error:
            if line.endswith(("\n", "}")) or not line.startswith("{"):
                raise InputError(
                    f"Line {number} of {path} is not valid JSON ({getattr(error, 'msg', error)}): mend or remove it."
                ) from None
            notes.append("Its last line is unfinished, and was left out.")
