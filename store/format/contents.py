"""What a run holds now: the result of applying its manifest's records in order."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import asdict

from .chunks import describe, slug
from .schema import (
    Activations,
    AnyRecord,
    Array,
    Closed,
    Header,
    Layer,
    Origin,
    Probe,
    Rewind,
    Role,
    Scalars,
    Step,
    StepInfo,
    StoredHead,
)


@dataclass
class StepContents:
    info: StepInfo
    activations: dict[tuple[str, str], Activations] = field(default_factory=dict)  # by probe and layer
    heads: dict[str, StoredHead] = field(default_factory=dict)  # by layer


class Contents:
    """Raises ValueError on records that contradict each other."""

    def __init__(self, records: Iterable[AnyRecord]) -> None:
        rest = iter(records)
        header = next(rest, None)
        if not isinstance(header, Header):
            raise ValueError("does not start with a run record")
        self.header = header
        self.records: list[AnyRecord] = [header]
        self.probes: dict[str, Probe] = {}
        self.layers: dict[str, Layer] = {}
        self.steps: dict[int, StepContents] = {}
        self.series: dict[str, dict[Origin, dict[int, float]]] = {}
        self.series_roles: dict[str, Role] = {}
        self.series_sources: dict[str, str] = {}
        self.superseded: list[list[int]] = []  # the steps that each rewind set aside
        self.arrays: dict[str, Array] = {}  # all of them by path, superseded ones too
        self.places: dict[str, str] = {}  # each array's description, for messages
        self.complete = header.job is None
        for record in rest:
            self.apply(record)

    @property
    def closed(self) -> bool:
        return isinstance(self.records[-1], Closed)

    def apply(self, record: AnyRecord) -> None:
        match record:
            case Probe():
                self._add_probe(record)
            case Layer():
                _require(self.layers.setdefault(record.name, record) == record, f"layer {record.name!r}")
            case Step():
                self._add_step(record)
            case Scalars():
                self._add_scalars(record)
            case Rewind():
                self._rewind(record.to)
            case Closed():
                self.complete = True
            case _:
                raise ValueError("has two run records")
        self.records.append(record)

    def _add_array(self, array: Array, place: str) -> None:
        _require(self.arrays.setdefault(array.path, array) == array, place)
        self.places.setdefault(array.path, place)

    def _add_probe(self, probe: Probe) -> None:
        _require(self.probes.get(probe.name, probe).rows == probe.rows, f"probe {probe.name!r}")
        self.probes[probe.name] = probe
        for kind, array in (
            ("labels", probe.labels),
            ("sample ids", probe.sample_ids),
            ("positions", probe.positions),
        ):
            if array:
                place = f"the {kind} of probe {probe.name!r}"
                _require(array.shape[0] == probe.rows, place)
                self._add_array(array, place)

    def _add_step(self, record: Step) -> None:
        step = self.steps.setdefault(record.step, StepContents(record.info))
        if step.info is not record.info:
            known = {name: value for name, value in asdict(record.info).items() if value is not None}
            step.info = StepInfo(**asdict(step.info) | known)
        for entry in record.activations:
            place = f"step {record.step} (probe {entry.probe!r}, layer {entry.layer!r})"
            probe, layer = self.probes.get(entry.probe), self.layers.get(entry.layer)
            _require(probe and layer and entry.array.shape == (probe.rows, layer.units), place)
            _require(entry.array.dtype.startswith("float"), place)
            step.activations[entry.probe, entry.layer] = entry
            self._add_array(entry.array, place)
        for head in record.heads:
            place = f"step {record.step} (the head of layer {head.layer!r})"
            layer = self.layers.get(head.layer)
            if head.weight:
                _require(layer and head.weight.shape[1:] == (layer.units,), place)
                self._add_array(head.weight, place)
            if head.bias:
                _require(head.weight and head.bias.shape == head.weight.shape[:1], place)
                self._add_array(head.bias, place)
            step.heads[head.layer] = head

    def _add_scalars(self, record: Scalars) -> None:
        for name, pairs in record.values.items():
            values = self.series.setdefault(name, {}).setdefault(record.origin, {})
            for step, value in pairs:
                if value is None:
                    values.pop(step, None)
                else:
                    values[step] = float(value)
            if record.source:
                self.series_sources[name] = record.source
        self.series_roles.update(record.roles)

    def _rewind(self, to: int | None) -> None:
        def later(steps: Iterable[int]) -> list[int]:
            return sorted(step for step in steps if to is None or step > to)

        self.superseded.append(later(self.steps))
        for step in self.superseded[-1]:
            del self.steps[step]
        for origins in self.series.values():
            for values in origins.values():
                for step in later(values):
                    del values[step]

    def logged_from(self, source_digest: str) -> list[tuple[str, int]]:
        """The names and steps of the logged values that this source was the last to give."""
        latest = {
            (name, step): record.source_digest
            for record in self.records
            if isinstance(record, Scalars) and record.origin == "logged"
            for name, pairs in record.values.items()
            for step, _ in pairs
        }
        return [
            (name, step)
            for (name, step), digest in latest.items()
            if digest == source_digest and step in self.series[name]["logged"]
        ]

    def series_origin(self, name: str) -> Origin | None:
        """Under one name, the logged series wins. None if no value is left."""
        origins = self.series.get(name, {})
        return "logged" if origins.get("logged") else "computed" if origins.get("computed") else None

    def series_arrays(self) -> list[tuple[Array, np.ndarray, str]]:
        """The series as arrays, each with its name, for readers that know nothing of the manifest."""
        series = {name: self.series[name].get(self.series_origin(name) or "logged", {}) for name in self.series}
        steps = sorted({*self.steps, *(step for values in series.values() for step in values)})
        if not steps:
            return []
        columns = [("series/step", np.array(steps, np.int64), "step")]
        for name, values in series.items():
            columns.append((f"series/{slug(name)}", np.array([values.get(step, np.nan) for step in steps]), name))
        return [(describe(path, values, ("step",)), values, name) for path, values, name in columns]


def arrays_in(record: AnyRecord) -> list[Array]:
    found: list[Array | None] = []
    if isinstance(record, Probe):
        found = [record.labels, record.sample_ids, record.positions]
    elif isinstance(record, Step):
        found = [entry.array for entry in record.activations]
        found += [array for head in record.heads for array in (head.weight, head.bias)]
    return [array for array in found if array]


def _require(holds: object, place: str) -> None:
    if not holds:
        raise ValueError(f"contradicts itself about {place}")
