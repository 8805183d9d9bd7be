"""Writing a run: claims it, commits steps and logs to its manifest, and seals an HDF5 run on closing."""

from __future__ import annotations

import errno
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import count
from typing import Any, Literal

import numpy as np

from ..common.errors import InputError, PenultError
from .annotations import as_stored_ids, write_annotations
from .backends.container import Address, Container
from .backends.journal import CopySource, Journal
from .checks import checked_name, checked_scalar, checked_step
from .errors import ConflictError, DamagedRunError, StorageError
from .format.chunks import content_digest, slug
from .format.contents import Contents, arrays_in
from .format.schema import (
    AnyRecord,
    Array,
    Declaration,
    Header,
    NewProvenance,
    Provenance,
    Rewind,
    Scalar,
    Scalars,
    StepInfo,
)
from .run import Run
from .sharing.scrubbing import clean_provenance, without_location
from .step_writer import StepWriter

_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def create_run(
    address: Address,
    *,
    step_unit: str | None = None,
    dtype: Any = None,
    compress: bool = False,
    provenance: Provenance | Mapping[str, Any] | None = None,
    overwrite: bool = False,
    keep_old: Literal["until the first step", "until closed"] = "until the first step",
    job: str | None = None,
    resume: bool = False,
) -> RunWriter:
    """Start a run, or continue the one at `address`.

    Args:
        address: A path or an s3:// address. A name that ends in .h5 or .hdf5 is HDF5, any other Zarr.
        step_unit: What steps count: "epoch" unless told, or "update", or a word of your own.
        dtype: Narrows activations to float16 or float32. By default they keep their precision.
        compress: Compress the chunks, which makes reading slower.
        provenance: Where the run came from: `model`, `settings`, and the other fields of `Provenance`.
        overwrite: Replace an existing run, even a damaged one. What another tool wrote is never replaced.
        keep_old: How long a run that is being overwritten stays: "until the first step", so that the new one can be
            watched, or "until closed" without an error. Until then an error or a kill leaves it whole.
        job: Names all-or-nothing work, such as a copy. The result opens, and replaces an old run, only once it is
            closed without an error.
        resume: With `overwrite`, go on with what an interrupted attempt at the same `job` wrote.

    Example:
        >>> with create_run("new.zarr") as writer:
        ...     writer.add(1, activations, labels=labels, weight=weight)
        >>> list(open_run("new.zarr").series_info)
        ['train_loss', 'train_accuracy']
    """
    if dtype is not None and str(getattr(dtype, "__name__", dtype)) not in ("float16", "float32", "float64"):
        raise InputError(f"Activations are stored as float16, float32 or float64, not {dtype}.")
    if keep_old not in ("until the first step", "until closed"):
        raise InputError(f"keep_old is 'until the first step' or 'until closed', not {keep_old!r}.")
    unit = checked_name(step_unit or "epoch", "step unit")
    header = Header(uuid.uuid4().hex, unit, clean_provenance(provenance), compress, job)
    container, resume = Container(address), resume and job is not None
    with _naming_write_errors(container.address), ExitStack() as on_error:
        journal = Journal(container)
        on_error.callback(journal.release)
        old = journal.stored(overwrite)
        is_same_job = old and job and old.header.job == job and journal.was_interrupted
        if old and not overwrite and not is_same_job:
            _check_continuation(container.address, old, header, step_unit)
        if old and (not overwrite or (resume and is_same_job)):
            journal.extend()
        else:
            journal.begin(header, old, resume=resume, early=not job and keep_old == "until the first step")
        on_error.pop_all()
    return RunWriter(journal, None if dtype is None else np.dtype(dtype))


def _check_continuation(address: str, stored: Contents, asked: Header, step_unit: str | None) -> None:
    if not stored.complete:
        problem = "is an unfinished copy or import of something else"
    elif asked.job:
        problem = "already exists"
    elif step_unit and step_unit != stored.header.step_unit:
        problem = f"counts its steps by {stored.header.step_unit}, not by {step_unit}"
    elif len({stored.provenance.signature, asked.provenance.signature} - {None}) > 1:
        problem = f"was recorded from another architecture ({stored.provenance.model})"
    else:
        return
    raise ConflictError(f"{address} {problem}: write to a new run, or ask to overwrite it.")


