"""One pass over a step's activations, which gathers what the requested metrics need and no more."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..store.chunks import split
from ..store.run import Head, Run
from .moments import Moments

# What a metric may ask for beyond each unit's mean and variance.
NEEDS = ("covariance", "head", "output_squares")

# A part is what one thread or worker takes. Its size is fixed, so results do not depend on how many there are.
_CHUNKS_A_PART = 16
_VALUES_AT_A_TIME = 2**21


@dataclass
class Totals:
    """What a part of a step adds up to."""

    moments: Moments
    output_squares: np.ndarray | None

    def merge(self, other: Totals) -> Totals:
        self.moments.merge(other.moments)
        if self.output_squares is not None:
            self.output_squares += other.output_squares
        return self


class StepScan:
    """The pass over one step, probe and layer. Its `parts` may be read in any order and anywhere."""

    def __init__(
        self, run: Run, step: int, probe: str, layer: str, needs: Iterable[str], rows: np.ndarray | None, compiled: bool
    ) -> None:
        self.run, self.step, self.probe, self.layer = run, step, probe, layer
        self.activations = run.activations(step, probe, layer)
        self._rows, self._compiled = rows, compiled
        needs = set(needs)
        head = run.head_arrays(step, layer) if "output_squares" in needs else None
        # With many outputs, as in a language model, their mean squares come cheaper from the covariance.
        self._covariance = "covariance" in needs or bool(head and 2 * len(head[0]) > self.activations.shape[1])
        self._through_head = bool(head) and not self._covariance
        chunks = range(self.activations.chunk_count) if rows is None else np.unique(rows // self.activations.chunk_rows)
        self.parts = [list(chunks[start : start + _CHUNKS_A_PART]) for start in range(0, len(chunks), _CHUNKS_A_PART)]

    @cached_property
    def head(self) -> Head:
        head = self.run.head(self.step, self.layer)
        assert head, "a metric that uses the head must declare that it needs it"
        return head

    def _blocks(self, part: list[int]) -> Iterator[np.ndarray]:
        size = self.activations.chunk_rows
        for index in part:
            chunk = self.activations.chunk(index)
            if self._rows is None:
                yield chunk
            else:
                first, last = np.searchsorted(self._rows, [index * size, (index + 1) * size])
                yield chunk[self._rows[first:last] - index * size]

    def read(self, part: list[int]) -> Totals:
        weight = self.head.weight.astype(np.float64) if self._through_head else None

        def totals(block: np.ndarray) -> Totals:
            moments = Moments.of(block, covariance=self._covariance, compiled=self._compiled)
            if weight is None:
                return Totals(moments, None)
            outputs = block.astype(np.float64) @ weight.T
            return Totals(moments, np.einsum("ij,ij->j", outputs, outputs))

        return merge_all(map(totals, self._blocks(part)))


def merge_all(totals: Iterable[Totals]) -> Totals:
    remaining = iter(totals)
    merged = next(remaining)
    for other in remaining:
        merged.merge(other)
    return merged


class StepSummary:
    """What a metric is computed from."""

    def __init__(self, scan: StepScan, totals: Totals) -> None:
        self._scan, self._totals = scan, totals
        self.step = scan.step
        self.moments = totals.moments

    @property
    def head(self) -> Head:
        return self._scan.head

    def by_output(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`function` of the head's rows in float64, a block of them at a time."""
        weight = self.head.weight
        blocks = split(weight, max(1, _VALUES_AT_A_TIME // weight.shape[1]))
        return np.concatenate([function(block.astype(np.float64)) for block in blocks])

    @cached_property
    def output_squares(self) -> np.ndarray:
        """The mean square of each output, without the bias."""
        if self._totals.output_squares is not None:
            return self._totals.output_squares / self.moments.count
        covariance, mean = self.moments.covariance, self.moments.mean
        return self.by_output(lambda weight: np.einsum("ij,ij->i", weight @ covariance, weight) + (weight @ mean) ** 2)
