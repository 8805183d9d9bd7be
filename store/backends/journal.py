"""The order of writes that keeps a run whole: committing, sealing, and replacing one run by another.

A replacement is built as a draft inside the old run's folder, and takes over in one atomic write: of the manifest's
head, or of the sealed file. Moving its chunks and deleting the old ones comes after that. Readers do not need it
done, and if a kill stops it, the next writer finishes it.
"""

import logging
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ...common.errors import PenultError
from ...common.files import ScratchFolder
from ..errors import ConflictError, DamagedRunError, NotARunError, RunNotFoundError
from ..format.contents import Contents, arrays_in
from ..format.manifest import HEAD_KEY, Manifest
from ..format.schema import ARRAY_FOLDERS, AnyRecord, Array, Closed, Detach, Header
from .container import DRAFTS, Container, draft_key
from .files import CLAIM_KEY, TEMPORARY_SUFFIX, FileTree, Subfolder, is_remote
from .local import LocalFiles
from .zarr_folder import ZarrFolder, keys_of

# Nothing else in a run's folder is ever deleted.
_OWN_FILE = re.compile(
    rf"(({'|'.join(ARRAY_FOLDERS)})/(.+/)?(c\.[\d.]+|zarr\.json)|zarr\.json|manifest/(zarr\.json|\w+\.jsonl))(\.tmp)?"
    r"|sealing\.tmp"
)
# What file browsers and NFS leave in any folder.
_LITTER = re.compile(r"(.*/)?(\.DS_Store|\._[^/]*|Thumbs\.db|desktop\.ini|\.directory|\.nfs[0-9a-f]+)")


class CopySource(NamedTuple):
    """Lets a copy's chunks go straight into its HDF5 file, and not through the parts."""

    unwritten: Collection[str]  # the paths of the arrays that were committed without their chunks
    read_chunk: Callable[[Array, int], np.ndarray]
    progress: Callable[[int, int], None] | None


