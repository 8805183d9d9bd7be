"""What a run keeps about its samples beside their rows: previews, metadata and the names of tokens."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from ...common.errors import InputError
from ...store import RunWriter
from ..model.inputs import Feeder
from .datasets import Chunk
from .held import HeldProbe
from .images import ImageLayout, find_layout

_SAMPLES_AT_A_TIME = 256
_LONGEST_TEXT = 2000
_MOST_VALUES = 32
_TEXT_KEYS = ("text", "sentence")


def for_each_probe(option: str, given: Any, probes: Collection[str]) -> dict[str, Any]:
    """`previews` or `metadata` by probe: True stands for all probes, and a lone probe's values need no name."""
    if given is None or isinstance(given, bool):
        return dict.fromkeys(probes, True) if given else {}
    is_by_probe = isinstance(given, Mapping) and (
        option == "previews" or all(part is True or hasattr(part, "items") for part in given.values())
    )
    if is_by_probe and given.keys() <= set(probes):
        return dict(given)
    if len(probes) > 1 or (option == "previews" and is_by_probe):
        raise InputError(f"{option} must be True, or a dict by probe: the probes are {', '.join(map(repr, probes))}.")
    return dict.fromkeys(probes, given)


class Annotator:
    """`previews` and `metadata` are None for none, True for what the data holds, or have a value for each sample."""

    def __init__(self, probe: HeldProbe, previews: Any, metadata: Any, tokenizer: Any) -> None:
        self._probe, self._tokenizer = probe, tokenizer
        if metadata is not None and metadata is not True and not hasattr(metadata, "items"):
            raise InputError("metadata must be True, a DataFrame or a dict of columns, as in {'source': sources}.")
        self._previews: Any = previews
        self._metadata: Any = metadata
        origin = probe.origin
        if previews is True and origin.previews is not None:
            self._previews = _previews_of(origin.previews[row] for row in origin.rows.tolist())
        elif previews is not None and previews is not True:
            self._previews = _previews_of(self._chosen(previews, "previews"))
        if metadata is True and origin.metadata is not None:
            self._metadata = {name: list(_at(column, origin.rows)) for name, column in origin.metadata.items()}
        elif metadata is not None and metadata is not True:
            self._metadata = {name: list(self._chosen(part, f"metadata {name!r}")) for name, part in metadata.items()}

    def _chosen(self, values: Any, what: str) -> Iterator[Any]:
        origin = self._probe.origin
        count = len(values) if hasattr(values, "__len__") and not isinstance(values, str | bytes) else 0
        if count < self._probe.samples or origin.given_count not in (None, count):
            raise InputError(
                f"The data of probe {self._probe.name!r} has {origin.given_count or self._probe.samples:,} samples, "
                f"so its {what} must be a list of as many values, in the same order, and not {count:,}."
            )
        return _at(values, origin.given_rows)

    def check(self, feeder: Feeder) -> None:
        """Refuse now what could not be previewed later."""
        if self._previews is True:
            self._previewer(feeder)

    def write(self, writer: RunWriter, feeder: Feeder, row_ids: np.ndarray) -> None:
        """Store what the run lacks. `row_ids` are the sample ids of the rows that it scores."""
        name, run = self._probe.name, writer.run
        previews = None if run.has_previews(name) else self._previews
        if previews is True:
            chunks = map(self._previewer(feeder), self._probe.batches(_SAMPLES_AT_A_TIME))
            previews = _previews_of(itertools.chain.from_iterable(chunks))
        columns = self._own_columns(feeder) if self._metadata is True else self._metadata or {}
        columns = {key: values for key, values in columns.items() if key not in run.metadata_columns(name)}
        if previews or columns:
            # The run's ids are not ours where it has cut the folder off file names.
            stored_ids, rows = np.unique(run.scored_rows(name).sample_ids, return_index=True)
            by_id = {id_: number for number, id_ in enumerate(self._probe.sample_ids.tolist())}
            numbers = np.array([by_id[id_] for id_ in row_ids[rows].tolist()])
            writer.annotate(
                name,
                stored_ids,
                previews=previews and list(_at(previews, numbers)),
                metadata={key: list(_at(values, numbers)) for key, values in columns.items()},
            )

    def _own_columns(self, feeder: Feeder) -> dict[str, list[Any]]:
        """The samples' single values that are neither inputs nor labels."""
        chunks = list(self._probe.chunks())
        if not all(isinstance(chunk.batch, Mapping) for chunk in chunks):
            return {}
        keys = [key for key in chunks[0].batch if key not in _TEXT_KEYS and (key,) != feeder.label_path]
        return {
            str(key): [value for chunk in chunks for value in chunk.batch[key].tolist()]
            for key in keys
            if not feeder.feeds((key,))
            and all(getattr(chunk.batch.get(key), "shape", None) == (chunk.samples,) for chunk in chunks)
        }

    def _previewer(self, feeder: Feeder) -> Callable[[Chunk], Any]:
        first = next(self._probe.batches(_SAMPLES_AT_A_TIME))
        main = feeder.main_input(first.batch) if first.divisible else None
        text_key = next((key for key in _TEXT_KEYS if isinstance(first.batch, Mapping) and key in first.batch), None)
        if text_key and isinstance(first.batch[text_key], np.ndarray):
            return lambda chunk: chunk.batch[text_key]
        if main is not None and (layout := find_layout(main, None)):
            return partial(_pictures, feeder, layout, layout.as_nchw(main).float())
        if main is not None and main.ndim == 2 and main.is_floating_point():
            return lambda chunk: map(_as_values, feeder.main_input(chunk.batch).tolist())
        if main is not None and main.ndim == 2 and self._tokenizer:
            return lambda chunk: self._tokenizer.batch_decode(_real_tokens(feeder, chunk), skip_special_tokens=True)
        raise InputError(
            f"The samples of probe {self._probe.name!r} are neither images, rows of numbers nor texts: for tokens "
            "give tokenizer=, or else give previews= a text or an image for each sample."
        )


