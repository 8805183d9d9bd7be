"""An array in someone's file, known by its shape until it is read."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from ...common.errors import InputError, PenultError
from ..format.chunks import CHUNK_BYTES

MAX_ARRAYS = 1_000_000
# Labels, heads and another library's chunks are held whole.
MAX_HELD_BYTES = 2**31
_FILES_KEPT_OPEN = 3  # activations, weight and bias


@dataclass(frozen=True, eq=False)
class Dumped:
    path: Path
    key: str  # within the file; empty if the file is one array
    shape: tuple[int, ...]
    dtype: np.dtype
    # Gives something that NumPy's indexing reads, at least `[...]`, `[i]`, `[start:stop]` and `[i, start:stop]`.
    open: Callable[[], AbstractContextManager[Any]]
    chunk_shape: tuple[int, ...] | None = None
    cells: np.ndarray | None = None  # of a table's column, as they are written

    def __str__(self) -> str:
        return f"{self.path}:{self.key}" if self.key else str(self.path)

    def values(self) -> np.ndarray:
        with ArrayReader() as reader:
            return reader.whole(self)


def in_memory(path: Path, key: str, values: Any) -> Dumped:
    """An array that is already at hand, or that reads itself."""
    return Dumped(path, key, tuple(values.shape), np.dtype(values.dtype), lambda: nullcontext(values))


def refusal(message: str) -> Callable[[], NoReturn]:
    """Opens an array that cannot be used. Until then it is no error, since nobody may ask for it."""

    def refuse() -> NoReturn:
        raise InputError(message)

    return refuse


@contextmanager
def reading(what: object) -> Iterator[None]:
    """Each library has errors of its own for a damaged file, and none of them names it."""
    try:
        yield
    except PenultError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise InputError(f"Cannot read {what} ({cause:.200}): save or copy it again, or leave it out.") from error


def check_held(what: object, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if np.prod(shape, dtype=float) * dtype.itemsize > MAX_HELD_BYTES:
        raise InputError(f"{what} of shape {shape} must be read at once, and is beyond the limit of 2 GiB for that.")


class RecentFiles(AbstractContextManager["RecentFiles"]):
    """Keeps the last few files open. Reading a file's directory again for each array would take quadratic time,
    and keeping every file would take memory and handles without end."""

    def __init__(self) -> None:
        self._open: dict[Path, tuple[Any, ExitStack]] = {}

    def get(self, path: Path, opener: Callable[[Path], AbstractContextManager[Any]]) -> Any:
        if path not in self._open:
            if len(self._open) == _FILES_KEPT_OPEN:
                self._open.pop(next(iter(self._open)))[1].close()
            stack = ExitStack()
            self._open[path] = stack.enter_context(opener(path)), stack
        self._open[path] = self._open.pop(path)  # now the most recent
        return self._open[path][0]

    def __exit__(self, *exception: object) -> None:
        while self._open:
            self._open.popitem()[1][1].close()


class ArrayReader(ExitStack):
    """Keeps the last array open, since a compressed one can only be read from its start."""

    def __init__(self) -> None:
        super().__init__()
        self._array: Dumped | None = None
        self._opened: Any = None

    def _read(self, array: Dumped, key: Any) -> np.ndarray:
        with reading(array):
            if array is not self._array:
                self.close()
                self._array, self._opened = array, self.enter_context(array.open())
            return np.asarray(self._opened[key])

    def whole(self, array: Dumped, index: int | None = None) -> np.ndarray:
        check_held(array, array.shape[index is not None :], array.dtype)
        return self._read(array, ... if index is None else index)

    def blocks(self, array: Dumped, index: int | None) -> Iterator[np.ndarray]:
        """The rows of a 2-D array, or of one step of a 3-D one."""
        axis = int(index is not None)
        rows, units = array.shape[axis : axis + 2]
        row_bytes = units * array.dtype.itemsize
        count = max(1, CHUNK_BYTES // row_bytes)
        # Whole chunks, so that none is decompressed twice, unless a chunk is a column of a tall array.
        if array.chunk_shape and (chunk_rows := array.chunk_shape[axis]) * row_bytes <= 32 * CHUNK_BYTES:
            count = max(1, count // chunk_rows) * chunk_rows
        for start in range(0, rows, count):
            part = slice(start, min(start + count, rows))
            yield self._read(array, part if index is None else (index, part)).reshape(-1, units)
