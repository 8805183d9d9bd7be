"""The few operations that a run needs from its storage, and their implementation on a local disk."""

import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from ...common.errors import InputError
from ..errors import RunBusyError

CLAIM_KEY = "manifest/writer.lock"
TEMPORARY_SUFFIX = ".tmp"
_SCHEME = r"(?i:s3|gs|https?):[\\/]"


class LinkError(OSError, ValueError):
    """To a reader this is damage, and to a writer a place that cannot be written."""


class Files(Protocol):
    """Files under one root, by key. The empty key is the root itself, for a run that is a single file.

    Reads raise FileNotFoundError for what is missing, and ValueError for what is there but unacceptable.
    """

    address: str  # holds no credentials, so it may be shown
    requests_at_once: int  # how many small operations are worth running side by side, to hide their latency

    def read(self, key: str, limit: int) -> Any:
        """A whole file, which may hold at most `limit` bytes."""

    def read_range(self, key: str, start: int, length: int) -> Any:
        """Up to `length` bytes."""

    def size(self, key: str) -> int: ...

    def write(self, key: str, data: Any, *, atomic: bool = False) -> None:
        """Store a file durably. If `atomic`, a reader sees either the old content or the new."""

    def staged(self, scratch: "Files") -> AbstractContextManager[Path]:
        """A local path to fill, which then becomes the root file in one move."""

    def walk(self, prefix: str = "") -> Iterator[str]:
        """The keys in a folder and below it."""

    def children(self, prefix: str = "") -> tuple[list[str], list[str]]:
        """The names of the folders and of the files directly in a folder, without links."""

    def delete(self, keys: list[str]) -> None: ...

    def claim(self) -> AbstractContextManager[None]:
        """Be the only writer, or raise RunBusyError. A killed writer's claim lapses by itself."""


def is_remote(address: str | os.PathLike[str]) -> bool:
    return isinstance(address, str) and "://" in address


def is_web(address: str | os.PathLike[str]) -> bool:
    """A web server can be read, but neither listed nor written."""
    return isinstance(address, str) and address.lower().startswith(("http://", "https://"))


def require_local(path: str | os.PathLike[str], what: str) -> None:
    """Refuses an address, even one that `Path` has robbed of a slash. It is not quoted, since it may hold a secret."""
    if re.match(rf"([^/]*=)?{_SCHEME}", os.fspath(path)):
        raise InputError(f"{what} must be on a local disk, not at an s3:// or web address: copy the file over.")


def files_at(address: str | os.PathLike[str], suffix: str = "") -> Files:
    """The storage at an address, or at the same address with `suffix` added to its last part."""
    if is_remote(address):
        from .remote.files import RemoteFiles

        return RemoteFiles(str(address), suffix)
    if re.match(_SCHEME, os.fspath(address)):
        raise InputError("An address needs two slashes, as in s3://bucket/run.zarr: give it as text, not as a Path.")
    return LocalFiles(Path(address), suffix)


class LocalFiles:
    requests_at_once = 1

    def __init__(self, path: Path, suffix: str = "") -> None:
        self.address = f"{path}{suffix}"
        # The user may name a run through a link. Links inside it are refused: see `_path`.
        self.root = os.path.realpath(path.expanduser()) + suffix
        self._holds_parts = bool(suffix)

    def _path(self, key: str) -> str:
        path = self.root
        for part in key.split("/") if key else ():
            if os.path.islink(path):
                break
            path = os.path.join(path, part)
        if os.path.islink(path):
            raise LinkError(f"{os.path.relpath(path, os.path.dirname(self.root))} is a link, which a run may not hold")
        return path

    def _open(self, key: str) -> BinaryIO:
        path = self._path(key)
        try:
            # Opening a pipe would wait for ever.
            if not stat.S_ISREG(os.stat(path).st_mode):
                raise ValueError("is not a regular file")
        except NotADirectoryError as error:
            raise FileNotFoundError(path) from error
        return open(path, "rb")

    def read(self, key: str, limit: int) -> bytes:
        with self._open(key) as file:
            size = os.fstat(file.fileno()).st_size
            if size > limit:
                raise ValueError(f"is larger than the {limit:,} bytes that it may hold")
            return file.read(size)

    def read_range(self, key: str, start: int, length: int) -> bytes:
        with self._open(key) as file:
            file.seek(min(start, os.fstat(file.fileno()).st_size))
            return file.read(length)

    def size(self, key: str) -> int:
        return os.path.getsize(self._path(key))

    def write(self, key: str, data: Any, *, atomic: bool = False) -> None:
        path = self._path(key)
        target = self._path(key + TEMPORARY_SUFFIX) if atomic else path
        os.makedirs(os.path.dirname(path), exist_ok=True)
        # A fresh file: writing into an old one would also change any hard-linked copy of the run.
        with suppress(FileNotFoundError):
            os.unlink(target)
        with open(target, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if atomic:
            _replace(target, path)

    @contextmanager
    def staged(self, scratch: Files) -> Iterator[Path]:
        assert isinstance(scratch, LocalFiles)
        path = Path(scratch._path("sealing" + TEMPORARY_SUFFIX))
        try:
            yield path
            with open(path, "rb+") as file:
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(self.root, path)  # a private run stays private
            _replace(str(path), self.root)
        finally:
            path.unlink(missing_ok=True)

    def walk(self, prefix: str = "") -> Iterator[str]:
        for folder, _, names in os.walk(self._path(prefix)):
            yield from (Path(folder, name).relative_to(self.root).as_posix() for name in names)

    def children(self, prefix: str = "") -> tuple[list[str], list[str]]:
        with os.scandir(self._path(prefix)) as listing:
            entries = [entry for entry in listing if not entry.is_symlink()]
        return [e.name for e in entries if e.is_dir()], [e.name for e in entries if e.is_file()]

    def delete(self, keys: list[str]) -> None:
        for key in keys:
            path = Path(self.root, key)
            path.unlink(missing_ok=True)
            # As in an object store, a folder goes with its last file.
            with suppress(OSError):
                for folder in path.parents[: key.count("/") + 1 if key else 0]:
                    folder.rmdir()

    @contextmanager
    def claim(self) -> Iterator[None]:
        import filelock

        path = self._path(CLAIM_KEY)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        lock = filelock.FileLock(path, thread_local=False)
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise RunBusyError(
                f"Another writer is recording to {self.address}: wait for it, or write to another run."
            ) from None
        try:
            yield
        finally:
            # Removed while still held, so that it cannot be the file that the next writer has just locked.
            with ExitStack() as held, suppress(OSError):
                held.callback(lock.release)
                self.delete([CLAIM_KEY])
                # A kill between a file's removal and its folder's leaves that folder among an HDF5 run's parts.
                for folder, _, _ in os.walk(self.root, topdown=False) if self._holds_parts else ():
                    os.rmdir(folder)


def _replace(source: str, target: str) -> None:
    os.replace(source, target)
    if os.name == "posix":
        folder = os.open(os.path.dirname(target), os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
