"""A table's labels, as a text model takes them."""

import math
from pathlib import Path
from typing import Any

import pandas as pd

from ...common.errors import InputError
from ...common.tables import cells_of
from ...store import IGNORED_LABEL
from .text_models import TextModel


class TextLabels:
    """A cell is a class, a number, a text to write, or a list of classes, of targets or of its words' tags."""

    def __init__(
        self, path: Path, table: pd.DataFrame, columns: list[str], model: TextModel, classes: list[str] | None
    ) -> None:
        self._model, self._is_vector = model, len(columns) > 1
        self.declared: list[str] | None = table.attrs.get("class_names", {}).get(columns[0])
        parts = [cells_of(table[name]) for name in columns]
        self._cells: list[Any] = [list(row) for row in zip(*parts, strict=True)] if self._is_vector else parts[0]
        items = {
            item for cell in self._cells for item in (cell if isinstance(cell, list) else [cell]) if _is_item(item)
        }
        is_text = any(isinstance(item, str) for item in items)
        if model.kind in ("text-to-text", "next-token"):
            self._is_named = False
        elif is_text and (self._is_vector or model.is_regression):
            example = min(item for item in items if isinstance(item, str))
            raise InputError(f"The model predicts numbers such as 0.5, but a label of {path} is {example!r}.")
        else:
            # Classes such as 1 to 5 stars are names, though they look like numbers.
            has_numbers_as_names = any(name.lstrip("-").isdecimal() for name in classes or ())
            self._is_named = is_text or (has_numbers_as_names and not self.declared and not self._is_vector)
        self.names = {_name(item) for item in items} if self._is_named else set()
        self._is_whole = self._is_named or all(not isinstance(item, float) or item.is_integer() for item in items)

    def values(self, classes: list[str] | None) -> list[Any]:
        model, cells = self._model, self._cells
        if model.kind in ("text-to-text", "next-token"):
            return [cell if isinstance(cell, list) else "" if cell is None else str(cell) for cell in cells]
        numbers = {name: number for number, name in enumerate(classes or ())}

        def class_number(item: Any) -> int:
            # `datasets` marks the rows of a test set that have no label with -1.
            if item is None or item == IGNORED_LABEL or (item == -1 and self.declared):
                return IGNORED_LABEL
            return numbers[_name(item)] if self._is_named else int(item)

        lists = [cell for cell in cells if isinstance(cell, list)]
        if model.kind == "tokens":
            return [[class_number(item) for item in cell or ()] for cell in cells]
        if not lists and self._is_whole and not model.is_regression and not model.is_multi_label:
            return [class_number(cell) for cell in cells]
        if not lists and not model.is_multi_label:
            return [_real(cell) for cell in cells]
        width = len(lists[0]) if self._is_vector else model.outputs or len(numbers)
        is_dense = lists and not self._is_named and not self.declared and all(len(cell) == width for cell in lists)
        if is_dense:
            return [[_real(item) for item in cell or [None] * width] for cell in cells]
        chosen = [None if cell is None else set(map(class_number, cell if lists else [cell])) for cell in cells]
        if beyond := {number for row in chosen for number in row or () if not 0 <= number < width}:
            raise InputError(f"A label is class {min(beyond)}, but the model's classes are 0 to {width - 1}.")
        return [[math.nan if row is None else float(number in row) for number in range(width)] for row in chosen]


def _is_item(item: Any) -> bool:
    if isinstance(item, list | dict):
        raise InputError("The labels are nested, which no text model takes: load the data in a --data function.")
    return item is not None and item != IGNORED_LABEL


def _name(item: Any) -> str:
    return str(int(item) if isinstance(item, float) and item.is_integer() else item)


def _real(item: Any) -> float:
    return math.nan if item is None else float(item)