class Journal:
    """The sole writer of `target`, until `release`. `container` is where writes go now: the target, or a draft."""

    manifest: Manifest
    contents: Contents

    def __init__(self, target: Container) -> None:
        self._target = self.container = target
        self.is_new = self.is_open = True
        self.was_interrupted = self._takes_over_early = self._is_unreadable = False
        self._held = ExitStack()
        self._held.enter_context(target.root.claim())

    def release(self) -> None:
        self.is_open = False
        self._held.close()

    def stored(self, overwrite: bool) -> Contents | None:
        """The run that is there, once what a killed writer left half done is finished.

        With `overwrite`, one of Penult's that does not open gives None, and `begin` keeps it like any old run.
        """
        target = self._target
        try:
            self.manifest, self.contents = target.load()
        except (RunNotFoundError, DamagedRunError, NotARunError) as error:
            if target.was_a_run():
                if not overwrite:
                    problem = f"{target.address} is empty, or its manifest is damaged or lost"
                    raise DamagedRunError(f"{problem}: write to a new run, or ask to overwrite it.") from error
                self._is_unreadable = True
            elif isinstance(error, RunNotFoundError):
                self._require_no_other_files()
            else:
                raise
            return None
        is_sealed = self._is_sealed()
        self.was_interrupted = not self.contents.complete or (is_sealed and target.has_folder)
        self._tidy(is_sealed)
        return self.contents

    def _require_no_other_files(self) -> None:
        for key in self._target.root.walk():
            is_leftover = key.startswith("manifest/") and key.endswith(TEMPORARY_SUFFIX)
            if is_leftover or key.startswith((CLAIM_KEY, DRAFTS)) or _LITTER.fullmatch(key):
                continue
            # Beside a sealed run, only chunks that have lost their manifest are at risk.
            if not self._target.sealed or _OWN_FILE.fullmatch(key):
                raise ConflictError(
                    f"{self._target.root.address} holds files, such as {key}, but no run's manifest: "
                    "choose a new or empty folder."
                )

    def extend(self) -> None:
        """Go on with the stored run."""
        self.is_new, target = False, self._target
        self._delete_drafts()
        if target.sealed and not target.has_folder:
            self._require_no_other_files()
            # The sealed file's own contents must go on describing that file alone.
            self.manifest = Manifest.parse(target.sealed.manifest.whole(), target.files)
            self.contents = Contents(self.contents.records)
            target.files.write(HEAD_KEY, self.manifest.whole(), atomic=True)
        self._prepare_folder()

    def begin(self, header: Header, old: Contents | None, *, resume: bool, early: bool) -> None:
        """Start a run in place of `old`, which stays until `finish` or, if `early`, until the first step."""
        target = self._target
        if old and not old.complete:
            self._delete_run()
        elif old or self._is_unreadable:
            ids = {each.header.id for each in (old, target.sealed and target.sealed.contents) if each}
            header = replace(header, replaces=tuple(sorted(ids)) or ("unknown",))
            self._takes_over_early = early
            if resume and self._resume_draft(header):
                return
            if not resume:
                self._held.callback(self._abandon_draft)
        self._delete_drafts()
        if header.job and target.format == "hdf5" and is_remote(target.location):
            # Parts in the bucket would travel up, down to be sealed, and up again.
            scratch = self._held.enter_context(ScratchFolder())
            self.container = target.draft_in(LocalFiles(Path(scratch)))
        elif header.replaces:
            self.container = target.draft_in(Subfolder(target.root, draft_key(header)))
        self.manifest, self.contents = Manifest(), Contents([header])
        self.manifest.append([header], self.container.files)
        self._prepare_folder()

    def _resume_draft(self, header: Header) -> bool:
        for files in self._drafts():
            with suppress(PenultError):
                draft = self._target.draft_in(files)
                manifest, contents = draft.load()
                if replace(contents.header, id=header.id) == header:
                    self.container, self.manifest, self.contents = draft, manifest, contents
                    self._prepare_folder()
                    return True
        return False

    def _prepare_folder(self) -> None:
        self.container.has_folder = True
        self.container.folder = ZarrFolder(self.container.files, self.contents.header.compressed)
        if self.container.format == "zarr":
            self.container.folder.write_root()

    def commit(self, records: Sequence[AnyRecord]) -> None:
        """Commit records whose chunks are written, all or none."""
        if self.container.format == "zarr":
            arrays = (array for record in records for array in arrays_in(record))
            self.container.folder.write_metadata({a: None for a in arrays if a.path not in self.contents.arrays})
        try:
            for record in records:  # first, since one that contradicts the run would leave it unreadable
                self.contents.apply(record)
            self.manifest.append(records, self.container.files)
        except BaseException:
            # An interrupt or a lost reply may have come after the commit itself. Only the storage knows.
            self.is_open = False
            self.manifest, self.contents = self.container.load()
            self.is_open = True
            raise
        if self.container.is_draft and self._takes_over_early and self.contents.steps:
            self._take_over()
            with self._unless_in_use():
                self._tidy(is_sealed=False)

    def _take_over(self) -> None:
        if self._is_unreadable and self.container.format == "hdf5":
            self._seal()  # no parts can be read beside a damaged file
        self._target.root.write(HEAD_KEY, self.manifest.whole(), atomic=True)
        self.manifest, self.container = self._target.load()[0], self._target

    def finish(self, source: CopySource | None = None) -> None:
        """Close the run, seal it if it is HDF5, and let it take over if it is a draft."""
        container, target = self.container, self._target
        if not self.contents.closed:
            if container.format == "zarr":
                self._write_series()
            self.commit([Closed()])
        is_sealed = self._is_sealed()
        if container.format == "zarr":
            if container.is_draft:
                self._take_over()
        elif not is_sealed:
            # Unless the file itself was asked for, the parts hold the run until it can be sealed.
            must_seal = container.is_draft or (self.contents.header.job and not target.sealed)
            with nullcontext() if must_seal else self._unless_in_use():
                self._seal(source)
                is_sealed = True
        with self._unless_in_use():
            self._tidy(is_sealed)

    def _write_series(self) -> None:
        folder, series = self.container.folder, self.contents.series_arrays()
        for array, values, _ in series:
            folder.write_chunks(array, values)
        folder.write_metadata({array: name for array, _, name in series})
        if any(isinstance(record, Detach) for record in self.contents.records):
            stale = set(folder.files.walk("series")) - keys_of([array for array, _, _ in series])
            folder.files.delete([key for key in stale if _OWN_FILE.fullmatch(key)])

    def _is_sealed(self) -> bool:
        sealed = self._target.sealed
        return bool(sealed and sealed.manifest.digest() == self.manifest.digest())

    def _seal(self, source: CopySource | None = None) -> None:
        from .sealing import write_hdf5

        def read_chunk(array: Array, index: int) -> np.ndarray:
            if source and array.path in source.unwritten:
                return source.read_chunk(array, index)
            return self.container.read_chunk(array, index, self.contents.places[array.path])

        with self._target.file.staged(self._target.root) as path:
            write_hdf5(path, self.manifest, self.contents, read_chunk, source.progress if source else None)
            if self._is_unreadable and self.container.is_draft:
                self._target.root.delete([HEAD_KEY])  # of the old parts, which would keep the new file from opening
                self._target.has_folder = True
        self.container = self._target

    @contextmanager
    def _unless_in_use(self) -> Iterator[None]:
        """Windows neither replaces nor deletes a file that a reader has open."""
        try:
            yield
        except PermissionError as error:
            if getattr(error, "winerror", None) is None:
                raise
            logging.getLogger("penult").warning(
                "Another program has a file of %s open, so its writer could not tidy up. The run is whole: "
                "see `penult info` before you copy it.",
                self._target.address,
            )

    def _tidy(self, is_sealed: bool) -> None:
        """Bring the target's files in line with its manifest."""
        target, manifest, contents = self._target, self.manifest, self.contents
        prefix = draft_key(contents.header)
        draft = Subfolder(target.root, prefix)
        drafted = list(draft.walk()) if contents.header.replaces else []
        if is_sealed:
            if target.has_folder or drafted:
                self._clear_folder(manifest)
        elif drafted:
            series = [array for array, _, _ in contents.series_arrays()] if contents.closed else []
            wanted = keys_of([*contents.arrays.values(), *series])
            target.root.move({f"{prefix}/{key}": key for key in drafted if key in wanted})
            self._delete_own_files(wanted.union(manifest.keys()))
        if drafted:
            # Its head goes last: while that is there, readers know that the move is unfinished.
            draft.delete([key for key in draft.walk() if key != HEAD_KEY])
            draft.delete([HEAD_KEY])

    def _delete_own_files(self, kept: set[str]) -> None:
        root = self._target.root
        keys = [key for key in root.walk() if key not in kept]
        root.delete([key for key in keys if _OWN_FILE.fullmatch(key)])
        with suppress(OSError):
            root.delete([key for key in keys if _LITTER.fullmatch(key)])

    def _clear_folder(self, meanwhile: Manifest) -> None:
        """The head goes last and needs no other file, so that a kill at any moment leaves a valid run."""
        self._target.root.write(HEAD_KEY, meanwhile.whole(), atomic=True)
        self._delete_own_files({HEAD_KEY})
        self._target.root.delete([HEAD_KEY])
        self._target.has_folder = False

    def _drafts(self) -> list[FileTree]:
        root = self._target.root
        prefixes = {"/".join(key.split("/")[:2]) for key in root.walk("manifest") if key.startswith(DRAFTS)}
        return [Subfolder(root, prefix) for prefix in sorted(prefixes)]

    def _delete_drafts(self) -> None:
        for draft in self._drafts():
            draft.delete([HEAD_KEY])  # first, so that what a kill leaves of it is never resumed
            draft.delete(list(draft.walk()))

    def _abandon_draft(self) -> None:
        # It may have taken over just before an interrupt, which `stored` finds out. The next writer tries again.
        if self.container.is_draft:
            with suppress(OSError, PenultError):
                self.stored(overwrite=self._is_unreadable)
                self._delete_drafts()
            self.container = self._target

    def _delete_run(self) -> None:
        target = self._target
        if target.sealed:
            target.file.delete([""])
            target.sealed = None
        self._clear_folder(Manifest.of([self.contents.header]))

    def discard(self) -> None:
        """Remove what this writer, or an earlier attempt at the same job, began."""
        if self.container.is_draft:
            self._abandon_draft()
        else:
            self._delete_run()
