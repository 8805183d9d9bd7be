"""Some of a run's steps, probes and rows, as a run."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec.structs import replace

from ..annotations import read_ids, read_strings
from ..arrays import sample_rows
from ..format.schema import Annotations, AnyRecord, Probe, Step, StoredHead, Strings
from ..tasks import task_of
from .views import RunView, with_arrays


@dataclass(frozen=True)
class Selection:
    """None stands for all."""

    steps: tuple[int, ...] | None = None
    probes: tuple[str, ...] | None = None
    max_rows: int | None = None
    labels: bool = True
    heads: bool = True


class PartOfRun(RunView):
    _choices: Selection

    def _derive(self) -> None:
        wanted, probes = self._choices, self._source.probes
        self._kept = set(probes if wanted.probes is None else wanted.probes)
        self._rows = {
            name: sample_rows(probe.rows, wanted.max_rows)
            for name, probe in probes.items()
            if wanted.max_rows and wanted.max_rows < probe.rows
        }
        # Row scores give the labels away, and those of a whole data set are not the rows that a sample keeps.
        self._scored = {
            name
            for name, probe in probes.items()
            if name in self._kept and wanted.labels
            if not (probe.data_set and probe.data_set.rows > (wanted.max_rows or probe.data_set.rows))
        }
        self._show_records(self._records())

    def _records(self) -> Iterator[AnyRecord]:
        steps = None if self._choices.steps is None else set(self._choices.steps)
        for record in self._source.contents.records:
            match record:
                case Probe():
                    if record.name in self._kept:
                        yield self._seen_probe(record)
                case Annotations():
                    if record.probe in self._kept:
                        yield from self._seen_annotations(record)
                case Step():
                    if steps is None or record.step in steps:
                        yield self._seen_step(record)
                case _:
                    yield record

    def _seen_probe(self, probe: Probe) -> Probe:
        if not self._choices.labels:
            # A task of tokens stays, as it is what tells the privacy rule that these rows are a text.
            task = probe.task if task_of(probe).predicts_tokens else None
            probe = replace(probe, labels=None, class_names=None, task=task)
        if probe.name not in self._scored:
            probe = replace(probe, data_set=None)
        if (rows := self._rows.get(probe.name)) is None:
            return probe
        return with_arrays(replace(probe, rows=len(rows), fingerprint=None), partial(self._with_rows, rows=rows))

    def _seen_step(self, step: Step) -> Step:
        # Totals are over all of a probe's rows.
        activations = tuple(
            replace(each, array=self._with_rows(each.array, self._rows[each.probe]), totals=None)
            if each.probe in self._rows
            else each
            for each in step.activations
            if each.probe in self._kept
        )
        scores = tuple(
            replace(each, array=self._with_rows(each.array, self._rows[each.probe]))
            if each.probe in self._rows
            else each
            for each in step.scores
            if each.probe in self._scored
        )
        heads = (
            step.heads if self._choices.heads else without_weights(step.heads, "the heads were left out of this copy")
        )
        return replace(step, activations=activations, scores=scores, heads=heads)

    def _seen_annotations(self, record: Annotations) -> Iterator[Annotations]:
        """Of the samples that are left."""
        probe = self._source.probes[record.probe]
        if probe.name not in self._rows and (probe.name in self._scored or not probe.data_set):
            yield record
            return
        left = self._source.sample_ids(probe.name)[self._rows.get(probe.name, slice(None))]
        rows = np.flatnonzero(np.isin(read_ids(self._source.array, record.sample_ids), left))

        def fewer(strings: Strings) -> Strings:
            items = [item + b"\0" for item in read_strings(self._source.array, strings, rows.tolist())]
            data = np.frombuffer(b"".join(items), np.uint8)
            ends = np.cumsum([*map(len, items)], dtype=np.int64)
            return Strings(self._with_values(strings.data, data), self._with_values(strings.ends, ends))

        if len(rows):
            yield Annotations(
                record.probe,
                self._with_rows(record.sample_ids, rows),
                record.texts and fewer(record.texts),
                record.images and fewer(record.images),
                {name: self._with_rows(column, rows) for name, column in record.metadata.items()},
                {name: fewer(column) for name, column in record.text_metadata.items()},
            )


def without_weights(heads: tuple[StoredHead, ...], reason: str) -> tuple[StoredHead, ...]:
    return tuple(
        StoredHead(head.layer, absent_because=reason, outputs=head.weight.shape[0] if head.weight else head.outputs)
        for head in heads
    )
