"""Writing a run: claims it, commits steps and logs to its manifest, and seals an HDF5 run on closing."""

from __future__ import annotations

import errno
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
from msgspec.structs import replace

from ..common.arrays import as_numpy
from ..common.errors import InputError, PenultError
from ..common.wording import listed
from .annotations import write_annotations
from .backends.container import Address, Container
from .backends.files import CLAIM_KEY, TEMPORARY_SUFFIX
from .backends.zarr_folder import ZarrFolder
from .checks import checked_name, checked_scalar, checked_step
from .errors import ConflictError, RunNotFoundError, StorageError
from .format.chunks import content_digest, slug
from .format.contents import Contents, arrays_in
from .format.manifest import HEAD_KEY, Manifest
from .format.schema import (
    ARRAY_FOLDERS,
    AnyRecord,
    Array,
    Closed,
    Declaration,
    Detach,
    Header,
    NewProvenance,
    Provenance,
    Rewind,
    Scalar,
    Scalars,
    StepInfo,
)
from .run import Run
from .series.roles import checked_role
from .sharing.scrubbing import clean_provenance, without_location
from .step_writer import StepWriter

_OWN_FOLDERS = tuple(f"{folder}/" for folder in (*ARRAY_FOLDERS, "manifest"))
_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def create_run(
    address: Address,
    *,
    step_unit: str | None = None,
    dtype: Any = None,
    compress: bool = False,
    provenance: Provenance | Mapping[str, Any] | None = None,
    overwrite: bool = False,
    job: str | None = None,
) -> RunWriter:
    """Start a run, or continue the one at `address`. A name that ends in .h5 or .hdf5 is HDF5, any other Zarr.

    `step_unit` says what steps count: "epoch" unless told, or "update", or a word of your own.
    `dtype` narrows activations to float16 or float32; by default they keep their precision.
    `overwrite` first empties an existing run; it never deletes anything that is not a run.
    `job` names all-or-nothing work such as a copy: the result opens only once it is closed without an error,
    and until then only the same job can continue it.
    """
    if dtype is not None and str(getattr(dtype, "__name__", dtype)) not in ("float16", "float32", "float64"):
        raise InputError(f"Activations are stored as float16, float32 or float64, not {dtype}.")
    unit = checked_name(step_unit or "epoch", "step unit")
    header = Header(uuid.uuid4().hex, unit, clean_provenance(provenance), compress, job)
    return RunWriter(Container(address), header, None if dtype is None else np.dtype(dtype), step_unit, overwrite)


