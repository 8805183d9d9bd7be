"""Finds a run's manifest and chunks, whichever format and state it is in, and names what is damaged."""

import copy
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import numpy as np

from ...common.errors import InputError, PenultError
from ..errors import ConflictError, DamagedRunError, NotARunError, RunNotFoundError, StorageError
from ..format.chunks import checksum
from ..format.contents import Contents
from ..format.manifest import FORMAT_MARK, HEAD_KEY, Manifest, NewerFormatError
from ..format.schema import FORMAT_VERSION, MAX_MANIFEST_BYTES, Array, Closed, Header
from .files import SCHEME, Files, FileTree, LinkError, Subfolder, is_remote, is_web
from .hdf5_file import USER_BLOCK_BYTES, SealedFile, read_user_block
from .local import LocalFiles
from .remote.kept_chunks import KeptChunks
from .zarr_folder import ZarrFolder

Address = str | os.PathLike[str]
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
PARTS_SUFFIX = ".parts"
_MAX_HEAD_BYTES = MAX_MANIFEST_BYTES + 2**20
# Inside the manifest's folder, where Zarr readers do not look.
DRAFTS = "manifest/draft-"


def files_at(address: Address, suffix: str = "") -> Files:
    """Internal: the storage at an address, or at the same address with `suffix` added to its last part."""
    if is_remote(address):
        from .remote.files import RemoteFiles

        return RemoteFiles(str(address), suffix)
    if re.match(SCHEME, os.fspath(address)):
        raise InputError("An address needs two slashes, as in s3://bucket/run.zarr: give it as text, not as a Path.")
    return LocalFiles(Path(address), suffix)


def shown_address(address: Address) -> str:
    """Internal: a run's address as messages give it: without credentials."""
    return Container(address).address


def absolute_address(address: Address) -> str:
    """Internal: where a run can be opened from any working directory. It may hold credentials, so never show it."""
    return Container(address).location


def change_stamp(path: str) -> object:
    """Internal: changes whenever the run at a local path may have, and costs less than opening it."""
    stamps = []
    for file in (path, f"{path}/{HEAD_KEY}", f"{path}{PARTS_SUFFIX}/{HEAD_KEY}"):
        with suppress(OSError):
            status = os.lstat(file)
            stamps.append((file, status.st_ino, status.st_size, status.st_ctime_ns))
    return stamps


def draft_key(header: Header) -> str:
    """The folder in which this run is built, if it replaces another."""
    return DRAFTS + checksum(header.id.encode())