def token_names(tokenizer: Any, count: int) -> list[str]:
    """The text that each token adds, with its space, so that the names of a text's tokens join into that text."""
    anchor = tokenizer.encode("a", add_special_tokens=False)
    start = len(tokenizer.decode(anchor, clean_up_tokenization_spaces=False))
    numbers = range(min(count, len(tokenizer)))
    texts = tokenizer.batch_decode([[*anchor, number] for number in numbers], clean_up_tokenization_spaces=False)
    # A token that holds part of a character has no text of its own.
    names = ["" if "\N{REPLACEMENT CHARACTER}" in text else text[start:] for text in texts]
    return [name or f"<{number}>" for number, name in enumerate(names + [""] * (count - len(names)))]


def _pictures(feeder: Feeder, layout: ImageLayout, examples: torch.Tensor, chunk: Chunk) -> Iterator[Any]:
    """Each channel is stretched over the range that the examples have, which undoes their normalisation."""
    from PIL import Image

    inputs = feeder.main_input(chunk.batch)
    layout = (find_layout(inputs, None) or layout) if inputs.ndim == 4 else layout  # images may differ in size
    low, high = (extreme(examples.nan_to_num(), (0, 2, 3), True) for extreme in (torch.amin, torch.amax))
    levels = (255 * (layout.as_nchw(inputs).float() - low) / (high - low)).nan_to_num().clamp(0, 255).round().byte()
    pixels = levels[:, :3].permute(0, 2, 3, 1) if layout.channels >= 3 else levels[:, 0]
    return map(Image.fromarray, pixels.contiguous().numpy())


def _real_tokens(feeder: Feeder, chunk: Chunk) -> list[list[int]]:
    ids, real = feeder.main_input(chunk.batch), feeder.padding.real_inputs(chunk.batch)
    if real is None:
        return ids.tolist()
    return [row[marks].tolist() for row, marks in zip(ids, real[:, -ids.shape[1] :], strict=True)]


def _as_values(row: list[float]) -> str:
    return ", ".join(f"{value:.4g}" for value in row[:_MOST_VALUES]) + ", ..." * (len(row) > _MOST_VALUES)


def _at(values: Any, rows: np.ndarray) -> Iterator[Any]:
    values = values.to_numpy() if hasattr(values, "iloc") else values  # by place, whatever a pandas index says
    chosen = (values[row] for row in rows.tolist())
    return (value.item() if torch.is_tensor(value) else value for value in chosen)


def _previews_of(values: Iterator[Any]) -> list[str | bytes | None]:
    from PIL.Image import Image

    from ...common.thumbnails import thumbnail

    def preview(value: Any) -> str | bytes | None:
        if isinstance(value, Image):
            return thumbnail(value)
        if not isinstance(value, str | None):
            raise InputError(f"A preview must be a text, a PIL image or None, not {type(value).__name__}.")
        return value and value[:_LONGEST_TEXT]

    return list(map(preview, values))
