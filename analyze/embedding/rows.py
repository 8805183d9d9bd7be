"""A matrix that is read a block at a time, from memory or from disk."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import xxhash

from ...common.arrays import as_numpy
from ...common.errors import InputError
from ...common.threads import map_in_order
from ...store import LazyArray
from ..blocks import take, unit_rows
from ..lazy_property import lazy_property
from ..wide_rows import is_wide, narrowed
from .geometry.points import Points

Result = TypeVar("Result")
_BLOCK_VALUES = 1 << 20
_KEPT_VALUES = 1 << 24  # a stored matrix up to this size is read once, however many passes a method makes
_LARGEST_VALUE = 1e30


class UnusableRowsError(InputError):
    """These values have no picture: they are all alike, or have diverged. A trajectory leaves such a step out."""


class Rows:
    """The rows of one or more arrays, one after another, each row flattened.

    `chosen` gives each array's rows, in rising order. `name` is for messages. `unit_length` scales every row to 1.
    """

    def __init__(
        self, *arrays: Any, chosen: Sequence[np.ndarray] = (), name: str = "The array", unit_length: bool = False
    ) -> None:
        self.name, self._unit_length, width = name, unit_length, math.prod(arrays[0].shape[1:])
        self._arrays = list(zip(arrays, chosen or [np.arange(each.shape[0]) for each in arrays], strict=True))
        self._spans: list[slice] = []
        self._sources: dict[int, tuple[Any, int, np.ndarray]] = {}  # by a span's start: array, block size and rows
        height = 0
        for values, rows in self._arrays:
            size = values.chunk_rows if isinstance(values, LazyArray) else max(1, _BLOCK_VALUES // width)
            for part in np.split(rows, np.flatnonzero(np.diff(rows // size)) + 1):
                self._sources[height] = values, size, part
                self._spans.append(slice(height, height := height + len(part)))
        self.shape = height, width
        self._stored = all(isinstance(each, LazyArray) for each in arrays)
        self._kept: dict[int, np.ndarray] | None = {} if self._stored and height * width <= _KEPT_VALUES else None

    def __len__(self) -> int:
        return self.shape[0]

    def _block(self, span: slice) -> np.ndarray:
        if self._kept and span.start in self._kept:
            return self._kept[span.start]
        values, size, rows = self._sources[span.start]
        index = int(rows[0]) // size
        block = values.chunk(index) if self._stored else as_numpy(values[index * size : (index + 1) * size])
        block = take(block, rows - index * size).reshape(len(rows), -1)
        block = np.ascontiguousarray(block, np.float64 if block.itemsize > 4 else np.float32)
        peak = float(np.maximum(block.max(), -block.min()))
        if not peak < _LARGEST_VALUE:
            found = f"values beyond {_LARGEST_VALUE:g}" if math.isfinite(peak) else "NaN or infinity"
            raise UnusableRowsError(f"{self.name} holds {found}, so it cannot be embedded.")
        if self._unit_length:
            block = np.ascontiguousarray(unit_rows(block)[:, :-1])
        elif peak and not 1e-10 < peak < 1e10:
            block = block.astype(np.float64)  # its squares would leave single precision's range
        if self._kept is not None:
            self._kept[span.start] = block
        return block

    def map(self, function: Callable[[slice, np.ndarray], Result]) -> Iterator[Result]:
        """`function(span, block)` of each block, in order, on threads. It must not change the block."""
        return map_in_order(lambda span: function(span, self._block(span)), self._spans)

    def take(self, rows: np.ndarray) -> np.ndarray:
        """These rows, which must be in rising order."""
        return np.concatenate(
            list(self.map(lambda span, block: block[rows[(rows >= span.start) & (rows < span.stop)] - span.start]))
        )

    @lazy_property
    def origin(self) -> np.ndarray:
        """A point inside the data. Sums of squares taken about it do not cancel."""
        head = np.concatenate([self._block(span)[:31] for span in self._spans if span.start < 31])[:31]
        return np.sort(head, axis=0)[len(head) // 2]

    @lazy_property
    def digest(self) -> str:
        hasher = xxhash.xxh3_128(repr(self.shape).encode())
        if self._stored:
            for values, rows in self._arrays:
                hasher.update(f"{values.digest} {len(rows)} {self._unit_length}".encode() + rows.tobytes())
        else:
            for digest in self.map(lambda _, block: xxhash.xxh3_128_digest(block.data)):
                hasher.update(digest)
        return hasher.hexdigest()

    def require_variation(self) -> None:
        if not any(np.abs(self._block(span) - self.origin).max() > 1 / _LARGEST_VALUE for span in self._spans):
            raise UnusableRowsError(
                f"{self.name} has the same values in every row, as a dead layer does, so there is nothing to embed."
            )

    @lazy_property
    def narrowed(self) -> np.ndarray | None:
        """If the rows are few and wide, narrow ones with the same distances, which are far quicker to search."""
        return narrowed(self.take(np.arange(len(self)))) if is_wide(self.shape) else None

    @lazy_property
    def points(self) -> Points:
        data, origin = np.empty(self.shape, np.float32), self.origin
        for _ in self.map(lambda span, block: np.subtract(block, origin, out=data[span], casting="same_kind")):
            pass
        return Points(data, self.digest, self.narrowed)
