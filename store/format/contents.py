"""What a run holds now: the result of applying its manifest's records in order."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from msgspec.structs import asdict, replace

from .chunks import describe, slug
from .schema import (
    OUTPUT_TOTALS,
    ROW_SCORES,
    Activations,
    Annotations,
    AnyRecord,
    Array,
    Closed,
    Declaration,
    Detach,
    Header,
    Layer,
    NewProvenance,
    Origin,
    Probe,
    Rewind,
    Scalars,
    Step,
    StepInfo,
    StoredHead,
    Vocabulary,
)

Facts = TypeVar("Facts", StepInfo, Declaration)


@dataclass
class StepContents:
    info: StepInfo
    activations: dict[tuple[str, str], Activations] = field(default_factory=dict)  # by probe and layer
    heads: dict[str, StoredHead] = field(default_factory=dict)  # by layer
    scores: dict[str, Array] = field(default_factory=dict)  # by probe


class Contents:
    """Raises ValueError on records that contradict each other."""

    def __init__(self, records: Iterable[AnyRecord]) -> None:
        rest = iter(records)
        header = next(rest, None)
        if not isinstance(header, Header):
            raise ValueError("does not start with a run record")
        self.header = header
        self.provenance = header.provenance
        self.records: list[AnyRecord] = [header]
        self.probes: dict[str, Probe] = {}
        self.annotations: list[Annotations] = []
        self.vocabulary: Vocabulary | None = None
        self.layers: dict[str, Layer] = {}
        self.steps: dict[int, StepContents] = {}
        self.series: dict[str, dict[Origin, dict[int, float]]] = {}
        self.declared: dict[str, Declaration] = {}
        self.series_sources: dict[str, str] = {}
        self.series_records: list[Scalars | Rewind] = []  # without what was detached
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
            case Step():
                self._add_step(record)
            case Scalars():
                self._change_series(record)
            case Probe():
                self._add_probe(record)
            case Layer():
                _require(self.layers.setdefault(record.name, record) == record, f"layer {record.name!r}")
            case Annotations():
                _require(record.probe in self.probes, f"the annotations of probe {record.probe!r}")
                self.annotations.append(record)
            case Vocabulary():
                self.vocabulary = record
            case NewProvenance():
                self.provenance = record.provenance
            case Detach():
                self._detach(record)
            case Rewind():
                self.superseded.append(_drop_after(record.to, self.steps))
                self._change_series(record)
            case Closed():
                self.complete = True
            case _:
                raise ValueError("has two run records")
        for array, place in _placed_arrays(record):
            _require(self.arrays.setdefault(array.path, array) == array, place)
            self.places.setdefault(array.path, place)
        self.records.append(record)

    def _add_probe(self, probe: Probe) -> None:
        earlier, place = self.probes.get(probe.name, probe), f"probe {probe.name!r}"
        _require(earlier.rows == probe.rows, place)
        _require(earlier.scored.rows == probe.scored.rows or not self.has_scores(probe.name), place)
        for rows in (probe, probe.scored):
            columns = filter(None, (rows.labels, rows.sample_ids, rows.positions))
            _require(all(column.shape[0] == rows.rows for column in columns), place)
        self.probes[probe.name] = probe

    def has_scores(self, probe: str) -> bool:
        return any(probe in step.scores for step in self.steps.values())

    def _add_step(self, record: Step) -> None:
        step, place = self.steps.setdefault(record.step, StepContents(record.info)), f"step {record.step}"
        if step.info is not record.info:
            step.info = _updated(step.info, record.info)
        for entry in record.activations:
            probe, layer = self.probes.get(entry.probe), self.layers.get(entry.layer)
            _require(probe and layer and entry.array.shape == (probe.rows, layer.units), place)
            _require(entry.array.dtype.startswith("float"), place)
            _require(not entry.totals or entry.totals.shape[1:] == (len(OUTPUT_TOTALS),), place)
            step.activations[entry.probe, entry.layer] = entry
        for head in record.heads:
            layer = self.layers.get(head.layer)
            _require(not head.weight or (layer and head.weight.shape[1:] == (layer.units,)), place)
            _require(not head.bias or (head.weight and head.bias.shape == head.weight.shape[:1]), place)
            step.heads[head.layer] = head
        for scores in record.scores:
            probe = self.probes.get(scores.probe)
            _require(probe and scores.array.shape == (probe.scored.rows, len(ROW_SCORES)), place)
            step.scores[scores.probe] = scores.array

    def _change_series(self, record: Scalars | Rewind) -> None:
        self.series_records.append(record)
        if isinstance(record, Rewind):
            for origins in self.series.values():
                for values in origins.values():
                    _drop_after(record.to, values)
            return
        for name, pairs in record.values.items():
            values = self.series.setdefault(name, {}).setdefault(record.origin, {})
            for step, value in pairs:
                if value is None:
                    values.pop(step, None)
                else:
                    values[step] = float(value)
            if record.source:
                self.series_sources[name] = record.source
        for name, role in record.roles.items():
            self.declared[name] = replace(self.declared.get(name, Declaration()), role=role)
        for name, facts in record.declared.items():
            self.declared[name] = _updated(self.declared.get(name, facts), facts)

    def not_yet_declared(self, declared: Mapping[str, Declaration]) -> dict[str, Declaration]:
        known = {name: self.declared.get(name, Declaration()) for name in declared}
        return {name: facts for name, facts in declared.items() if _updated(known[name], facts) != known[name]}

    def _detach(self, detach: Detach) -> None:
        """The series are built again, so that values which a detached log replaced come back."""
        records = self.series_records
        self.series_records, self.series, self.declared, self.series_sources = [], {}, {}, {}
        for record in records:
            if isinstance(record, Scalars) and record.origin == "logged":
                if record.source_digest in detach.source_digests:
                    continue
                kept = {
                    part: {name: value for name, value in getattr(record, part).items() if name not in detach.names}
                    for part in ("values", "roles", "declared")
                }
                record = replace(record, **kept)
            self._change_series(record)

    def logs(self) -> list[Scalars]:
        """The records of logged values that have not been detached, oldest first."""
        return [record for record in self.series_records if isinstance(record, Scalars) and record.origin == "logged"]

    def series_arrays(self) -> list[tuple[Array, np.ndarray, str]]:
        """The series as arrays, each with its name, for readers that know nothing of the manifest."""
        series = {name: origins.get("logged") or origins.get("computed", {}) for name, origins in self.series.items()}
        steps = sorted({*self.steps, *(step for values in series.values() for step in values)})
        if not steps:
            return []
        columns = [("series/step", np.array(steps, np.int64), "step")]
        for name, values in series.items():
            columns.append((f"series/{slug(name)}", np.array([values.get(step, np.nan) for step in steps]), name))
        return [(describe(path, values, ("step",)), values, name) for path, values, name in columns]


def _updated(earlier: Facts, later: Facts) -> Facts:
    return replace(earlier, **{name: value for name, value in asdict(later).items() if value is not None})


def arrays_in(record: AnyRecord) -> list[Array]:
    return [array for array, _ in _placed_arrays(record)]


def _placed_arrays(record: AnyRecord) -> list[tuple[Array, str]]:
    """Each array, with its place in words. The order is part of the format: HDF5's table of addresses follows it."""
    found: list[tuple[Array | None, str]] = []
    match record:
        case Scalars():  # most records are, and opening a run passes every one through here
            return []
        case Step():
            step = record.step
            for entry in record.activations:
                place = f"step {step} (probe {entry.probe!r}, layer {entry.layer!r})"
                found += [(entry.array, place), (entry.totals, place)]
            for head in record.heads:
                place = f"step {step} (the head of layer {head.layer!r})"
                found += [(head.weight, place), (head.bias, place)]
            found += [(entry.array, f"step {step} (the scores of probe {entry.probe!r})") for entry in record.scores]
        case Probe(name):
            for rows in (record, record.data_set) if record.data_set else (record,):
                columns = {"labels": rows.labels, "sample ids": rows.sample_ids, "positions": rows.positions}
                found += [(array, f"the {kind} of probe {name!r}") for kind, array in columns.items()]
        case Annotations(probe):
            arrays = [record.sample_ids, *record.metadata.values()]
            arrays += [array for strings in record.strings for array in (strings.data, strings.ends)]
            found = [(array, f"the previews and metadata of probe {probe!r}") for array in arrays]
        case Vocabulary(names):
            found = [(array, "the token names") for array in (names.data, names.ends)]
    return [(array, place) for array, place in found if array]


def _drop_after(last: int | None, by_step: dict[int, StepContents] | dict[int, float]) -> list[int]:
    later = sorted(step for step in by_step if last is None or step > last)
    for step in later:
        del by_step[step]
    return later


def _require(holds: object, place: str) -> None:
    if not holds:
        raise ValueError(f"contradicts itself about {place}")