class RunWriter:
    """Made by `create_run`. Every call that returns has been committed."""

    def __init__(
        self,
        container: Container,
        header: Header,
        dtype: np.dtype | None,
        step_unit: str | None,
        overwrite: bool,
    ) -> None:
        self.container, self.address, self._dtype = container, container.address, dtype
        # By group and content digest; the empty digest gives the group's first array.
        self._stored_heads: dict[tuple[str, str], Array] = {}
        self._in_step = False
        self._open = True
        with ExitStack() as claim, self._writing():
            claim.enter_context(container.files.claim())
            self._start(header, step_unit, overwrite)
            self._claim = claim.pop_all()

    def _start(self, header: Header, step_unit: str | None, overwrite: bool) -> None:
        container = self.container
        try:
            self._manifest, self.contents = container.load()
        except RunNotFoundError:
            self.is_new = True
        else:
            self.is_new = overwrite
            if overwrite:
                self._delete_run()
            else:
                self._check_continuation(header, step_unit)
        if not container.has_folder:
            for key in container.files.walk():
                if key != CLAIM_KEY and not (key.startswith("manifest/") and key.endswith(TEMPORARY_SUFFIX)):
                    raise ConflictError(
                        f"{container.files.address} holds files, such as {key}, but no run's manifest: "
                        "choose a new or empty folder."
                    )
        if self.is_new:
            self._manifest, self.contents = Manifest(), Contents([header])
            self._manifest.append([header], container.files)
        elif container.sealed and self.contents is container.sealed.contents:
            # The sealed file's own contents must go on describing that file alone.
            self.contents = Contents(self.contents.records)
            self._manifest = Manifest.parse(self._manifest.whole(), container.files)
            container.files.write(HEAD_KEY, self._manifest.whole(), atomic=True)
        container.folder = ZarrFolder(container.files, self.contents.header.compressed)
        if container.format == "zarr":
            container.folder.write_root()
        self._index_heads(list(self.contents.arrays.values()))

    def _check_continuation(self, asked: Header, step_unit: str | None) -> None:
        stored = self.contents.header
        # A job that was stopped while it cleared its parts away has only that left to do.
        is_clearing = (
            stored.job == asked.job and self.contents.closed and self.container.sealed and self.container.has_folder
        )
        if asked.job and self.contents.complete and not is_clearing:
            problem = "already exists"
        elif not self.contents.complete and stored.job != asked.job:
            problem = "is an unfinished copy or import of something else"
        elif step_unit and step_unit != stored.step_unit:
            problem = f"counts its steps by {stored.step_unit}, not by {step_unit}"
        elif len({stored.provenance.signature, asked.provenance.signature} - {None}) > 1:
            problem = f"was recorded from another architecture ({stored.provenance.model})"
        else:
            return
        raise ConflictError(f"{self.address} {problem}: write to a new run, or ask to overwrite it.")

    def _index_heads(self, arrays: Sequence[Array]) -> None:
        for array in arrays:
            if array.path.startswith("heads/"):
                group = array.path.rpartition("/")[0]
                self._stored_heads.setdefault((group, ""), array)
                self._stored_heads[group, content_digest(array)] = array

    @contextmanager
    def _writing(self) -> Iterator[None]:
        if not self._open:
            raise InputError(f"The writer of {self.address} is closed: call create_run again to continue the run.")
        try:
            yield
        except OSError as error:
            # The caller's own code runs inside a step, and its missing files are not the run's.
            if isinstance(error, PenultError) or (self._in_step and error.errno not in _OUT_OF_SPACE):
                raise
            cause = error.strerror or error
            raise StorageError(f"Cannot write to {self.address} ({cause}). What it held before is intact.") from error

    @property
    def steps(self) -> list[int]:
        return sorted(self.contents.steps)

    @property
    def run(self) -> Run:
        """What has been committed so far, for reading. It reads no file to open: take it anew after each write."""
        return Run.showing(self.container, self._manifest, self.contents)

    def commit(self, records: Sequence[AnyRecord]) -> None:
        """Commit records whose chunks are written, all or none."""
        with self._writing():
            arrays = [array for record in records for array in arrays_in(record)]
            new = [array for array in arrays if array.path not in self.contents.arrays]
            if self.container.format == "zarr":
                self.container.folder.write_all_metadata(new)
            try:
                self._manifest.append(records, self.container.files)
                for record in records:
                    self.contents.apply(record)
            except BaseException:
                # An interrupt or a lost reply may have come after the commit itself. Only the storage knows.
                self._open = False
                self._manifest, self.contents = self.container.load()
                self._open = True
                raise
            self._index_heads(new)

    @contextmanager
    def step(
        self,
        step: int,
        *,
        epoch: float | None = None,
        updates: int | None = None,
        fingerprint: str | None = None,
        checkpoint: str | None = None,
        checkpoint_digest: str | None = None,
    ) -> Iterator[StepWriter]:
        """Write several probes, layers and scalars of a step so that they appear together or not at all."""
        self._require_no_open_step()
        info = StepInfo(
            None if epoch is None else float(epoch),
            None if updates is None else int(updates),
            fingerprint,
            None if checkpoint is None else str(checkpoint),
            checkpoint_digest,
        )
        with ExitStack() as stack:
            stack.callback(setattr, self, "_in_step", False)
            stack.enter_context(self._writing())
            writer = StepWriter(
                self.container, self.contents, self._stored_heads, self._dtype, checked_step(step), info
            )
            self._in_step = True
            try:
                yield writer
                self.commit(writer.finish())
            except BaseException:
                with suppress(OSError, PenultError):
                    for path in writer.paths - self.contents.arrays.keys() if self._open else ():
                        self.container.files.delete(list(self.container.files.walk(path)))
                raise

    def _require_no_open_step(self) -> None:
        if self._in_step:
            raise InputError("A step is being written: finish it first.")

    def add(
        self,
        step: int,
        activations: Any,
        *,
        epoch: float | None = None,
        updates: int | None = None,
        fingerprint: str | None = None,
        checkpoint: str | None = None,
        **details: Any,
    ) -> None:
        """Store one probe's activations at one step. `details` are those of `StepWriter.add`: labels, weight, ..."""
        with self.step(step, epoch=epoch, updates=updates, fingerprint=fingerprint, checkpoint=checkpoint) as writer:
            writer.add(activations, **details)

    def log(self, step: int, **scalars: Any) -> None:
        """Store values that the training reported, such as `test_loss=0.41`. A later value replaces an earlier."""
        self.log_series({name: {step: value} for name, value in scalars.items()})

    def log_series(
        self,
        series: Mapping[str, Mapping[int, Any]],
        *,
        roles: Mapping[str, str] | None = None,
        declared: Mapping[str, Declaration] | None = None,
        source: str | None = None,
        source_digest: str | None = None,
        replacing: Detach | None = None,
    ) -> None:
        """Store whole series, by name and step, in one commit.

        `roles` and `declared` say what a series is, in place of what its name suggests. Values that were stored under
        the same `source_digest`, and are not given again, are withdrawn. `replacing` is detached in the same commit.
        """
        contents = Contents([*self.contents.records, replacing]) if replacing else self.contents
        own = contents.logged_from(source_digest) if source_digest else set()
        changed: dict[str, list[tuple[int, Scalar | None]]] = {}
        for name, step in sorted(own):
            if step not in series.get(name, ()):
                changed.setdefault(name, []).append((step, None))
        for name, values in series.items():
            stored = contents.series.get(name, {}).get("logged", {})
            for step, value in ((checked_step(s), checked_scalar(name, v)) for s, v in values.items() if v is not None):
                # A log keeps values that another gave too, so that they stay if that one is detached.
                if repr(stored.get(step)) != repr(float(value)) or (source_digest and (name, step) not in own):
                    changed.setdefault(name, []).append((step, value))
        told = dict(declared or {})
        for name, role in (roles or {}).items():
            told[name] = replace(told.get(name, Declaration()), role=checked_role(role))
        records: list[AnyRecord] = [replacing] if replacing else []
        if (told := contents.not_yet_declared(told)) or changed:
            records.append(Scalars("logged", changed, {}, source and without_location(source), source_digest, told))
        if records:
            self.commit(records)

    def annotate(
        self,
        probe: str,
        sample_ids: Any,
        *,
        previews: Iterable[str | bytes | None] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """Store what samples look like, and columns that describe them. What was stored for a sample is replaced.

        Args:
            probe: A probe that the run holds.
            sample_ids: Ids of that probe or of its data set, in any order, each once.
            previews: For each id its text, or the bytes of a small PNG, JPEG or WebP file, or None.
            metadata: By column name, a number, a text or None for each id.

        Example:
            >>> writer.annotate("train", [4, 7], previews=["Who wrote it?", "Where is it?"], metadata={"age": [3, 9]})
        """
        self._require_no_open_step()
        run, given = self.run, as_numpy(sample_ids).tolist()
        own = [*run.sample_ids(probe).tolist(), *run.scored_rows(probe).sample_ids.tolist()]
        known = dict(zip(map(str, own), own, strict=True))  # a file gives whole numbers as text
        if not isinstance(given, list) or not given or len(set(map(str, given))) < len(given):
            raise InputError("Give a list of sample ids, with each id once.")
        if unknown := [str(id_) for id_ in given if str(id_) not in known]:
            raise InputError(f"Probe {probe!r} has no sample {listed(unknown, 3)}: its ids look like {own[0]!r}.")
        path = f"annotations/{slug(probe)}/{len(self.contents.annotations)}"
        ids = [known[str(id_)] for id_ in given]
        with self._writing():
            columns = {} if metadata is None else metadata
            self.commit([write_annotations(self.container.folder, path, probe, ids, previews, columns)])

    def set_provenance(self, provenance: Provenance | Mapping[str, Any]) -> None:
        """Replace what the run says of its training, as when it is taken up with more epochs."""
        if (cleaned := clean_provenance(provenance)) != self.contents.provenance:
            self.commit([NewProvenance(cleaned)])

    def rewind(self, to: int | None) -> None:
        """Supersede every step and value after step `to`, or all of them if None. Nothing is deleted."""
        self._require_no_open_step()
        to = None if to is None else checked_step(to)
        logged = (step for origins in self.contents.series.values() for values in origins.values() for step in values)
        if any(to is None or step > to for step in (*self.contents.steps, *logged)):
            self.commit([Rewind(to)])

    def flush(self) -> None:
        """Nothing is held back, so there is nothing to wait for."""

    def close(self) -> None:
        """Finish, and let other writers in. An HDF5 run becomes its single file."""
        with self._claim:
            if not self._open:
                return
            try:
                with self._writing():
                    self._finish()
            finally:
                self._open = False

    def _finish(self) -> None:
        container = self.container
        if not self.contents.closed:
            if container.format == "zarr":
                for array, values, name in self.contents.series_arrays():
                    container.folder.write_chunks(array, values)
                    container.folder.write_metadata(array, name)
            self.commit([Closed()])
        if container.format == "hdf5":
            if not container.sealed or container.sealed.manifest.digest() != self._manifest.digest():
                from .backends.sealing import write_hdf5

                def read_chunk(array: Array, index: int) -> np.ndarray:
                    return container.read_chunk(array, index, self.contents.places[array.path])

                with container.file.staged(container.files) as path:
                    write_hdf5(path, self._manifest, self.contents, read_chunk)
            self._clear_folder(self._manifest)

    def _clear_folder(self, meanwhile: Manifest) -> None:
        """The head goes last and needs no other file, so that a kill at any moment leaves a valid run."""
        files = self.container.files
        files.write(HEAD_KEY, meanwhile.whole(), atomic=True)
        own = [
            key
            for key in files.walk()
            if key.startswith(_OWN_FOLDERS) or key == "zarr.json" or key.endswith(TEMPORARY_SUFFIX)
        ]
        files.delete([key for key in own if key not in (HEAD_KEY, CLAIM_KEY)])
        files.delete([HEAD_KEY])

    def _delete_run(self) -> None:
        container = self.container
        if container.sealed:
            container.file.delete([""])
        empty = Manifest()
        empty.append([self.contents.header], container.files)
        self._clear_folder(empty)
        container.sealed, container.has_folder = None, True

    def discard(self) -> None:
        """Close, and remove the run if this writer or an earlier attempt at the same job began it."""
        with self._claim:
            if self._open and (self.is_new or not self.contents.complete):
                with self._writing():
                    self._delete_run()
                self._open = False
            self.close()

    def __enter__(self) -> RunWriter:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            self.close()
        elif self._open and self.contents.complete:
            # What was committed stays readable even if closing fails, and the first error is the one to show.
            with suppress(PenultError):
                self.close()
        else:
            self._open = False
            self._claim.close()
