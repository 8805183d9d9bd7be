"""Writes one array that arrives in blocks of any size."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..common.arrays import as_numpy
from ..common.errors import InputError
from .backends.zarr_folder import ZarrFolder
from .format import chunks
from .format.schema import MAX_COLUMNS, Array, Dimension


def as_floats(values: Any, what: str, dtype: np.dtype | None = None) -> np.ndarray:
    """Contiguous floats: of `dtype` or, by default, of the narrowest stored type that loses nothing."""
    array = as_numpy(values)
    if array.dtype.kind in "OSUTcmM" or array.dtype.names:
        raise InputError(f"{what} must be real numbers, not {array.dtype}.")
    if dtype is None:
        # bfloat16 and the 8-bit floats come from another library, with the kind "V".
        exact = array.dtype.name if array.dtype.name in ("float16", "float32") else "float64"
        dtype = np.dtype("float32" if array.dtype.kind != "f" and array.dtype.itemsize <= 2 else exact)
    with np.errstate(over="ignore"):
        stored = np.ascontiguousarray(array, dtype)
    if stored.dtype != array.dtype and (overflowed := np.isinf(stored)).any():
        too_large = array[overflowed & np.isfinite(array)]
        if too_large.size:
            raise InputError(f"{what} hold {too_large[0]:g}, which {dtype} cannot: store a wider dtype.")
    return stored


def blocks_of(source: Any) -> Iterator[Any]:
    """An array of any library, or an iterable of such arrays, as blocks of rows that fit in memory."""
    if isinstance(source, list | tuple) and (not source or np.ndim(source[0]) < 2):
        source = as_numpy(source)
    if not hasattr(source, "shape"):
        if not isinstance(source, Iterable) or isinstance(source, str):
            raise InputError(f"Activations must be an array or an iterable of arrays, not {type(source).__name__}.")
        for part in source:
            yield from blocks_of(part)
    elif len(source.shape) != 2 or not all(source.shape):
        yield source  # for the writer to refuse, or to pass over
    else:
        rows = max(1, chunks.CHUNK_BYTES // source.shape[1])
        yield from (source[start : start + rows] for start in range(0, source.shape[0], rows))


class ArrayWriter:
    """Holds one chunk in memory. `rows`, if known, only helps to choose the chunk size."""

    def __init__(self, folder: ZarrFolder, path: str, dims: tuple[Any, ...], rows: int | None = None) -> None:
        self._folder, self._dims, self._expected_rows = folder, dims, rows
        self._buffer: np.ndarray | None = None
        self._filled = 0
        self._checksums: list[str] = []
        self.path = path
        self.rows = 0

    def append(self, block: np.ndarray) -> None:
        if self._buffer is None:
            chunk_rows = chunks.choose_chunk_rows(block.itemsize * int(np.prod(block.shape[1:])), self._expected_rows)
            self._buffer = np.empty((chunk_rows, *block.shape[1:]), block.dtype)
        self.rows += len(block)
        while len(block):
            part, block = np.split(block, [len(self._buffer) - self._filled])
            self._buffer[self._filled : self._filled + len(part)] = part
            self._filled += len(part)
            if self._filled == len(self._buffer):
                self._flush(self._buffer)

    def _flush(self, buffer: np.ndarray) -> None:
        chunk = buffer[: self._filled]
        self._folder.write_chunk(self.path, len(self._checksums), chunk, len(buffer))
        self._checksums.append(chunks.checksum(chunk))
        self._filled = 0

    def finish(self) -> Array:
        assert self._buffer is not None
        buffer = self._buffer if self._checksums else self._buffer[: self._filled]
        if self._filled:
            self._flush(buffer)
        dtype: Any = buffer.dtype.name
        return Array(self.path, dtype, (self.rows, *buffer.shape[1:]), self._dims, len(buffer), tuple(self._checksums))


class ActivationWriter(ArrayWriter):
    """Takes the rows of one probe and layer, in order, and checks them."""

    def __init__(
        self,
        folder: ZarrFolder,
        path: str,
        what: str,
        rows: int | None,
        dtype: np.dtype | None,
        columns: Dimension = "unit",
    ) -> None:
        super().__init__(folder, path, ("row", columns), rows)
        self.what, self._dtype = what, dtype
        self.units: int | None = None
        self.finite = True

    @property
    def shape(self) -> tuple[int, int]:
        if not self.rows or not self.units:
            raise InputError(f"{self.what} have no rows.")
        return self.rows, self.units

    def append(self, block: Any) -> None:
        shape = tuple(block.shape) if hasattr(block, "shape") else np.shape(block)
        if len(shape) != 2 or not 0 < shape[1] <= MAX_COLUMNS:
            raise InputError(
                f"{self.what} have shape {shape}: they must be rows by 1 to {MAX_COLUMNS:,} units, "
                "so pool or flatten any other axes."
            )
        if self.units not in (None, shape[1]):
            raise InputError(f"{self.what} have {shape[1]} units in one block and {self.units} in an earlier one.")
        values = as_floats(block, self.what, self._dtype)
        self.units, self._dtype = shape[1], values.dtype
        self.finite = self.finite and bool(np.isfinite(values).all())
        super().append(values)
