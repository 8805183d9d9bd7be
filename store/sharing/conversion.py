"""Copies a run to another format or place, whole or in part."""

import logging
import threading
from collections.abc import Callable, Iterable
from contextlib import closing, suppress

import numpy as np
from msgspec.structs import replace

from ...common.errors import InputError
from ...common.threads import map_in_order, thread_count
from ..array_writer import ArrayWriter
from ..backends.container import Address, Container
from ..backends.files import is_remote, is_web
from ..backends.journal import CopySource
from ..errors import DamagedRunError, NotARunError, RunNotFoundError, StorageError
from ..format.contents import arrays_in
from ..format.schema import AnyRecord, Array, Closed, Header, Scalars, Step
from ..run import Run, open_run
from ..writer import RunWriter, create_run
from .parts import PartOfRun, Selection
from .privacy import Disclosure, SharedRun
from .views import DerivedArray, with_arrays

log = logging.getLogger("penult")

# Steps are committed in groups of about this size, which is also what an interrupted copy does again.
_BYTES_A_COMMIT = 2**22
_MOST_STEPS_AT_ONCE = 8
_OTHER_FILE_TYPES = (".zip", ".tar", ".gz", ".tgz", ".npz", ".npy", ".nc", ".pt", ".csv", ".json", ".html")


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
    keep_previews: bool = False,
    keep_metadata: bool = False,
    heads: bool | None = None,
    labels: bool | None = None,
    skip_damaged: bool = False,
    overwrite: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Run:
    """Copy a run, checking every chunk. The copy opens only once it is whole, and repeating the call resumes it.

    Args:
        source: A run or its address.
        destination: A .zarr or .h5 path, or an s3:// address.
        compress: Without loss: deflate in HDF5, Zstandard in Zarr. By default only with `share`, as it slows reading.
        steps: Only these steps.
        probes: Only these probes.
        max_rows: Only a seeded sample of each probe's rows.
        share: Make a copy to hand over, which holds what `shared_view` shows.
        keep_ids: With `share`, keep the real sample ids.
        keep_settings: With `share`, keep free text in the provenance, and the names of checkpoints and logs.
        keep_previews: With `share`, keep the samples' texts and thumbnails.
        keep_metadata: With `share`, keep the samples' metadata columns.
        heads: False leaves out the heads. True keeps them in a shared copy even where rows are tokens.
        labels: False leaves out the labels. True keeps those of tokens in a shared copy, and with them the text.
        skip_damaged: Leave out the steps that cannot be read.
        overwrite: Replace a run at `destination`.
        progress: Called with the amount that is done, and the total. For HDF5 it counts twice: first the steps are
            gathered, and then the file is written.

    Example:
        >>> copy = convert("run.zarr", "for-review.h5", share=True, max_rows=100)
        >>> copy.activations(12).shape, copy.has_previews()
        ((100, 32), False)
    """
    run = open_run(source)
    target = Container(destination)
    _check_destination(run, target, overwrite)
    if max_rows is not None and max_rows < 1:
        raise InputError(f"A copy needs at least one row, not {max_rows}.")
    steps = None if steps is None else tuple(sorted(set(steps)))
    for step in steps or ():
        run.step_info(step)
    probes = None if probes is None else tuple(sorted(set(map(run.probe_name, probes))))
    view: Run = PartOfRun(run, None, Selection(steps, probes, max_rows, labels is not False, heads is not False))
    notes: list[str] = []
    if share:
        asked = Disclosure(keep_ids, keep_settings, bool(labels), keep_previews, keep_metadata, bool(heads))
        view = SharedRun(view, None, asked)
        notes += view.left_out()
    compress = share if compress is None else compress
    # What is slow to fetch again, or may have to be left out, is first copied to the parts, like any writer's chunks.
    is_direct = target.format == "hdf5" and not skip_damaged and not is_remote(run.container.location)
    with create_run(
        destination,
        step_unit=run.step_unit,
        compress=compress,
        provenance=view.contents.header.provenance,
        job=f"convert {view.digest} {compress} {skip_damaged} {is_direct}",
        overwrite=overwrite,
        resume=True,
    ) as writer:
        try:
            _Copy(view, writer, skip_damaged, is_direct).run(progress)
        except DamagedRunError as damage:
            writer.discard()
            remedy = "" if skip_damaged else " --skip-damaged copies the steps that are whole."
            raise DamagedRunError(f"{damage}{remedy}") from None
    for note in notes:
        log.info("%s", note)
    return open_run(destination)


