"""Some of a run's steps, probes and rows, as a run."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import replace

from ..arrays import sample_rows
from ..format.schema import AnyRecord, Probe, Step, StoredHead
from .views import RunView, with_arrays

Part = TypeVar("Part")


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
        self._show_records(self._records())

    def _records(self) -> Iterator[AnyRecord]:
        steps = None if self._choices.steps is None else set(self._choices.steps)
        for record in self._source.contents.records:
            match record:
                case Probe():
                    if record.name in self._kept:
                        yield self._probe(record)
                case Step():
                    if steps is None or record.step in steps:
                        yield self._step(record)
                case _:
                    yield record

    def _probe(self, probe: Probe) -> Probe:
        if not self._choices.labels:
            probe = replace(probe, labels=None, class_names=None, task=None)
        if probe.name in self._rows:
            probe = replace(probe, rows=len(self._rows[probe.name]), fingerprint=None)
        return self._sampled(probe, probe.name)

    def _step(self, step: Step) -> Step:
        activations = tuple(self._sampled(each, each.probe) for each in step.activations if each.probe in self._kept)
        absent = (StoredHead(head.layer, absent_because="the heads were left out of this copy") for head in step.heads)
        return replace(step, activations=activations, heads=step.heads if self._choices.heads else tuple(absent))

    def _sampled(self, part: Part, probe: str) -> Part:
        rows = self._rows.get(probe)
        return part if rows is None else with_arrays(part, lambda array: self._with_rows(array, rows))
