"""The storage operations of a run, on a local or network disk."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from ...common.files import copy_permissions, move_into_place, temporary
from ..errors import RunBusyError
from ..format.manifest import HEAD_KEY
from .files import CLAIM_KEY, TEMPORARY_SUFFIX, Files, LinkError
from .zarr_folder import groups_above

_NO_FILE_LOCKS = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOLCK, errno.ENOSYS)


@contextmanager
def sole_writer(path: str | os.PathLike[str], busy: str) -> Iterator[None]:
    """Internal: hold a lock file, or raise RunBusyError with the message `busy`."""
    import filelock

    with ExitStack() as held:
        try:
            held.enter_context(filelock.FileLock(path, timeout=0, thread_local=False))
        except filelock.Timeout:
            raise RunBusyError(busy) from None
        except (OSError, NotImplementedError) as error:
            if isinstance(error, OSError) and error.errno not in _NO_FILE_LOCKS:
                raise
            # Some network disks have no locks. Making a file that must not exist yet is atomic there too.
            marker = f"{path}.held"
            try:
                held.enter_context(filelock.SoftFileLock(marker, timeout=0, thread_local=False))
            except filelock.Timeout:
                raise RunBusyError(f"{busy} This disk has no locks, so if it was killed, delete {marker}.") from None
        yield


class LocalFiles:
    """See `Files`. What is added to an existing run gets that run's mode and group, whoever adds it."""

    requests_at_once = 1

    def __init__(self, path: Path, suffix: str = "") -> None:
        self.address = f"{path}{suffix}"
        # The user may name a run through a link. Links inside it are refused: see `_path`.
        self._named = os.path.realpath(os.path.expanduser(path))
        self.root = self._named + suffix
        self._holds_parts = bool(suffix)
        self._model: str | None = None  # the file whose permissions new files get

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
        self._make_folder(os.path.dirname(path))
        # A fresh file: writing into an old one would also change any hard-linked copy of the run.
        with suppress(FileNotFoundError):
            os.unlink(target)
        with open(target, "xb") as file:
            self._inherit_permissions(target)
            file.write(data)
            if not atomic:
                file.flush()
                os.fsync(file.fileno())
        if atomic:
            move_into_place(target, path)

    def _make_folder(self, folder: str) -> None:
        if not self._model:
            os.makedirs(folder, exist_ok=True)
        elif not os.path.isdir(folder):
            self._make_folder(os.path.dirname(folder))
            with suppress(FileExistsError):  # another thread has made it
                os.mkdir(folder)
                self._inherit_permissions(folder)

    def _inherit_permissions(self, path: str) -> None:
        if not self._model:
            return
        with suppress(FileNotFoundError, PermissionError):
            made, model = os.stat(path), os.stat(self._model)
            if (made.st_mode, made.st_uid, made.st_gid) == (model.st_mode, model.st_uid, model.st_gid):
                return
            is_folder = stat.S_ISDIR(made.st_mode)
            copy_permissions(os.path.dirname(path) if is_folder and path != self.root else self._model, path)
            # The writer must be able to go on, and whoever may read a sealed file may enter the folder of its parts.
            mode = stat.S_IMODE(os.stat(path).st_mode) | 0o600
            os.chmod(path, mode | (mode & 0o444) >> 2 if is_folder else mode)

    def move(self, keys: dict[str, str]) -> None:
        for old, new in keys.items():
            self._make_folder(os.path.dirname(path := self._path(new)))
            os.replace(self._path(old), path)
        self._remove_emptied_folders(keys)

    @contextmanager
    def staged(self, scratch: Files) -> Iterator[Path]:
        assert isinstance(scratch, LocalFiles)
        with temporary(Path(scratch._path("sealing" + TEMPORARY_SUFFIX))) as path:
            yield path
            move_into_place(path, self.root)

    def walk(self, prefix: str = "") -> Iterator[str]:
        for folder, _, names in os.walk(self._path(prefix)):
            above = folder[len(self.root) :].replace(os.sep, "/")
            yield from (f"{above}/{name}".lstrip("/") for name in names)

    def listing(self, prefix: str = "") -> Iterator[tuple[str, int, str]]:
        found = ((key, os.stat(os.path.join(self.root, key))) for key in self.walk(prefix))
        return ((key, status.st_size, str(status.st_mtime_ns)) for key, status in found)

    def children(self, prefix: str = "") -> tuple[list[str], list[str], list[str]]:
        with os.scandir(self._path(prefix)) as listing:
            entries = list(listing)
        return (
            [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)],
            [entry.name for entry in entries if entry.is_file(follow_symlinks=False)],
            [entry.name for entry in entries if entry.is_symlink()],
        )

    def delete(self, keys: list[str]) -> None:
        for key in keys:
            with suppress(FileNotFoundError):
                os.unlink(os.path.join(self.root, key) if key else self.root)
        self._remove_emptied_folders(keys)

    def _remove_emptied_folders(self, keys: Iterable[str]) -> None:
        """As in an object store, a folder goes with its last file."""
        for folder in sorted(groups_above(filter(None, keys)), reverse=True):
            with suppress(OSError):
                os.rmdir(os.path.join(self.root, folder))

    @contextmanager
    def claim(self) -> Iterator[None]:
        path = self._path(CLAIM_KEY)
        models = self._named, os.path.join(self.root, HEAD_KEY), os.path.join(self.root, "zarr.json")
        self._model = next(filter(os.path.isfile, models), None)
        self._make_folder(os.path.dirname(path))
        with sole_writer(path, f"Another writer is recording to {self.address}: wait for it, or write to another run."):
            self._inherit_permissions(path)
            try:
                yield
            finally:
                # Removed while still held, so that it cannot be the file that the next writer has just locked.
                with suppress(OSError):
                    self.delete([CLAIM_KEY])
        # A kill between a file's removal and its folder's leaves that folder among an HDF5 run's parts.
        with suppress(OSError):
            for folder, _, _ in os.walk(self.root, topdown=False) if self._holds_parts else ():
                os.rmdir(folder)
