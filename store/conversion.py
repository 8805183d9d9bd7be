"""Copies a run to another format or place, whole or in part."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from . import chunks
from .array_writer import ArrayWriter
from .arrays import sample_rows
from .container import Address, Container
from .contents import arrays_in
from .errors import DamagedRunError, InputError
from .privacy import opaque_ids
from .run import Run, open_run
from .schema import AnyRecord, Array, Closed, Header, Probe, Scalars, Step, StoredHead
from .writer import RunWriter, create_run

log = logging.getLogger("penult")

# Steps are committed in groups of about this size, which is also what an interrupted copy does again.
_BYTES_A_COMMIT = 2**22


@dataclass(frozen=True)
class _Selection:
    steps: frozenset[int] | None
    probes: frozenset[str]
    max_rows: int | None
    heads: bool
    ids: bool


def convert(
    source: Run | Address,
    destination: Address,
    *,
    compress: bool | None = None,
    steps: Iterable[int] | None = None,
    probes: Iterable[str] | None = None,
    max_rows: int | None = None,
    share: bool = False,
    keep_ids: bool = False,
    heads: bool = True,
    skip_damaged: bool = False,
    overwrite: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Run:
    """Copy a run, checking every chunk. The copy opens only once it is whole, and repeating the call resumes it.

    `share` makes a copy to hand over: compressed, with row numbers in place of sample ids unless `keep_ids`.
    `steps`, `probes`, `max_rows` (a seeded sample) and `heads=False` leave things out; series are kept as they are.
    `skip_damaged` leaves out the steps that cannot be read.
    """
    run = open_run(source)
    if Container(destination).is_same_as(run.container):
        raise InputError(f"{run.address} cannot be converted onto itself: give the copy another name.")
    if max_rows is not None and max_rows < 1:
        raise InputError(f"A copy needs at least one row, not {max_rows}.")
    steps = None if steps is None else frozenset(steps)
    for step in sorted(steps or ()):
        run.step_info(step)
    kept_probes = frozenset(run.probes if probes is None else map(run.probe_name, probes))
    selection = _Selection(steps, kept_probes, max_rows, heads, ids=keep_ids or not share)
    compress = share if compress is None else compress
    options = run.digest, sorted(steps or ()), sorted(kept_probes), max_rows, heads, selection.ids, compress
    with create_run(
        destination,
        step_unit=run.step_unit,
        compress=compress,
        provenance=run.provenance,
        overwrite=overwrite,
        job=f"convert {chunks.checksum(repr(options).encode())}",
    ) as writer:
        try:
            _Copy(run, writer, selection, skip_damaged).run(progress)
        except DamagedRunError as damage:
            writer.discard()
            remedy = "" if skip_damaged else " --skip-damaged copies the steps that are whole."
            raise DamagedRunError(f"{damage}{remedy}") from None
    return open_run(destination)


class _Copy:
    def __init__(self, source: Run, writer: RunWriter, selection: _Selection, skip_damaged: bool) -> None:
        self._source, self._writer, self._selection, self._skip_damaged = source, writer, selection, skip_damaged
        self._copied = dict(writer.contents.arrays)  # by path, which a copy keeps
        self._rows = {
            name: sample_rows(probe.rows, selection.max_rows)
            for name, probe in source.probes.items()
            if selection.max_rows and selection.max_rows < probe.rows
        }

    def run(self, progress: Callable[[int, int], None] | None) -> None:
        records = [record for record in self._source.contents.records if self._wanted(record)]
        # Each wanted record becomes exactly one, so the count says where an earlier attempt stopped.
        done = len(self._writer.contents.records) - 1
        group: list[AnyRecord] = []
        size = 0
        for number, record in enumerate(records[done:], done + 1):
            group.append(self._copy_record(record))
            size += 2**12 + sum(array.shape[0] * array.row_bytes for array in arrays_in(group[-1]))
            if size >= _BYTES_A_COMMIT or number == len(records):
                self._writer.commit(group)
                group, size = [], 0
            if progress:
                progress(number, len(records))

    def _wanted(self, record: AnyRecord) -> bool:
        if isinstance(record, Probe):
            return record.name in self._selection.probes
        if isinstance(record, Step):
            return self._selection.steps is None or record.step in self._selection.steps
        return not isinstance(record, Header | Closed)

    def _copy_record(self, record: AnyRecord) -> AnyRecord:
        if isinstance(record, Probe):
            rows = self._rows.get(record.name)
            return replace(
                record,
                rows=record.rows if rows is None else len(rows),
                fingerprint=record.fingerprint if rows is None else None,
                labels=self._copy(record.labels, rows),
                positions=self._copy(record.positions, rows),
                sample_ids=self._copy(record.sample_ids, rows) if self._selection.ids else self._opaque_ids(record),
            )
        if not isinstance(record, Step):
            return record
        try:
            return self._copy_step(record)
        except DamagedRunError as damage:
            if not self._skip_damaged:
                raise
            log.warning("%s Step %s is left out.", damage, record.step)
            for array in arrays_in(record):
                if array.path.startswith("activations/") or array.path not in self._copied:
                    files = self._writer.container.files
                    files.delete(list(files.walk(array.path)))
            return Scalars("computed", {})

    def _copy_step(self, step: Step) -> Step:
        activations = tuple(
            replace(entry, array=self._copy(entry.array, self._rows.get(entry.probe)))
            for entry in step.activations
            if entry.probe in self._selection.probes
        )
        heads = tuple(
            replace(head, weight=self._copy(head.weight), bias=self._copy(head.bias))
            if self._selection.heads
            else StoredHead(head.layer, absent_because="the heads were left out of this copy")
            for head in step.heads
        )
        return replace(step, activations=activations, heads=heads)

    def _copy(self, array: Array | None, rows: np.ndarray | None = None) -> Any:
        if array is None:
            return None
        if array.path not in self._copied:
            values, folder = self._source.array(array), self._writer.container.folder
            if rows is None:
                folder.copy_chunks(array, values.chunk)
                self._copied[array.path] = array
            else:
                self._write(array.path, array.dims, len(rows), values.blocks(rows))
        return self._copied[array.path]

    def _write(self, path: str, dims: tuple[Any, ...], rows: int, blocks: Iterator[np.ndarray]) -> Array:
        writer = ArrayWriter(self._writer.container.folder, path, dims, rows)
        for block in blocks:
            writer.append(block)
        self._copied[path] = writer.finish()
        return self._copied[path]

    def _opaque_ids(self, probe: Probe) -> Array | None:
        if not probe.sample_ids:
            return None
        if probe.sample_ids.path in self._copied:
            return self._copied[probe.sample_ids.path]
        opaque = opaque_ids(self._source.sample_ids(probe.name)[self._rows.get(probe.name, slice(None))])
        return self._write(probe.sample_ids.path, ("row",), len(opaque), iter([opaque]))
