"""Copies a run to another format or place, whole or in part."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from ...common.errors import InputError
from ...common.threads import map_in_order
from ...common.wording import listed
from ..array_writer import ArrayWriter
from ..arrays import sample_rows
from ..backends.container import Address, Container
from ..backends.files import is_remote, is_web
from ..errors import ConflictError, DamagedRunError, RunNotFoundError
from ..format import chunks
from ..format.contents import arrays_in
from ..format.schema import AnyRecord, Array, Closed, Header, Probe, Provenance, Scalars, Step, StoredHead
from ..run import Run, open_run
from ..writer import RunWriter, create_run
from .scrubbing import opaque_ids, shareable, without_shared_folder

log = logging.getLogger("penult")

# Steps are committed in groups of about this size, which is also what an interrupted copy does again.
_BYTES_A_COMMIT = 2**22
_MOST_STEPS_AT_ONCE = 8
_OTHER_FILE_TYPES = (".zip", ".tar", ".gz", ".tgz", ".npz", ".npy", ".nc", ".pt", ".csv", ".json", ".html")


@dataclass(frozen=True)
class _Selection:
    steps: frozenset[int] | None
    probes: frozenset[str]
    max_rows: int | None
    heads: bool
    ids: bool
    labelled: frozenset[str]  # the probes that keep their labels
    folders: bool  # of the checkpoints' names
    provenance: Provenance
    compress: bool

    def digest(self, run: Run) -> str:
        values = [sorted(value) if isinstance(value, frozenset) else value for value in vars(self).values()]
        return chunks.checksum(repr((run.digest, values)).encode())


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
    keep_settings: bool = False,
    heads: bool = True,
    labels: bool | None = None,
    skip_damaged: bool = False,
    overwrite: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Run:
    """Copy a run, checking every chunk. The copy opens only once it is whole, and repeating the call resumes it.

    `share` makes a copy to hand over: compressed, with row numbers in place of sample ids unless `keep_ids`, without
    settings that hold text unless `keep_settings`, and without next-token labels, the text itself, unless `labels`.
    `steps`, `probes`, `max_rows` (a seeded sample), `heads=False` and `labels=False` leave things out.
    `skip_damaged` leaves out the steps that cannot be read.
    """
    run = open_run(source)
    target = Container(destination)
    _check_destination(run, target, overwrite)
    if max_rows is not None and max_rows < 1:
        raise InputError(f"A copy needs at least one row, not {max_rows}.")
    steps = None if steps is None else frozenset(steps)
    for step in sorted(steps or ()):
        run.step_info(step)
    kept_probes = frozenset(run.probes if probes is None else map(run.probe_name, probes))
    texts = {name for name in kept_probes if run.probes[name].task == "next-token" and share and labels is None}
    selection = _Selection(
        steps,
        kept_probes,
        max_rows,
        heads,
        ids=keep_ids or not share,
        labelled=frozenset() if labels is False else kept_probes - texts,
        folders=not share,
        provenance=shareable(run.provenance) if share and not keep_settings else run.provenance,
        compress=share if compress is None else compress,
    )
    write = partial(_write_copy, run, selection, skip_damaged, progress)
    if target.format == "hdf5" and is_remote(target.location):
        _upload_copy(write, target, overwrite)
    else:
        write(destination, overwrite)
    if texts:
        log.info("The labels of %s are left out, as they spell its text: --labels keeps them.", listed(sorted(texts)))
    if dropped := run.provenance.settings.keys() - selection.provenance.settings:
        log.info("Settings that hold text are left out (%s): --keep-settings keeps them.", listed(sorted(dropped)))
    return open_run(destination)


def _check_destination(run: Run, target: Container, overwrite: bool) -> None:
    if is_web(target.location):
        raise InputError(f"A web address can be read, but not written: use a path or s3:// for {target.address}.")
    is_source = target.is_same_as(run.container)
    if overwrite and not is_source and (is_remote(target.location) or is_remote(run.container.location)):
        # A link or a mount gives one place a second address. Every copy that `convert` makes has an id of its own.
        with suppress(RunNotFoundError):
            is_source = target.load()[1].header.id == run.id
    if is_source:
        raise InputError(f"{run.address} cannot be converted onto itself: give the copy another name.")
    if target.format == "zarr" and target.address.lower().endswith(_OTHER_FILE_TYPES):
        raise InputError(f"A copy is one .h5 file or a .zarr folder, and {target.address} names neither.")


def _write_copy(
    run: Run,
    selection: _Selection,
    skip_damaged: bool,
    progress: Callable[[int, int], None] | None,
    destination: Address,
    overwrite: bool,
) -> None:
    start = partial(
        create_run,
        destination,
        step_unit=run.step_unit,
        compress=selection.compress,
        provenance=selection.provenance,
        job=f"convert {selection.digest(run)}",
    )
    try:
        writer = start()  # so that repeating a command resumes it even if it says to overwrite
    except ConflictError:
        if not overwrite:
            raise
        writer = start(overwrite=True)
    with writer:
        try:
            _Copy(run, writer, selection, skip_damaged).run(progress)
        except DamagedRunError as damage:
            writer.discard()
            remedy = "" if skip_damaged else " --skip-damaged copies the steps that are whole."
            raise DamagedRunError(f"{damage}{remedy}") from None


def _upload_copy(write: Callable[[Address, bool], None], target: Container, overwrite: bool) -> None:
    """Builds the file on the local disk. Parts in the bucket would travel up, down to be sealed, and up again."""
    with suppress(RunNotFoundError):
        target.load()
    if overwrite and target.has_folder:
        create_run(target.location, overwrite=True).discard()
    with target.files.claim():
        with suppress(RunNotFoundError):
            target.load()
            if target.has_folder or not overwrite:
                raise ConflictError(f"{target.address} already exists: write to a new run, or ask to overwrite it.")
        with target.file.staged(target.files) as path:
            write(path, False)


class _Copy:
    def __init__(self, source: Run, writer: RunWriter, selection: _Selection, skip_damaged: bool) -> None:
        self._source, self._writer, self._selection, self._skip_damaged = source, writer, selection, skip_damaged
        self._copied = dict(writer.contents.arrays)  # by path, which a copy keeps
        self._locks: dict[str, threading.Lock] = {}  # by path too, since steps may share a head
        names = [step.info.checkpoint for step in source.contents.records if isinstance(step, Step)]
        checkpoints = [] if selection.folders else list(filter(None, names))
        self._checkpoints: dict[str | None, str] = dict(
            zip(checkpoints, without_shared_folder(checkpoints), strict=True)
        )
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
        at_once = max(self._source.container.files.requests_at_once, self._writer.container.files.requests_at_once)
        # Closed on an error, so that no thread is still writing when the copy is discarded or its claim released.
        with closing(map_in_order(self._copy_record, records[done:], min(at_once, _MOST_STEPS_AT_ONCE))) as copies:
            for number, copy in enumerate(copies, done + 1):
                group.append(copy)
                size += 2**12 + sum(array.shape[0] * array.row_bytes for array in arrays_in(copy))
                # A commit to a bucket waits for several round trips.
                if size >= _BYTES_A_COMMIT * self._writer.container.files.requests_at_once or number == len(records):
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
            if record.name not in self._selection.labelled:
                record = replace(record, labels=None, class_names=None, task=None)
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
            for entry in record.activations:
                self._remove(entry.array)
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
        info = replace(step.info, checkpoint=self._checkpoints.get(step.info.checkpoint, step.info.checkpoint))
        return replace(step, info=info, activations=activations, heads=heads)

    def _copy(self, array: Array | None, rows: np.ndarray | None = None) -> Any:
        if array is None:
            return None
        with self._locks.setdefault(array.path, threading.Lock()):
            if array.path not in self._copied:
                values, folder = self._source.array(array), self._writer.container.folder
                try:
                    if rows is None:
                        folder.copy_chunks(array, values.chunk)
                        self._copied[array.path] = array
                    else:
                        self._write(array.path, array.dims, len(rows), values.blocks(rows))
                except DamagedRunError:
                    self._remove(array)
                    raise
        return self._copied[array.path]

    def _remove(self, array: Array) -> None:
        files = self._writer.container.files
        files.delete(list(files.walk(array.path)))

    def _write(self, path: str, dims: tuple[Any, ...], rows: int, blocks: Iterator[np.ndarray]) -> Array:
        writer = ArrayWriter(self._writer.container.folder, path, dims, rows)
        for block in blocks:
            writer.append(block)
        self._copied[path] = writer.finish()
        return self._copied[path]

    def _opaque_ids(self, probe: Probe) -> Array | None:
        if not probe.sample_ids:
            return None
        path = probe.sample_ids.path
        with self._locks.setdefault(path, threading.Lock()):
            if path not in self._copied:
                opaque = opaque_ids(self._source.sample_ids(probe.name)[self._rows.get(probe.name, slice(None))])
                self._write(path, ("row",), len(opaque), iter([opaque]))
        return self._copied[path]
