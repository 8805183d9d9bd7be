"""One pass over a step's activations, which gathers what the requested metrics need and no more."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ..store.parallel import thread_count
from ..store.run import Head
from .classes import ClassMoments
from .moments import Moments, output_squares
from .once import once, without_computed
from .output_gap import OutputGap
from .subject import MOST_COVARIANCE_UNITS, Subject

# A part is what one thread or worker takes. Its size is fixed, so results do not depend on how many there are.
_CHUNKS_A_PART = 16
_BYTES_FOR_THREADS = 2**30
_READING_BYTES = 2**24  # a chunk, and its copy in float64
# On smaller steps, threads spend more time waiting for the interpreter than they save.
_THREADS_FROM_BYTES = 2**18


@dataclass
class Totals:
    """What a part of a step adds up to. Parts are merged in order."""

    moments: Moments | None = None
    labelled: Moments | None = None  # only where some rows have no label
    classes: ClassMoments | None = None
    lowest: np.ndarray | None = None
    sums: dict[str, np.ndarray] = field(default_factory=dict)
    rows: list[np.ndarray] = field(default_factory=list)

    def merge(self, other: Totals) -> Totals:
        for name in ("moments", "labelled", "classes"):
            if getattr(self, name) is None:
                setattr(self, name, getattr(other, name))
            elif getattr(other, name) is not None:
                getattr(self, name).merge(getattr(other, name))
        if other.lowest is not None:
            self.lowest = other.lowest if self.lowest is None else np.minimum(self.lowest, other.lowest)
        self.sums = {name: self.sums.get(name, 0) + value for name, value in other.sums.items()}
        self.rows += other.rows
        return self


def merge_all(totals: Iterable[Totals]) -> Totals:
    merged = Totals()
    for other in totals:
        merged.merge(other)
        del other  # a wide layer's totals are large, and the next are about to be made
    return merged


class StepScan:
    """The pass over one step, probe and layer. Its `parts` may be read in any order and anywhere."""

    __getstate__ = without_computed

    def __init__(self, subject: Subject, step: int, needs: Iterable[str], compiled: bool = False) -> None:
        self.subject, self.step, self.needs, self._compiled = subject, step, frozenset(needs), compiled
        self.activations = subject.activations(step)
        self._outputs, units = subject.head_shape(step)
        # With many outputs, as in a language model, their mean squares come cheaper from the covariance.
        many_outputs = "output_squares" in self.needs and 2 * self._outputs > units and units <= MOST_COVARIANCE_UNITS
        self._covariance = "covariance" in self.needs or many_outputs
        self._labelled_apart = "labelled_covariance" in self.needs and subject.classes.some_unlabelled
        rows, size = subject.rows, self.activations.chunk_rows
        chunks = list(range(self.activations.chunk_count)) if rows is None else np.unique(rows // size).tolist()
        self.parts = [chunks[start : start + _CHUNKS_A_PART] for start in range(0, len(chunks), _CHUNKS_A_PART)]

    @property
    def totals_bytes(self) -> int:
        """Roughly the size of one part's totals, without the rows that they hold."""
        subject = self.subject
        classes = len(subject.classes.numbers) if "class_moments" in self.needs else 0
        return 8 * subject.units * (4 + classes + subject.units * (self._covariance + self._labelled_apart))

    @property
    def working_bytes(self) -> int:
        """Roughly what one thread holds while it reads or evaluates this step."""
        rows = self.subject.held_count * ("rows" in self.needs) + self._outputs * ("head" in self.needs)
        return 4 * self.totals_bytes + 12 * rows * self.subject.units

    @property
    def threads(self) -> int:
        """As many as memory allows, where they pay. Those that read a remote run mostly wait, so it gets more."""
        size = self.activations.nbytes + 4 * self._outputs * self.subject.units * ("head" in self.needs)
        waiting, cores = self.subject.run.container.files.requests_at_once, thread_count()
        if cores == 1 or (size < _THREADS_FROM_BYTES and waiting == 1):
            return 1
        return min(max(cores, waiting), max(2, _BYTES_FOR_THREADS // (_READING_BYTES + self.working_bytes)))

    @once
    def head(self) -> Head:
        head = self.subject.run.head(self.step, self.subject.layer)
        assert head
        return head

    @once
    def _wide_weight(self) -> np.ndarray:
        return self.head.weight.astype(np.float64)

    @once
    def _output_gap(self) -> OutputGap:
        assert self.subject.reference is not None
        reference = self.subject.run.head(self.subject.reference, self.subject.layer)
        assert reference
        return OutputGap(self.head.weight, reference.weight)

    def _blocks(self, part: list[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Blocks of the chosen rows, each with its first row's place among them."""
        rows, size = self.subject.rows, self.activations.chunk_rows

        def place(index: int) -> int:
            return index * size if rows is None else int(np.searchsorted(rows, index * size))

        def chosen(index: int) -> np.ndarray:
            chunk = self.activations.chunk(index)
            return chunk if rows is None else chunk[rows[place(index) : place(index + 1)] - index * size]

        # Merging a block's covariance costs more than computing it, unless the block is tall.
        together = -(-self.subject.units // size) if self._covariance else 1
        for start in range(0, len(part), together):
            indices = part[start : start + together]
            yield place(indices[0]), np.concatenate([*map(chosen, indices)]) if indices[1:] else chosen(indices[0])

    @np.errstate(all="ignore")  # a head that has diverged gives NaN, which is reported for what it is
    def read(self, part: list[int]) -> Totals:
        totals = Totals()
        if "class_moments" in self.needs:
            totals.classes = ClassMoments.empty(len(self.subject.classes.numbers), self.subject.units)
        for start, block in self._blocks(part):
            totals.merge(self._gather(start, block))
            if totals.classes:
                totals.classes.add(block, self.subject.classes.of_row[start : start + len(block)])
        return totals

    def _gather(self, start: int, block: np.ndarray) -> Totals:
        subject, needs, stop = self.subject, self.needs, start + len(block)
        totals = Totals(Moments.of(block, covariance=self._covariance, compiled=self._compiled))
        if "output_squares" in needs and not self._covariance:
            totals.sums["output_squares"] = output_squares(block, self._wide_weight, self._compiled)
        if "zeros" in needs:
            totals.sums["zeros"] = np.add.reduce(block == 0, dtype=np.int32).astype(np.int64)
        if "class_moments" in needs:
            totals.lowest = block.min(axis=0)
        if self._labelled_apart:
            labelled = block[subject.classes.of_row[start:stop] >= 0]
            totals.labelled = Moments.of(labelled, covariance=True) if len(labelled) else None
        if "reference" in needs:
            assert subject.reference is not None
            reference = subject.read(subject.reference, np.arange(start, stop))
            totals.sums["output_gap"] = self._output_gap.sum_of_squares(block, reference)
        if "rows" in needs:
            first, last = np.searchsorted(subject.held, [start, stop])
            totals.rows.append(block if last - first == len(block) else block[subject.held[first:last] - start])
        return totals