@contextmanager
def _naming_write_errors(address: str, only: Collection[int] | None = None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, PenultError) or (only and error.errno not in only):
            raise
        raise StorageError(f"Cannot write to {address} ({error.strerror or error}). Nothing stored is lost.") from error


class RunWriter:
    """Adds to a run. Made by `create_run`. What a call has stored when it returns outlasts a kill or a full disk.

    Example:
        >>> writer = create_run("new.h5")
        >>> for epoch in (1, 2, 3):
        ...     writer.add(epoch, activations * epoch, labels=labels, weight=weight)
        ...     writer.log(epoch, val_loss=1 / epoch)
        >>> writer.rewind(2)
        >>> writer.close()
        >>> open_run("new.h5").steps
        [1, 2]
    """

    def __init__(self, journal: Journal, dtype: np.dtype | None) -> None:
        self._journal, self._dtype = journal, dtype
        self.address, self.is_new = journal.container.address, journal.is_new
        # By group and content digest; the empty digest gives the group's first array.
        self._stored_heads: dict[tuple[str, str], Array] = {}
        self._index_heads(self.contents.arrays.values())
        self._in_step = False

    @property
    def container(self) -> Container:
        return self._journal.container

    @property
    def contents(self) -> Contents:
        return self._journal.contents

    @property
    def is_replacing(self) -> bool:
        """Whether the run that this one overwrites is still in place. `discard` then leaves it as it was."""
        return self.container.is_draft and bool(self.contents.header.replaces)

    def _index_heads(self, arrays: Iterable[Array]) -> None:
        for array in arrays:
            if array.path.startswith("heads/"):
                group = array.path.rpartition("/")[0]
                self._stored_heads.setdefault((group, ""), array)
                self._stored_heads[group, content_digest(array)] = array

    def _writing(self, only: Collection[int] | None = None) -> AbstractContextManager[None]:
        if not self._journal.is_open:
            raise InputError(f"The writer of {self.address} is closed: call create_run again to continue the run.")
        return _naming_write_errors(self.address, only)

    @property
    def steps(self) -> list[int]:
        return sorted(self.contents.steps)

    @property
    def run(self) -> Run:
        """What has been committed so far, for reading. It reads no file to open: take it anew after each write."""
        return Run.showing(self.container, self._journal.manifest, self.contents)

    def commit(self, records: Sequence[AnyRecord]) -> None:
        """Internal: commit records whose chunks are written, all or none."""
        with self._writing():
            self._journal.commit(records)
        self._index_heads(array for record in records for array in arrays_in(record))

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
        """Write several probes, layers and values of a step, so that they appear together or not at all.

        Args:
            step: Its number, in the run's step unit.
            epoch, updates: How far the training had come. They let a log that counts in either unit be attached.
            fingerprint: A checksum of the weights. Adding to a step that has another one is refused.
            checkpoint: The file that holds these weights. Of an absolute path only the name is kept.
            checkpoint_digest: A checksum of that file.

        Example:
            >>> with writer.step(2, checkpoint="epoch_2.pt") as step:
            ...     step.add(activations, probe="train")
            ...     step.add(activations[:20], probe="test")
        """
        self._require_no_open_step()
        info = StepInfo(
            None if epoch is None else float(epoch),
            None if updates is None else int(updates),
            fingerprint,
            None if checkpoint is None else without_location(str(checkpoint)),
            checkpoint_digest,
        )
        with ExitStack() as stack:
            stack.callback(setattr, self, "_in_step", False)
            # The caller's own code runs inside a step, and its missing files are not the run's.
            stack.enter_context(self._writing(only=_OUT_OF_SPACE))
            writer = StepWriter(
                self.container, self.contents, self._stored_heads, self._dtype, checked_step(step), info
            )
            self._in_step = True
            try:
                yield writer
                self.commit(writer.finish())
            except BaseException:
                with suppress(OSError, PenultError):
                    for path in writer.paths - self.contents.arrays.keys() if self._journal.is_open else ():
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
        """Store one probe's activations at one step.

        Args:
            step, epoch, updates, fingerprint, checkpoint: As for `RunWriter.step`.
            activations: Rows by units, of any array library. For a step larger than memory, an iterable of row blocks.
            **details: `labels`, `weight`, `bias`, `probe`, `layer` and the other options of `StepWriter.add`.
        """
        with self.step(step, epoch=epoch, updates=updates, fingerprint=fingerprint, checkpoint=checkpoint) as writer:
            writer.add(activations, **details)

    def log(self, step: int, **scalars: Any) -> None:
        """Store what the training reported at `step`: `scalars` such as `test_loss=0.41`. They replace earlier ones."""
        self.log_series({name: {step: value} for name, value in scalars.items()})

    def log_series(
        self, series: Mapping[str, Mapping[int, Any]], *, declared: Mapping[str, Declaration] | None = None
    ) -> None:
        """Store whole series in one commit. A later value replaces an earlier one.

        Args:
            series: Values by name and step. None stands for no value.
            declared: By name, what is known of a series, such as its role.

        Example:
            >>> writer.log_series({"val_f1": {1: 0.7, 2: 0.8}}, declared={"val_f1": Declaration(rows=500)})
        """
        changed: dict[str, list[tuple[int, Scalar | None]]] = {}
        for name, values in series.items():
            stored = self.contents.series.get(name, {}).get("logged", {})
            given = ((checked_step(step), checked_scalar(name, v)) for step, v in values.items() if v is not None)
            if pairs := [(step, value) for step, value in given if repr(stored.get(step)) != repr(float(value))]:
                changed[name] = [*pairs]
        if (told := self.contents.not_yet_declared(declared or {})) or changed:
            self.commit([Scalars("logged", changed, declared=told)])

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
        own = [*self.run.sample_ids(probe).tolist(), *self.run.scored_rows(probe).sample_ids.tolist()]
        ids = as_stored_ids(sample_ids, own, probe)
        # A partial copy has gaps in these numbers.
        paths = (f"annotations/{slug(probe)}/{number}" for number in count(len(self.contents.annotations)))
        path = next(path for path in paths if f"{path}/sample_ids" not in self.contents.arrays)
        with self._writing():
            columns = {} if metadata is None else metadata
            self.commit([write_annotations(self.container.folder, path, probe, ids, previews, columns)])

    def set_provenance(self, provenance: Provenance | Mapping[str, Any]) -> None:
        """Internal: replace what the run says of its training, as when it is taken up with more epochs."""
        if (cleaned := clean_provenance(provenance)) != self.contents.provenance:
            self.commit([NewProvenance(cleaned)])

    def rewind(self, to: int | None) -> None:
        """Set aside every step and value after step `to`, or all of them if that is None.

        Nothing is deleted: `open_run(address, history=0)` still shows them.
        """
        self._require_no_open_step()
        to = None if to is None else checked_step(to)
        logged = (step for origins in self.contents.series.values() for values in origins.values() for step in values)
        if any(to is None or step > to for step in (*self.contents.steps, *logged)):
            self.commit([Rewind(to)])

    def close(self) -> None:
        """Finish, and let other writers in. An HDF5 run becomes its single file."""
        self._end(self._journal.finish)

    def close_copy(self, source: CopySource) -> None:
        """Internal: close, taking some chunks from `source`. If that proves damaged, the copy is removed."""

        def finish() -> None:
            try:
                self._journal.finish(source)
            except DamagedRunError:
                self._journal.discard()
                raise

        self._end(finish)

    def discard(self) -> None:
        """Close, and remove the run if this writer, or an earlier attempt at the same job, began it.

        Example:
            >>> writer = create_run("trial.zarr")
            >>> writer.discard()
            >>> "trial.zarr" in find_runs(".")
            False
        """
        self._end(self._journal.discard if self.is_new or not self.contents.complete else self._journal.finish)

    def _end(self, last_writes: Callable[[], None]) -> None:
        try:
            if self._journal.is_open:
                with self._writing():
                    last_writes()
        finally:
            self._journal.release()

    def __enter__(self) -> RunWriter:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            self.close()
        elif self.contents.complete and not self.container.is_draft:
            # What was committed stays readable even if closing fails, and the first error is the one to show.
            with suppress(PenultError):
                self.close()
        else:
            self._journal.release()
