"""Texts, or their tokens, in a table: tokenised and labelled as the model's kind requires."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import nn
from torch.utils.data import Dataset

from ...common.errors import InputError
from ...common.tables import cells_of, read_table
from ...common.wording import counted
from .base import ProbeFile
from .preprocessing import Preprocessing
from .text_columns import choose_columns
from .text_labels import TextLabels
from .text_models import TextModel

MAX_JOINED_CHARACTERS = 2**26

_notes = logging.getLogger("penult")
_MODEL_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "decoder_input_ids")
_ID_COLUMNS = ("sample_id", "id", "idx")

Sample = dict[str, Any]


class TextOptions(NamedTuple):
    text_column: str | None = None
    pair_column: str | None = None
    label_column: str | Sequence[str] | None = None
    max_length: int | None = None
    block_size: int | None = None


class Texts(Dataset):
    """Unpadded samples, which are tokenised only if they are drawn. `encode` takes row numbers."""

    classes: list[str] | None = None
    previews: Sequence[str] | None = None
    metadata: dict[str, list[Any]] | None = None

    def __init__(self, encode: Callable[[list[int]], list[Sample]], sample_ids: np.ndarray) -> None:
        self.__getitems__, self.sample_ids = encode, sample_ids

    def __len__(self) -> int:
        return len(self.sample_ids)

    def __getitem__(self, index: int) -> Sample:
        return self.__getitems__([index])[0]


class TextFile(ProbeFile):
    """`classes` are those that the user or the checkpoint names, if any."""

    def __init__(self, path: Path, model: TextModel, options: TextOptions, classes: list[str] | None) -> None:
        self._path, self._model, self._options = path, model, options
        table = read_table(path)
        self._inputs = [name for name in _MODEL_INPUTS if name in table] if "input_ids" in table else []
        self._columns = choose_columns(path, list(table.columns), model, *options[:3], is_tokenised=bool(self._inputs))
        if self._inputs and not isinstance(table["input_ids"].tolist()[0], list):
            raise InputError(f"The input_ids of {path} are not lists of numbers: save it as JSON Lines or Parquet.")
        if options.block_size and (self._inputs or model.kind != "next-token"):
            raise InputError("--block-size cuts text for a language model that predicts the next token: leave it out.")
        self._whole = table
        if model.kind == "next-token" and not self._inputs:  # an empty text has nothing to predict
            table = table[[bool(text.strip()) for text in _texts(table[self._columns.texts[0]])]]
        self._table = table
        self._labels = TextLabels(path, table, self._columns.labels, model, classes) if self._columns.labels else None
        if self._labels:
            self.named_labels = self._labels.names
        self._has_cut = False

    def data_set(self, model: nn.Module, classes: list[str] | None, images: Preprocessing | None) -> Texts:
        if self._options.block_size:
            return self._blocks(self._options.block_size)
        table, texts = self._table, [_texts(self._table[name]) for name in self._columns.texts]
        labels = self._labels.values(classes) if self._labels else None

        def encode(rows: list[int]) -> list[Sample]:
            if self._inputs:
                columns = {name: table[name].iloc[rows].tolist() for name in self._inputs}
                columns |= {} if labels is None else {"labels": [labels[row] for row in rows]}
            else:
                parts = [[column[row] for row in rows] for column in texts]
                columns, is_cut = self._model.encode(parts, labels and [labels[row] for row in rows])
                self._note_cut(is_cut)
            if self._model.kind == "next-token":
                columns.setdefault("labels", columns["input_ids"])
            return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

        id_column = next((name for name in _ID_COLUMNS if name in table and _identifies(table[name])), None)
        data_set = Texts(encode, np.array(cells_of(table[id_column])) if id_column else table.index.to_numpy())
        data_set.classes = classes or (self._labels.declared if self._labels else None)
        if texts:
            data_set.previews = ["\n".join(map(_as_line, parts)) for parts in zip(*texts, strict=True)]
        return data_set

    def metadata(self, names: Sequence[str] | None) -> dict[str, list[Any]]:
        """Those of these columns that the table has. By default all that are not otherwise used, and hold no lists."""
        if self._options.block_size:
            raise InputError("--metadata describes rows, which --block-size joins: leave one of them out.")
        used = {*self._inputs, *self._columns.texts, *self._columns.labels, *_ID_COLUMNS}
        wanted = [name for name in self._table.columns if (name in names if names else name not in used)]
        columns = {name: cells_of(self._table[name]) for name in wanted}
        nested = [name for name, cells in columns.items() if any(isinstance(cell, list | dict) for cell in cells)]
        if names and nested:
            raise InputError(f"The column {nested[0]!r} of {self._path} holds lists: metadata is numbers or text.")
        return {
            name: [cell if isinstance(cell, int | float | None) else str(cell) for cell in cells]
            for name, cells in columns.items()
            if name not in nested
        }

    def _note_cut(self, is_cut: bool) -> None:
        if is_cut and not self._has_cut and not self._options.max_length:
            self._has_cut = True
            _notes.info(
                "Texts of %s are cut to %s. If training cut them elsewhere, give --max-length.",
                *(self._path.name, counted(self._model.max_length or 0, "token")),
            )

    def _blocks(self, size: int) -> Texts:
        """A text file is one text, and the rows of a table follow each other. What is left over is dropped."""
        texts = _texts(self._whole[self._columns.texts[0]])
        if sum(map(len, texts)) > MAX_JOINED_CHARACTERS:
            raise InputError(f"{self._path} has over 64 million characters to cut into blocks: give a part of it.")
        texts = ["\n".join(texts) + "\n"] if self._path.suffix.lower() == ".txt" else texts
        tokens = np.array([token for row in self._model.tokenizer(texts, verbose=False)["input_ids"] for token in row])
        if len(tokens) < size:
            raise InputError(f"{self._path} has only {counted(len(tokens), 'token')}: give a smaller --block-size.")
        blocks = tokens[: len(tokens) // size * size].reshape(-1, size)
        return Texts(
            lambda rows: [{"input_ids": block, "labels": block} for block in blocks[rows].tolist()],
            np.arange(len(blocks)),
        )


def _texts(column: pd.Series) -> list[Any]:
    """Each a text, or a list of words."""
    cells = zip(column.tolist(), column.isna(), strict=True)
    return ["" if is_blank else cell if isinstance(cell, list) else str(cell) for cell, is_blank in cells]


def _as_line(text: str | list[str]) -> str:
    return text if isinstance(text, str) else " ".join(text)


def _identifies(column: pd.Series) -> bool:
    cells = cells_of(column)
    return {type(cell) for cell in cells} in ({int}, {str}) and len(set(cells)) == len(cells)
