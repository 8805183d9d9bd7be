"""Debiased linear CKA (Kornblith et al., 2019), from the unbiased estimate of HSIC (Song et al., 2012)."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations_with_replacement, product

import numpy as np

from ...common.threads import map_in_order, one_blas_thread
from ..blocks import centred, spans
from ..measure.absent import Absent

FEWEST_ROWS = 4
UNDEFINED = "the rows are too few or too evenly spread to show any structure"
_DOUBLE_UP_TO_VALUES = 2**17
_TILE_VALUES = 2**23


def representation(rows: np.ndarray) -> np.ndarray:
    """Rows as `cka_of` takes them. With few rows the debiasing cancels much, so those keep double precision."""
    if len(rows) < FEWEST_ROWS:
        raise Absent(f"there are fewer than {FEWEST_ROWS} rows")
    values = centred(rows, np.float64 if rows.size <= _DOUBLE_UP_TO_VALUES or len(rows) < 512 else np.float32)
    if not values.any():
        raise Absent("every unit is constant")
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
    by_units = count * sum(every[i].shape[1] * every[j].shape[1] / (1 + (i == j)) for i, j in pairs)
    by_rows = count**2 / 2 * (sum(rows.shape[1] for rows in every) + len(every) ** 2)
    products = _through_units(every, pairs, threads) if by_units <= by_rows else _through_rows(every, threads)
    norms = np.array([np.einsum("ij,ij->i", rows, rows, dtype=np.float64) for rows in every])
    totals = norms.sum(axis=1)
    hsic = products - count / (count - 2) * (norms @ norms.T) + np.outer(totals, totals) / ((count - 1) * (count - 2))
    # Rows that are all equally far apart, or all equal but one, leave nothing but rounding error.
    precision = np.array([np.finfo(rows.dtype).eps for rows in every])
    own = np.where(hsic.diagonal() > precision**0.75 * products.diagonal(), hsic.diagonal(), np.nan)
    return np.clip(hsic / np.sqrt(np.outer(own, own)), -1, 1)[np.ix_(first, second)]


def _through_units(every: list[np.ndarray], pairs: list[tuple[int, int]], threads: int | None) -> np.ndarray:
    """The squared norm of each pair's units-by-units product."""

    def squared_norm(pair: tuple[int, int]) -> float:
        cross = every[pair[0]].T @ every[pair[1]]
        return np.einsum("ij,ij->", cross, cross, dtype=np.float64)

    products = np.zeros((len(every), len(every)))
    for (i, j), value in zip(pairs, map_in_order(squared_norm, pairs, threads), strict=True):
        products[i, j] = products[j, i] = value
    return products


def _through_rows(every: list[np.ndarray], threads: int | None) -> np.ndarray:
    """The same, as inner products of the rows-by-rows matrices, which are formed a tile at a time."""
    size = min(512, max(16, int((_TILE_VALUES / len(every)) ** 0.5)))

    def of_tile(tile: tuple[slice, ...]) -> np.ndarray:
        down, across = tile
        values = np.array([(rows[down] @ rows[across].T).ravel() for rows in every], np.float64)
        return (values @ values.T) * (1 if down == across else 2)

    tiles = combinations_with_replacement(spans(len(every[0]), size), 2)
    return sum(map_in_order(of_tile, tiles, threads), np.zeros((len(every), len(every))))
