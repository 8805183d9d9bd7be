"""Debiased linear CKA (Kornblith et al., 2019), from the unbiased estimate of HSIC (Song et al., 2012)."""

from collections.abc import Sequence
from itertools import combinations_with_replacement, product

import numpy as np

from ...common.threads import map_in_order, on_threads, one_blas_thread
from ..blocks import centred, spans, take
from ..measure.absent import Absent
from ..wide_rows import is_wide, narrowed, rows_with_products

FEWEST_ROWS = 4
UNDEFINED = "the rows are too few or too evenly spread to show any structure"
_DOUBLE_UP_TO_VALUES = 2**17
_TILE_VALUES = 2**23
# A row with this many times the median's squared norm is an outlier. The largest ones are summed apart.
_OUTLIER, _MOST_OUTLIERS = 100, 256


def representation(rows: np.ndarray, narrow: bool = False) -> np.ndarray:
    """Rows as `cka_of` takes them. With few rows the debiasing cancels much, so those keep double precision.

    To `narrow` few, wide rows costs as much as two comparisons, and makes every further one nearly free.
    """
    narrow = narrow and is_wide(rows.shape)
    if len(rows) < FEWEST_ROWS:
        raise Absent(f"there are fewer than {FEWEST_ROWS} rows")
    precision = np.float64 if rows.size <= _DOUBLE_UP_TO_VALUES or len(rows) < 512 else np.float32
    values = centred(narrowed(rows) if narrow else rows, precision)
    norms = np.vecdot(values, values)
    if not norms.any():
        raise Absent("every unit is constant")
    if norms.max() > _OUTLIER * np.median(norms):  # the mean has carried the outlier into every other row
        values = np.subtract(rows, np.median(rows, axis=0), dtype=np.float64)
        values /= np.abs(values).max()
        if narrow:
            values = rows_with_products(values @ values.T)
    return values


@one_blas_thread()
def cka_of(
    left: Sequence[np.ndarray], right: Sequence[np.ndarray] | None = None, threads: int | None = 1
) -> np.ndarray:
    """CKA of each of `left` with each of `right`, by default `left` again. NaN where it is undefined."""
    every = [*left, *(right or ())]
    first = range(len(left))
    second = first if right is None else range(len(left), len(every))
    pairs = sorted({(min(pair), max(pair)) for pair in product(first, second)} | {(i, i) for i in range(len(every))})
    count = len(every[0])
    norms = np.array([np.einsum("ij,ij->i", rows, rows, dtype=np.float64) for rows in every])

    # The estimate leaves out each row's product with itself. An outlier's would swamp the sum before it came off.
    excess = (norms / np.median(norms, axis=1, keepdims=True).clip(min=1e-300)).max(axis=0)
    usual = excess <= max(_OUTLIER, np.sort(excess)[-min(count // 2, _MOST_OUTLIERS) - 1])
    whole = _gram_products([take(rows, np.flatnonzero(usual)) for rows in every], pairs, threads)
    products = whole - norms[:, usual] @ norms[:, usual].T
    sums = np.array([rows @ (np.ones(count, rows.dtype) @ rows) for rows in every]) - norms
    for row in np.flatnonzero(~usual):
        lines = np.array([rows @ rows[row] for rows in every], np.float64)
        lines[:, row] = 0
        products += (lines * (1 + usual)) @ lines.T
        sums[:, row] = lines.sum(axis=1)

    totals = sums.sum(axis=1)
    hsic = products - 2 / (count - 2) * (sums @ sums.T) + np.outer(totals, totals) / ((count - 1) * (count - 2))
    # Rows that are all equally far apart, or all equal but one, leave nothing but rounding error.
    rounding = np.array([np.finfo(rows.dtype).eps ** 0.75 for rows in every]) * np.maximum(whole, products).diagonal()
    own = np.sqrt(np.where(hsic.diagonal() > rounding, hsic.diagonal(), np.nan))
    return np.clip(hsic / np.outer(own, own), -1, 1)[np.ix_(first, second)]


def _gram_products(every: list[np.ndarray], pairs: list[tuple[int, int]], threads: int | None) -> np.ndarray:
    """For at least these pairs, the inner product of their rows-by-rows matrices, by the cheaper of two ways."""
    count, products = len(every[0]), np.zeros((len(every), len(every)))
    tile_rows = min(512, max(16, int((_TILE_VALUES / len(every)) ** 0.5)))

    def through_units(pair: tuple[int, int]) -> float:
        cross = every[pair[0]].T @ every[pair[1]]
        return np.einsum("ij,ij->", cross, cross, dtype=np.float64)

    def through_rows(tile: tuple[slice, ...]) -> np.ndarray:
        down, across = tile
        values = np.array([(rows[down] @ rows[across].T).ravel() for rows in every], np.float64)
        return (values @ values.T) * (1 if down == across else 2)

    by_units = count * sum(every[i].shape[1] * every[j].shape[1] / (1 + (i == j)) for i, j in pairs)
    if by_units > count**2 / 2 * (sum(rows.shape[1] for rows in every) + len(every) ** 2):
        tiles = list(combinations_with_replacement(spans(count, tile_rows), 2))
        return sum(map_in_order(through_rows, tiles, threads), products)
    for (i, j), value in zip(pairs, on_threads(through_units, pairs, threads), strict=True):
        products[i, j] = products[j, i] = value
    return products
