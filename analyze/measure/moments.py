"""Means and spreads in float64 that merge exactly, so that blocks, threads and machines can each take a share."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..blocks import spans

_STRIP_VALUES, _ROWS_FOR_ORIGIN = 2**16, 32
_MOST_COMPILED_OUTPUTS = 40  # beyond these, BLAS wins back the cost of widening the block


def _widened(block: np.ndarray) -> Iterator[np.ndarray]:
    """Strips of the block in float64, in one buffer that stays in the cache."""
    buffer = np.empty((min(len(block), max(16, 2 * _STRIP_VALUES // block.shape[1])), block.shape[1]))
    for span in spans(len(block), len(buffer)):
        strip = buffer[: span.stop - span.start]
        strip[:] = block[span]
        yield strip


def _origin(block: np.ndarray) -> np.ndarray:
    """What to measure from: zero, which saves a pass, unless some unit stays far from zero for its spread.

    Then it is the first row, from which a large mean cannot cancel the spread, and a constant unit has none at all.
    """
    first, some = block[0].astype(np.float64), block[:_ROWS_FOR_ORIGIN]
    spread = np.subtract(some.max(axis=0), some.min(axis=0), dtype=np.float64)
    return np.zeros_like(first) if (np.abs(first) <= 4 * spread).all() else first


def _for_numba(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32) if values.itemsize < 4 else values


def output_squares(block: np.ndarray, weight: np.ndarray, compiled: bool = False) -> np.ndarray:
    """By output, the sum over rows of `(block @ weight.T) ** 2`, for a weight in float64."""
    if compiled and len(weight) <= _MOST_COMPILED_OUTPUTS:
        from .moment_kernels import squared_outputs

        return squared_outputs(_for_numba(block), weight)
    squares = np.zeros(len(weight))
    for strip in _widened(block) if len(weight) <= _MOST_COMPILED_OUTPUTS else [block.astype(np.float64)]:
        outputs = weight @ strip.T
        squares += np.vecdot(outputs, outputs)
    return squares


def add_products(scatter: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """Add `left * right` to a vector, or their outer product to a matrix, in strips that stay in the cache."""
    if scatter.ndim == 1:
        scatter += left * right
        return
    for strip in spans(len(left), max(1, _STRIP_VALUES // len(right))):
        scatter[strip] += left[strip, None] * right


@dataclass
class Moments:
    count: int
    mean: np.ndarray
    scatter: np.ndarray  # sums of squared deviations by unit or, with the covariance, of their products

    @classmethod
    def of(cls, block: np.ndarray, *, covariance: bool = False, compiled: bool = False) -> Moments:
        """The moments of rows in memory. `compiled` is several times as fast, once numba has loaded."""
        shift = _origin(block)
        is_shifted = shift.any()
        if covariance:
            shifted = block.astype(np.float64)
            if is_shifted:
                shifted -= shift
            sums, products = np.ones(len(block)) @ shifted, shifted.T @ shifted
        elif compiled:
            from .moment_kernels import shifted_sums

            sums, products = shifted_sums(_for_numba(block), shift)
        else:
            sums, products = np.zeros(len(shift)), np.zeros(len(shift))
            for strip in _widened(block):
                ones = np.ones(len(strip))
                sums += ones @ (np.subtract(strip, shift, out=strip) if is_shifted else strip)
                products += ones @ np.square(strip, out=strip)
        offset = sums / len(block)
        add_products(products, sums, -offset)
        return cls(len(block), shift + offset, products)

    def merge(self, other: Moments) -> Moments:
        """Take in the moments of other rows (Chan, Golub and LeVeque's update), in place."""
        count = self.count + other.count
        gap = other.mean - self.mean
        weighted = gap * (self.count * other.count / count)
        self.scatter += other.scatter
        add_products(self.scatter, gap, weighted)
        self.mean = self.mean + gap * (other.count / count)
        self.count = count
        return self

    @property
    def variance(self) -> np.ndarray:
        """Of each unit, divided by the count."""
        return np.maximum(self.scatter.diagonal() if self.scatter.ndim == 2 else self.scatter, 0) / self.count

    @property
    def mean_square(self) -> np.ndarray:
        return self.variance + self.mean**2

    @property
    def covariance(self) -> np.ndarray:
        assert self.scatter.ndim == 2, "add 'covariance' to the metric's needs"
        return self.scatter / self.count
