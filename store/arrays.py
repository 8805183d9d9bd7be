"""A stored array that reads only the chunks that a slice touches."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..common.threads import map_in_order
from .backends.container import Container
from .format.chunks import content_digest
from .format.schema import Array

_LARGE_READ_BYTES = 2**26


class LazyArray:
    """A stored array that is sliced like a NumPy array, and reads only the chunks that a slice touches.

    Made by `Run.activations` and `Run.row_scores`. Every read is checked, and damage raises DamagedRunError.

    Example:
        >>> values = run.activations(12)
        >>> values.shape, values[:100, :8].shape
        ((300, 32), (100, 8))
        >>> sum(len(block) for block in values.blocks()), values.chunk(0).shape
        (300, (300, 32))
    """

    def __init__(self, container: Container, array: Array, place: str) -> None:
        self._container, self._array, self._place = container, array, place
        self.shape = array.shape
        self.ndim = len(array.shape)
        self.dtype = np.dtype(array.dtype)
        self.nbytes = array.shape[0] * array.row_bytes
        self.chunk_rows = array.chunk_rows
        self.chunk_count = len(array.checksums)

    @property
    def digest(self) -> str:
        """Equal digests mean equal values, in any run and format."""
        return content_digest(self._array)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<LazyArray {self.shape} {self.dtype}: {self._place}>"

    def chunk(self, index: int) -> np.ndarray:
        """The rows from `index * chunk_rows` on, read-only. Safe to call from several threads."""
        return self._container.read_chunk(self._array, index, self._place)

    def blocks(self, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Every row, a chunk of up to 4 MiB at a time. `rows` gives only these row numbers, which must rise."""
        if rows is None:
            return map(self.chunk, range(self.chunk_count))
        return map(self._read_rows, np.split(rows, np.flatnonzero(np.diff(rows // self.chunk_rows)) + 1))

    def __iter__(self) -> Iterator[Any]:
        return (row for block in self.blocks() for row in block)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any) -> Any:
        first, *rest = (key or (slice(None),)) if isinstance(key, tuple) else (key,)
        if first is Ellipsis:
            first, rest = slice(None), [Ellipsis, *rest]
            if len(rest) > self.ndim:
                return self[tuple(rest[1:])]
        if isinstance(first, slice):
            return self._read_slice(range(len(self))[first], tuple(rest))
        rows = np.asarray(first)
        if rows.dtype == bool and rows.shape == self.shape[:1]:
            rows = np.flatnonzero(rows)
        if rows.size and (rows.dtype.kind not in "iu" or rows.min() < -len(self) or rows.max() >= len(self)):
            raise IndexError(f"Rows must be whole numbers below {len(self)}, a slice, or a mask of that length.")
        wanted, order = np.unique(rows.astype(np.int64) % len(self), return_inverse=True)
        return self._read_rows(wanted)[(order.reshape(rows.shape), *rest)]

    def _read_slice(self, rows: range, columns: tuple[Any, ...]) -> np.ndarray:
        if rows.step < 0:
            return self._read_slice(rows[::-1], columns)[::-1]
        if len(rows) * self._array.row_bytes > _LARGE_READ_BYTES:
            self.chunk(rows[-1] // self.chunk_rows)  # a run that only declares this size fails here, not in malloc
        return self._read_rows(np.arange(rows.start, rows.stop, rows.step), columns)

    def _read_rows(self, rows: np.ndarray, columns: tuple[Any, ...] = ()) -> np.ndarray:
        """The given `columns` of `rows`, which must be in rising order."""
        pick = (slice(None), *columns)
        result = np.empty((len(rows), *np.empty((0, *self.shape[1:]))[pick].shape[1:]), self.dtype)
        indices, starts = np.unique(rows // self.chunk_rows, return_index=True)
        spans = list(zip(indices.tolist(), starts, [*starts[1:], len(rows)], strict=False))

        def fill(span: tuple[int, int, int]) -> None:
            index, start, stop = span
            chunk = self.chunk(index)
            if stop - start < len(chunk):
                chunk = chunk[rows[start:stop] - index * self.chunk_rows]
            result[start:stop] = chunk[pick]

        list(map_in_order(fill, spans))
        return result


def sample_rows(rows: int, count: int | None, seed: int = 0) -> np.ndarray:
    """The rows that an analysis reads when it is given `max_rows`, in order. A smaller choice is part of a larger one.

    Args:
        rows: How many there are.
        count: How many to choose. None gives all.
        seed: Another seed gives another choice.

    Example:
        >>> set(sample_rows(1000, 10)) < set(sample_rows(1000, 100))
        True
    """
    if count is None or count >= rows:
        return np.arange(rows)
    return np.sort(np.random.default_rng(seed).permutation(rows)[:count])


def group_rows(sample_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's first row, and each row's sample. Samples are numbered in order of appearance.

    Args:
        sample_ids: The id of each row's sample, as `Run.sample_ids` gives them.

    Example:
        >>> group_rows(np.array(["b", "b", "a", "b"]))
        (array([0, 2]), array([0, 0, 1, 0]))
    """
    _, first, number = np.unique(sample_ids, return_index=True, return_inverse=True)
    return np.sort(first), np.argsort(np.argsort(first))[number]
