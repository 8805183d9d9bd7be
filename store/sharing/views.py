"""A run seen through other records than its own, without copying it."""

import copy
import math
import threading
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, replace

from ..arrays import LazyArray
from ..backends.container import Address
from ..format import chunks
from ..format.contents import Contents
from ..format.schema import AnyRecord, Array
from ..run import Run, open_run

Part = TypeVar("Part")
Reader = Callable[[np.ndarray], np.ndarray]  # from row numbers to those rows

# Shuffled rows come from every chunk of their source, so many chunks' worth are gathered in one pass over it.
_CHUNKS_A_PASS = 32


def with_arrays(part: Part, change: Callable[[Array], Array]) -> Part:
    """A record, or a part of one, with every array in it changed."""
    found: Any = part
    if isinstance(part, Array):
        found = change(part)
    elif isinstance(part, Struct):
        found = replace(part, **{name: with_arrays(value, change) for name, value in asdict(part).items()})
    elif isinstance(part, tuple) and part and isinstance(part[0], Struct):
        found = tuple(with_arrays(each, change) for each in part)
    elif isinstance(part, dict) and isinstance(next(iter(part.values()), None), Struct):
        found = {name: with_arrays(value, change) for name, value in part.items()}
    return found


class DerivedArray(LazyArray):
    """An array that is not stored as it is seen: `read` gives its rows by number."""

    def __init__(self, run: Run, array: Array, read: Reader, span: int) -> None:
        super().__init__(run.container, array, run.contents.places[array.path])
        self._read, self._span = read, span * self.chunk_rows
        self._lock = threading.Lock()
        self._held = -1, np.empty(0)

    def chunk(self, index: int) -> np.ndarray:
        number, start = divmod(index * self.chunk_rows, self._span)
        with self._lock:
            if self._held[0] != number:
                first = number * self._span
                self._held = number, self._read(np.arange(first, min(first + self._span, len(self))))
            return self._held[1][start : start + self.chunk_rows]

    def _read_rows(self, rows: np.ndarray, columns: tuple[Any, ...] = ()) -> np.ndarray:
        return self._read(rows)[(slice(None), *columns)]


class RunView(Run):
    """A snapshot of `source` that notes and errors call `name`. A subclass shows other records, by its `choices`."""

    def __init__(self, source: Run, name: str | None = None, choices: Any = None) -> None:
        vars(self).update(vars(source), container=copy.copy(source.container))
        self._source, self._name, self._choices = source, name, choices
        self.address = self.container.address = name or source.address
        self._readers: dict[str, tuple[Reader, int]] = {}
        self._derive()

    def _derive(self) -> None:
        """Where a subclass calls `_show_records`."""

    def _show_records(self, records: Iterable[AnyRecord]) -> None:
        self._show(Contents(records))
        self.digest = chunks.checksum(repr((self._source.digest, self._choices)).encode())

    def refresh(self) -> Self:
        RunView.__init__(self, self._source.refresh(), self._name, self._choices)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._source, self._name, self._choices)

    @property
    def name(self) -> str:
        return self._name or self._source.name

    def array(self, array: Array) -> LazyArray:
        if array.path in self._readers:
            return DerivedArray(self, array, *self._readers[array.path])
        return self._in_source(array)

    def _in_source(self, array: Array) -> LazyArray:
        values = self._source.array(array)
        # Stored chunks are read through this view's container, which reports damage under its name.
        return values if isinstance(values, DerivedArray) else super().array(array)

    def _derived(
        self, path: str, dtype: Any, shape: tuple[int, ...], dims: Any, read: Reader, depends_on: bytes, span: int = 1
    ) -> Array:
        """The entry of an array whose rows `read` gives when they are wanted, `span` chunks at a time."""
        self._readers[path] = read, span
        chunk_rows = chunks.choose_chunk_rows(np.dtype(dtype).itemsize * math.prod(shape[1:]), shape[0])
        # Not the checksums of chunks, but as unique: results are cached under them.
        stamps = (chunks.checksum(depends_on),) * -(-shape[0] // chunk_rows)
        return Array(path, dtype, shape, dims, chunk_rows, stamps)

    def _with_rows(self, array: Array, rows: np.ndarray) -> Array:
        """The entry of these rows of one of the source's arrays, in this order."""
        return self._derived(
            array.path,
            array.dtype,
            (len(rows), *array.shape[1:]),
            array.dims,
            lambda wanted: self._in_source(array)[rows[wanted]],
            chunks.content_digest(array).encode() + rows.tobytes(),
            span=_CHUNKS_A_PASS if (np.diff(rows) < 0).any() else 1,
        )

    def _with_values(self, array: Array, values: np.ndarray) -> Array:
        """The entry of `values`, which stand in for one of the source's arrays."""
        self._readers[array.path] = values.__getitem__, 1
        return chunks.describe(array.path, values, array.dims[: values.ndim])


def named_view(run: Run | Address, name: str) -> Run:
    """Internal: the whole run, with `name` in place of its address in every note and error."""
    return RunView(open_run(run), name)
