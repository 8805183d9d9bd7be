"""Few rows of many units. One product of the rows gives their spectrum, and a narrow stand-in for every search."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import xxhash

from ..common.threads import map_in_order, thread_count
from .blocks import distinct_rows, spans
from .lazy_property import lazy_property

_MOST_ROWS, _STRIP_UNITS = 4_096, 2_048
_BYTES_FOR_THREADS = 2**27
_MOST_KEPT_BYTES = 2**28


class _Product:
    """Computed by the first thread that asks for it."""

    def __init__(self, compute: Callable[[], np.ndarray], nbytes: int) -> None:
        self._compute, self.nbytes = compute, nbytes

    @lazy_property
    def value(self) -> np.ndarray:
        value = self._compute()
        value.flags.writeable = False
        del self._compute  # which holds the wide rows
        return value


_lock = threading.Lock()
_kept: dict[tuple[str, bytes], _Product] = {}  # the oldest first
_keepers = 0


def is_wide(shape: tuple[int, ...]) -> bool:
    """Whether `narrowed` saves more than it costs."""
    return shape[0] <= _MOST_ROWS and shape[1] >= max(4 * shape[0], _STRIP_UNITS)


def row_products(rows: np.ndarray) -> np.ndarray:
    """The inner products of the centred rows, in float64. Read-only."""

    def of_strip(units: slice) -> np.ndarray:
        strip = rows[:, units].astype(np.float64)
        strip -= strip[0].copy()  # so that a constant unit leaves exactly nothing
        strip -= np.full(len(strip), 1 / len(strip)) @ strip
        return strip @ strip.T

    def compute() -> np.ndarray:
        threads = min(thread_count(), max(1, _BYTES_FOR_THREADS // (8 * len(rows) ** 2)))
        total = np.zeros((len(rows), len(rows)))
        for part in map_in_order(of_strip, spans(rows.shape[1], _STRIP_UNITS), threads):
            total += part
        return total

    return _once("products", rows, compute)


def narrowed(rows: np.ndarray) -> np.ndarray:
    """The centred rows, turned so that they need no more columns than there are rows. In float64, and read-only.

    Squared distances are kept to about 1e-10 of the rows' squared lengths, and equal rows stay equal.
    """

    def compute() -> np.ndarray:
        first, of_row = distinct_rows(rows)
        return rows_with_products(row_products(rows)[np.ix_(first, first)])[of_row]

    return _once("narrowed", rows, compute)


def rows_with_products(products: np.ndarray) -> np.ndarray:
    """A square matrix whose rows have these inner products, each as precisely as its own size allows."""
    lengths = np.sqrt(products.diagonal())
    scale = np.where(lengths > 1e-140, lengths, np.inf)
    cosines = products / scale / scale[:, None]
    # Rounding can leave the matrix a little short of positive definite.
    np.fill_diagonal(cosines, 1 + 256 * len(cosines) * np.finfo(float).eps)
    return np.linalg.cholesky(cosines) * lengths[:, None]


@contextmanager
def keeping_products() -> Iterator[None]:
    """Inside it, on every thread, equal rows are multiplied once. The last caller to leave frees the memory."""
    global _keepers
    with _lock:
        _keepers += 1
    try:
        yield
    finally:
        with _lock:
            _keepers -= 1
            if not _keepers:
                _kept.clear()


def is_keeping_products() -> bool:
    return _keepers > 0


def _once(what: str, rows: np.ndarray, compute: Callable[[], np.ndarray]) -> np.ndarray:
    product = _Product(compute, 8 * len(rows) ** 2)
    if _keepers:
        key = f"{what} {rows.shape} {rows.dtype}", xxhash.xxh3_128_digest(np.ascontiguousarray(rows).data)
        with _lock:
            product = _kept.setdefault(key, product) if _keepers else product
            while sum(each.nbytes for each in _kept.values()) > _MOST_KEPT_BYTES:
                del _kept[next(iter(_kept))]
    return product.value
