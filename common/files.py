"""The one way to replace a file: the old one stays whole until the new one is, and the new one is as private."""

import errno
import os
import shutil
import stat
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

StrPath = str | os.PathLike[str]

DRAFT_PREFIX = ".penult-draft-"

# Windows cannot replace a file that is open, and says so with these codes. Readers and virus scanners soon let go.
_IN_USE = (5, 32)
_IN_USE_SECONDS = 10.0

_temporary_paths: set[str] = set()


class ScratchFolder(TemporaryDirectory[str]):
    def __init__(self) -> None:
        super().__init__(prefix="penult-", ignore_cleanup_errors=True)
        _temporary_paths.add(self.name)

    def cleanup(self) -> None:
        super().cleanup()
        _temporary_paths.discard(self.name)


@contextmanager
def temporary(path: Path) -> Iterator[Path]:
    """Deletes the file when the block ends."""
    _temporary_paths.add(str(path))
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)
        _temporary_paths.discard(str(path))


def delete_temporary_files() -> None:
    """Every `temporary` file and `ScratchFolder`, for a program that must exit before their blocks have ended."""
    for path in _temporary_paths.copy():
        with suppress(OSError):
            (shutil.rmtree if os.path.isdir(path) else os.unlink)(path)


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """A draft to fill, with the same suffix, which becomes `path` if the block ends well. A link is written through."""
    target = Path(os.path.realpath(path))
    with temporary(target.with_name(f"{DRAFT_PREFIX}{uuid.uuid4().hex[:12]}{target.suffix}")) as draft:
        # Until it has the old file's permissions, nobody else may read it.
        draft.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        yield draft
        move_into_place(draft, target)


def replace_file(path: StrPath, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def move_into_place(draft: StrPath, path: StrPath) -> None:
    """Make a finished file on the same disk become `path`, in one move that outlasts a power cut."""
    with open(draft, "rb+") as file:
        os.fsync(file.fileno())
    with suppress(FileNotFoundError):
        copy_permissions(path, draft)
    deadline = time.monotonic() + _IN_USE_SECONDS
    while True:
        try:
            os.replace(draft, path)
            break
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _IN_USE or time.monotonic() > deadline:
                raise
            time.sleep(0.05)
    sync_folder(os.path.dirname(os.path.abspath(path)))


def copy_permissions(old: StrPath, new: StrPath) -> None:
    """Give a file or folder the mode, access list and group of another, and its owner where that is allowed."""
    wanted = os.stat(old)
    for owner in (wanted.st_uid, -1) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(new, owner, wanted.st_gid)
            break
    with suppress(PermissionError):  # a disk such as FAT has one mode for all its files
        shutil.copystat(old, new)
        os.utime(new)
        if os.stat(new).st_gid != wanted.st_gid:  # what the old group was allowed must not pass to another
            os.chmod(new, stat.S_IMODE(wanted.st_mode) & (~0o070 | (wanted.st_mode & 0o007) << 3))


def sync_folder(folder: StrPath) -> None:
    """Make a folder's entries durable, where that is possible: Windows and some network disks have no such call."""
    if os.name != "posix":
        return
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF, errno.EACCES):
            raise