class Container:
    """A Zarr run is a folder. An HDF5 run is a sealed file, a folder of parts beside it, or both."""

    def __init__(self, address: Address) -> None:
        if not isinstance(address, str | os.PathLike):
            raise InputError(f"Expected a run or its path, not a value of type {type(address).__name__}.")
        address = os.fspath(address)
        if address.rstrip("/").lower().endswith(tuple(suffix + PARTS_SUFFIX for suffix in HDF5_SUFFIXES)):
            address = address.rstrip("/")[: -len(PARTS_SUFFIX)]
        self._given = address
        self.file = files_at(address)
        self.address = self.file.address
        self.location = address if is_remote(address) else os.path.abspath(os.path.expanduser(address))
        self._set_format(self.address.lower().endswith(HDF5_SUFFIXES) or os.path.isfile(self.location))
        self.sealed: SealedFile | None = None
        self.has_folder = self.has_newer_parts = False
        self.is_draft = False
        self.damage: set[str] = set()  # the places at which reads have failed; copies of this container share it
        self._id: str | None = None
        self._unmoved: ZarrFolder | None = None
        self._kept: KeptChunks | None = None

    def _set_format(self, is_hdf5: bool) -> None:
        self.format: Literal["zarr", "hdf5"] = "hdf5" if is_hdf5 else "zarr"
        self.root = files_at(self._given, PARTS_SUFFIX) if is_hdf5 else self.file
        self.files: FileTree = self.root
        self.folder = ZarrFolder(self.files, compressed=False)

    def draft_in(self, files: FileTree) -> "Container":
        """A run under the same name that lies in `files` alone."""
        draft = copy.copy(self)
        draft.files, draft.sealed, draft._unmoved, draft.is_draft = files, None, None, True
        return draft

    def _is_file_without_suffix(self) -> bool:
        """Download links often end in a number or in /content, which says nothing of the format."""
        if self.format == "hdf5" or not is_web(self.location) or self.file.address.lower().endswith(".zarr"):
            return False
        with suppress(NotARunError, OSError, StorageError):
            read_user_block(self.file)
            return True
        return False

    def is_same_as(self, other: "Container") -> bool:
        if is_remote(self.location) or is_remote(other.location):
            return self.address.rstrip("/") == other.address.rstrip("/")
        return os.path.realpath(self.location) == os.path.realpath(other.location)

    def load(self) -> tuple[Manifest, Contents]:
        """The newest committed state."""
        with self._naming_manifest_damage():
            if self._is_file_without_suffix():
                self._set_format(is_hdf5=True)
            try:
                state = self._load_folder()
            except ValueError:
                if self.format == "zarr":
                    raise
                state = self._load_folder()  # sealing may have cleared the parts in mid-read
            self.has_folder = state is not None
            # Read second: sealing puts the file in place before it removes the parts.
            self._load_sealed()
        if self.sealed and (not state or self._is_behind(state[1], self.sealed.contents)):
            state = self.sealed.manifest, self.sealed.contents
        if not state:
            raise RunNotFoundError(self._why_not_found())
        if self.format == "hdf5" and not self.sealed and state[1].header.job:
            # Every step of a copy may have arrived, but the file that was asked for has not.
            state[1].complete = any(isinstance(record, Closed) for record in state[1].records[:-1])
        header = state[1].header
        self._id = header.id
        self.has_newer_parts = not self.sealed or state[0].digest() != self.sealed.manifest.digest()
        self.folder = ZarrFolder(self.files, header.compressed)
        self._unmoved = (
            ZarrFolder(Subfolder(self.root, draft_key(header)), header.compressed) if header.replaces else None
        )
        return state

    def was_a_run(self) -> bool:
        """Whether what does not open here is plainly Penult's, or an empty .h5 file."""

        def start(files: Files, key: str) -> bytes | None:
            with suppress(FileNotFoundError, ValueError):
                return bytes(files.read_range(key, 0, USER_BLOCK_BYTES))
            return None

        if self.format == "hdf5" and (found := start(self.file, "")) is not None:
            return FORMAT_MARK in found or (not found and self.address.lower().endswith(HDF5_SUFFIXES))
        return any(FORMAT_MARK in (start(self.root, key) or b"") for key in (HEAD_KEY, "zarr.json"))

    def is_moving_in(self) -> bool:
        """Whether the run has taken over from another, but not all of its files are in place."""
        with suppress(OSError, ValueError):
            return bool(self._unmoved and self._unmoved.files.read(HEAD_KEY, _MAX_HEAD_BYTES)[:1] == b"{")
        return False

    def _is_behind(self, parts: Contents, sealed: Contents) -> bool:
        if parts.header == sealed.header:
            return len(parts.records) < len(sealed.records)
        if parts.header.id in sealed.header.replaces or sealed.header.id in parts.header.replaces:
            return parts.header.id in sealed.header.replaces
        raise ConflictError(f"{self.address} and {self.files.address} belong to different runs: move one of them away.")

    def _load_folder(self) -> tuple[Manifest, Contents] | None:
        on_the_web = is_web(self.location)
        is_plain_name = "?" not in self.location and self.location.lower().endswith(HDF5_SUFFIXES)
        if self.format == "hdf5" and on_the_web and not is_plain_name:
            return None  # such a link leads to the one file alone
        try:
            head = bytes(self.files.read(HEAD_KEY, _MAX_HEAD_BYTES))
        except FileNotFoundError:
            return None
        except PermissionError:
            # S3 denies what is missing to those who may not list.
            if self.format == "hdf5" and is_remote(self.location):
                return None
            raise
        if on_the_web and head.lstrip().startswith(b"<"):
            return None  # some servers answer every unknown address with a page
        manifest = Manifest.parse(head, self.files)
        return manifest, Contents(manifest.records())

    def _load_sealed(self) -> bool:
        """Whether the sealed file is another than the one last seen."""
        with suppress(FileNotFoundError):
            while self.format == "hdf5" and not self.is_draft:
                block = read_user_block(self.file)
                if self.sealed and block == self.sealed.user_block:
                    break
                try:
                    self.sealed = SealedFile(self.file, block)
                    return True
                except ValueError:
                    if read_user_block(self.file) == block:  # or else it was replaced in mid-read
                        raise
        return False

    def _why_not_found(self) -> str:
        if is_web(self.location):
            return f"There is no run at {self.address}: give the direct address of a .h5 file or a .zarr folder."
        if os.path.isdir(self.location) and os.listdir(self.location):
            return (
                f"{self.address} is not a Penult run, or has lost its {HEAD_KEY}: use `penult import` for arrays "
                "that other tools wrote, `penult replay` for checkpoints, and `penult batch` for a folder of runs."
            )
        return f"There is no run at {self.address}: check the path."

    @contextmanager
    def _naming_manifest_damage(self) -> Iterator[None]:
        try:
            yield
        except NotARunError:
            raise NotARunError(
                f"{self.address} is not a Penult run, or its first bytes are damaged: use `penult import` for "
                "arrays that other tools wrote."
            ) from None
        except NewerFormatError as error:
            raise InputError(
                f"The manifest of {self.address} declares format version {error}, and this Penult reads up to "
                f"{FORMAT_VERSION}: upgrade Penult."
            ) from None
        except (ValueError, RecursionError) as error:
            if isinstance(error, InputError):
                raise
            raise DamagedRunError(
                f"The manifest of {self.address} is damaged or invalid ({error}): restore the run from a copy."
            ) from None

    @contextmanager
    def keeping_chunks(self) -> Iterator[None]:
        """Inside it, a remote run's chunks are fetched once, however often they are read."""
        self._kept = kept = KeptChunks() if is_remote(self.location) else None
        try:
            yield
        finally:
            self._kept = None
            if kept:
                kept.close()

    def read_chunk(self, array: Array, index: int, place: str) -> np.ndarray:
        """One chunk's rows, checked against the manifest."""
        if kept := self._kept:
            return kept.get(array, index, lambda: self._fetch_chunk(array, index, place))
        return self._fetch_chunk(array, index, place)

    def _fetch_chunk(self, array: Array, index: int, place: str) -> np.ndarray:
        while True:
            sealed = self.sealed
            try:
                if sealed and sealed.contents.arrays.get(array.path) == array:
                    return sealed.read_chunk(array, index)
                return self._read_from_folder(array, index)
            except (FileNotFoundError, ValueError) as error:
                # A writer may have sealed the run since it was opened, which moves every chunk.
                with self._naming_manifest_damage():
                    if self._load_sealed() or self.sealed is not sealed:
                        continue
                problem = "is missing" if isinstance(error, FileNotFoundError) else error
                problem = f"is out of reach ({error})" if isinstance(error, LinkError) else problem
                if not self.damage and self._was_replaced():
                    raise ConflictError(f"{self.address} was overwritten while it was read: open it again.") from None
                self.damage.add(place)
                raise DamagedRunError(
                    f"{self.address} is damaged at {place}: chunk {index} of {array.path} {problem}."
                ) from None

    def _was_replaced(self) -> bool:
        with suppress(PenultError, OSError):
            return not self.is_draft and self._id not in (None, Container(self.location).load()[1].header.id)
        return False

    def _read_from_folder(self, array: Array, index: int) -> np.ndarray:
        # A run that has just replaced another has chunks in its draft, from where they may move at any moment.
        for folder in (self.folder, self._unmoved) if self._unmoved else ():
            with suppress(FileNotFoundError, ValueError):
                return folder.read_chunk(array, index)
        return self.folder.read_chunk(array, index)