def _check_destination(run: Run, target: Container, overwrite: bool) -> None:
    if is_web(target.location):
        raise InputError(f"A web address can be read, but not written: use a path or s3:// for {target.address}.")
    is_source = target.is_same_as(run.container)
    if overwrite and not is_source and (is_remote(target.location) or is_remote(run.container.location)):
        # A link or a mount gives one place a second address. Every copy that `convert` makes has an id of its own.
        with suppress(RunNotFoundError, DamagedRunError, NotARunError):
            is_source = target.load()[1].header.id == run.id
    if is_source:
        raise InputError(f"{run.address} cannot be converted onto itself: give the copy another name.")
    if target.format == "zarr" and target.address.lower().endswith(_OTHER_FILE_TYPES):
        raise InputError(f"A copy is one .h5 file or a .zarr folder, and {target.address} names neither.")


class _Copy:
    def __init__(self, source: Run, writer: RunWriter, skip_damaged: bool, is_direct: bool) -> None:
        self._source, self._writer, self._skip_damaged = source, writer, skip_damaged
        self._direct = {
            path
            for path, array in source.contents.arrays.items()
            if is_direct and not isinstance(source.array(array), DerivedArray)
        }
        self._copied = dict(writer.contents.arrays)  # by path, which a copy keeps
        self._locks: dict[str, threading.Lock] = {}  # by path too, since steps may share a head

    def run(self, progress: Callable[[int, int], None] | None) -> None:
        records = [record for record in self._source.contents.records if not isinstance(record, Header | Closed)]
        # Each record becomes exactly one, so the count says where an earlier attempt stopped.
        done = len(self._writer.contents.records) - 1
        group: list[AnyRecord] = []
        size = 0
        at_once = max(self._source.requests_at_once, self._writer.container.files.requests_at_once)
        if not self._direct and not self._skip_damaged:
            at_once = max(at_once, min(2, thread_count()))  # one step has too few chunks to keep the cores busy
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
        self._writer.close_copy(CopySource(self._direct, self._read_chunk, progress))

    def _read_chunk(self, array: Array, index: int) -> np.ndarray:
        try:
            return self._source.array(array).chunk(index)
        except OSError as error:  # or else the writer would report it as a failure to write
            raise StorageError(f"Cannot read {self._source.address} ({error.strerror or error}).") from error

    def _copy_record(self, record: AnyRecord) -> AnyRecord:
        try:
            return with_arrays(record, self._copy)
        except DamagedRunError as damage:
            if not self._skip_damaged or not isinstance(record, Step):
                raise
            log.warning("%s Step %s is left out.", damage, record.step)
            for array in arrays_in(replace(record, heads=())):  # other steps may share a head
                self._remove(array)
            return Scalars("computed", {})

    def _copy(self, array: Array) -> Array:
        with self._locks.setdefault(array.path, threading.Lock()):
            if array.path not in self._copied:
                try:
                    self._copied[array.path] = self._write(array)
                except DamagedRunError:
                    if self._skip_damaged:  # or else the whole copy is removed
                        self._remove(array)
                    raise
        return self._copied[array.path]

    def _write(self, array: Array) -> Array:
        if array.path in self._direct:
            return array
        values, folder = self._source.array(array), self._writer.container.folder
        if not isinstance(values, DerivedArray):
            folder.copy_chunks(array, values.chunk)
            return array
        writer = ArrayWriter(folder, array.path, array.dims, len(values))
        for block in values.blocks():
            writer.append(block)
        return writer.finish()

    def _remove(self, array: Array) -> None:
        files = self._writer.container.files
        files.delete(list(files.walk(array.path)))
