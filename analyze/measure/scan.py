"""One pass over a step's activations, which gathers what the requested metrics need and no more."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ...common.threads import map_in_order, thread_count
from ...store import Head
from ..blocks import spans
from ..lazy_property import lazy_property
from .classes import ClassMoments
from .moments import Moments, output_squares
from .output_gap import OutputGap
from .probe_layer import MOST_COVARIANCE_UNITS, ProbeLayer

# A part is what one thread takes. Its size is fixed, so results do not depend on how many there are.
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


class StepScan:
    """The pass over one step, probe and layer."""

    def __init__(self, probe_layer: ProbeLayer, step: int, needs: Iterable[str], compiled: bool = False) -> None:
        self.probe_layer, self.step, self.needs, self._compiled = probe_layer, step, frozenset(needs), compiled
        self.activations = probe_layer.activations(step)
        units = probe_layer.units
        self._outputs = probe_layer.head_shape(step)[0] if probe_layer.reads_head(step, self.needs) else 0
        # With many outputs, as in a language model, their mean squares come cheaper from the covariance.
        many_outputs = "output_squares" in self.needs and 2 * self._outputs > units and units <= MOST_COVARIANCE_UNITS
        self._covariance = probe_layer.gathers_covariance(self.needs) or many_outputs
        self._holds_rows = "rows" in self.needs or ("spectrum" in self.needs and probe_layer.is_wide)
        within = "within_classes" in self.needs and not probe_layer.is_wide
        self._labelled_apart = (within or "labelled_covariance" in self.needs) and probe_layer.classes.some_unlabelled
        rows, size = probe_layer.rows, self.activations.chunk_rows
        chunks = list(range(self.activations.chunk_count)) if rows is None else np.unique(rows // size).tolist()
        self.parts = [chunks[span] for span in spans(len(chunks), _CHUNKS_A_PART)]

    @property
    def working_bytes(self) -> int:
        """Roughly what one thread holds while it reads or evaluates this step."""
        units, needs = self.probe_layer.units, self.needs
        classes = len(self.probe_layer.classes.numbers) if "class_moments" in needs else 0
        sums = 4 + classes + units * (self._covariance + self._labelled_apart)
        return units * (32 * sums + 12 * (self.probe_layer.held_count * self._holds_rows + self._outputs))

    @property
    def threads(self) -> int:
        """As many as memory allows, where they pay. Those that read a remote run mostly wait, so it gets more."""
        size = self.activations.nbytes + 4 * self._outputs * self.probe_layer.units
        waiting, cores = self.probe_layer.run.requests_at_once, thread_count()
        if cores == 1 or (size < _THREADS_FROM_BYTES and waiting == 1):
            return 1
        return min(max(cores, waiting), max(2, _BYTES_FOR_THREADS // (_READING_BYTES + self.working_bytes)))

    @lazy_property
    def head(self) -> Head:
        head = self.probe_layer.run.head(self.step, self.probe_layer.layer)
        assert head
        return head

    @lazy_property
    def _wide_weight(self) -> np.ndarray:
        return self.head.weight.astype(np.float64)

    @lazy_property
    def _output_gap(self) -> OutputGap:
        assert self.probe_layer.reference is not None
        reference = self.probe_layer.run.head(self.probe_layer.reference, self.probe_layer.layer)
        assert reference
        return OutputGap(self.head.weight, reference.weight)

    def _blocks(self, part: list[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Blocks of the chosen rows, each with its first row's place among them."""
        rows, size = self.probe_layer.rows, self.activations.chunk_rows

        def place(index: int) -> int:
            return index * size if rows is None else int(np.searchsorted(rows, index * size))

        def chosen(index: int) -> np.ndarray:
            chunk = self.activations.chunk(index)
            return chunk if rows is None else chunk[rows[place(index) : place(index + 1)] - index * size]

        # Merging a block's covariance costs more than computing it, unless the block is tall.
        together = -(-self.probe_layer.units // size) if self._covariance else 1
        for span in spans(len(part), together):
            indices = part[span]
            yield place(indices[0]), np.concatenate([*map(chosen, indices)]) if indices[1:] else chosen(indices[0])

    def totals(self, threads: int) -> Totals:
        merged = Totals()
        for part in map_in_order(self._read, self.parts, threads):
            merged.merge(part)
            del part  # a wide layer's totals are large, and the next are about to be made
        return merged

    @np.errstate(all="ignore")  # a head that has diverged gives NaN, which is reported for what it is
    def _read(self, part: list[int]) -> Totals:
        totals = Totals()
        if "class_moments" in self.needs:
            totals.classes = ClassMoments.empty(len(self.probe_layer.classes.numbers), self.probe_layer.units)
        for start, block in self._blocks(part):
            totals.merge(self._gather(start, block))
            if totals.classes:
                totals.classes.add(block, self.probe_layer.classes.of_row[start : start + len(block)])
        return totals

    def _gather(self, start: int, block: np.ndarray) -> Totals:
        probe_layer, needs, stop = self.probe_layer, self.needs, start + len(block)
        totals = Totals(Moments.of(block, covariance=self._covariance, compiled=self._compiled))
        if "output_squares" in needs and self._outputs and not self._covariance:
            totals.sums["output_squares"] = output_squares(block, self._wide_weight, self._compiled)
        if "zeros" in needs:
            totals.sums["zeros"] = np.add.reduce(block == 0, dtype=np.int32).astype(np.int64)
        if "class_moments" in needs:
            totals.lowest = block.min(axis=0)
        if self._labelled_apart:
            labelled = block[probe_layer.classes.of_row[start:stop] >= 0]
            totals.labelled = Moments.of(labelled, covariance=True) if len(labelled) else None
        if "reference" in needs:
            assert probe_layer.reference is not None
            reference = probe_layer.read(probe_layer.reference, np.arange(start, stop))
            totals.sums["output_gap"] = self._output_gap.sum_of_squares(block, reference)
        if self._holds_rows:
            first, last = np.searchsorted(probe_layer.held, [start, stop])
            totals.rows.append(block if last - first == len(block) else block[probe_layer.held[first:last] - start])
        return totals
