"""Files that users name, such as `-o table.csv`. One that Penult did not write is never replaced unasked.

Most formats have no place for a maker's mark, so the cache folder keeps a receipt for each file's path and content.
A file that was edited since has no receipt, and counts as the user's.
"""

import os
from contextlib import suppress
from pathlib import Path

import xxhash

from .cache_folder import cache_folder
from .errors import InputError
from .files import StrPath, replace_file

_HEAD_BYTES = 4_096


def check_output(path: StrPath, overwrite: bool = False, mark: bytes | None = None) -> Path:
    """The path with `~` spelled out, if it may be written. Call it before the work, to fail early.

    A file that has `mark` near its start counts as Penult's on any machine.
    """
    path = Path(os.path.expanduser(path))
    if not path.exists():
        return path
    if not path.is_file():
        raise InputError(f"Cannot write {path}, which is not a file: choose another name.")
    if not os.access(path, os.W_OK):
        raise InputError(f"Cannot write {path}, which is read-only: choose another name.")
    if not overwrite and path.stat().st_size and not _is_own(path, mark):
        raise InputError(
            f"{path} exists, and Penult did not write it or it has changed since: choose another name, or give "
            "--overwrite (overwrite=True in Python)."
        )
    return path


def write_output(path: StrPath, content: bytes, overwrite: bool = False, mark: bytes | None = None) -> Path:
    """Write the file whole or not at all, under the rule of `check_output`."""
    path = check_output(path, overwrite, mark)
    # Without a receipt, the next write only has to be asked for.
    with suppress(OSError):
        receipt = _receipt(path)
        receipt.parent.mkdir(parents=True, exist_ok=True)
        # The old content stays on it, since this write may fail.
        earlier = [_digest(path)] if path.exists() and _is_own(path, None) else []
        receipt.write_text(" ".join([*earlier, xxhash.xxh3_128_hexdigest(content)]), encoding="ascii")
    replace_file(path, content)
    return path


def _receipt(path: Path) -> Path:
    return cache_folder() / "receipts" / xxhash.xxh3_128_hexdigest(os.fsencode(path.resolve()))


def _digest(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(2**22):
            digest.update(block)
    return digest.hexdigest()


def _is_own(path: Path, mark: bytes | None) -> bool:
    with suppress(OSError):
        with path.open("rb") as file:
            if mark and mark in file.read(_HEAD_BYTES):
                return True
        digests = _receipt(path).read_bytes().split()
        return _digest(path).encode() in digests
    return False
