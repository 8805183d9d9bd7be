"""Finds a run's manifest and chunks, whichever format and state it is in, and names what is damaged."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

import numpy as np

from ...common.errors import InputError
from ..errors import ConflictError, DamagedRunError, RunNotFoundError, StorageError
from ..format.contents import Contents
from ..format.manifest import HEAD_KEY, Manifest, NewerFormatError
from ..format.schema import FORMAT_VERSION, MAX_MANIFEST_BYTES, Array, Closed
from .files import LinkError, files_at, is_remote, is_web
from .hdf5_file import NotARunError, SealedFile, read_user_block
from .remote.kept_chunks import KeptChunks
from .zarr_folder import ZarrFolder

Address = str | os.PathLike[str]
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
PARTS_SUFFIX = ".parts"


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
        # Where the run can be opened again, from any working directory. Unlike `address`, it may hold credentials.
        self.location = address if is_remote(address) else os.path.abspath(os.path.expanduser(address))
        self._set_format(self.address.lower().endswith(HDF5_SUFFIXES) or os.path.isfile(self.location))
        self.sealed: SealedFile | None = None
        self.has_folder = False
        self._kept: KeptChunks | None = None

    def _set_format(self, is_hdf5: bool) -> None:
        self.format: Literal["zarr", "hdf5"] = "hdf5" if is_hdf5 else "zarr"
        self.files = files_at(self._given, PARTS_SUFFIX) if is_hdf5 else self.file
        self.folder = ZarrFolder(self.files, compressed=False)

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
        if state and self.sealed and state[1].header != self.sealed.contents.header:
            raise ConflictError(
                f"{self.address} and {self.files.address} belong to different runs: move one of them away."
            )
        if self.sealed and (not state or len(state[1].records) < len(self.sealed.contents.records)):
            state = self.sealed.manifest, self.sealed.contents
        if not state:
            raise RunNotFoundError(self._why_not_found())
        if self.format == "hdf5" and not self.sealed and state[1].header.job:
            # Every step of a copy may have arrived, but the file that was asked for has not.
            state[1].complete = any(isinstance(record, Closed) for record in state[1].records[:-1])
        self.folder = ZarrFolder(self.files, state[1].header.compressed)
        return state

    def _load_folder(self) -> tuple[Manifest, Contents] | None:
        on_the_web = is_web(self.location)
        is_plain_name = "?" not in self.location and self.location.lower().endswith(HDF5_SUFFIXES)
        if self.format == "hdf5" and on_the_web and not is_plain_name:
            return None  # such a link leads to the one file alone
        try:
            head = bytes(self.files.read(HEAD_KEY, MAX_MANIFEST_BYTES + 2**20))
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
            while self.format == "hdf5":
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
            raise InputError(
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
            source = sealed if sealed and sealed.contents.arrays.get(array.path) == array else self.folder
            try:
                return source.read_chunk(array, index)
            except (FileNotFoundError, ValueError) as error:
                # A writer may have sealed the run since it was opened, which moves every chunk.
                with self._naming_manifest_damage():
                    if self._load_sealed() or self.sealed is not sealed:
                        continue
                problem = "is missing" if isinstance(error, FileNotFoundError) else error
                problem = f"is out of reach ({error})" if isinstance(error, LinkError) else problem
                raise DamagedRunError(
                    f"{self.address} is damaged at {place}: chunk {index} of {array.path} {problem}."
                ) from None
