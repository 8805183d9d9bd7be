"""Arrays kept on disk under a key of everything that decided them, this package's code included."""

import logging
import os
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import platformdirs
import xxhash

Arrays = dict[str, np.ndarray]
BYTES_PER_KIND = 2**30  # beyond this, the entries that were used longest ago are dropped


def cache_folder() -> Path:
    return Path(os.environ.get("PENULT_CACHE_DIR") or platformdirs.user_cache_dir("penult")).expanduser()


@cache
def _code_version() -> str:
    return xxhash.xxh3_64_hexdigest(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py")))))


def cache_key(*parts: object) -> str:
    """`parts` are plain values, which `repr` shows in full."""
    return xxhash.xxh3_128_hexdigest(repr((_code_version(), parts)).encode())


def cached(kind: str, key: str, compute: Callable[[], Arrays]) -> Arrays:
    """What `compute` gives, from disk if it is there. A damaged entry or an unwritable folder only costs time."""
    path = cache_folder() / kind / f"{key}.npz"
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), open(path, "rb") as file:
        arrays = dict(np.load(file))
        with suppress(OSError):
            os.utime(path)
        return arrays
    arrays = compute()
    try:
        _write(path, arrays)
    except OSError as error:
        _say_once(f"Results are not being cached ({error.strerror}): set PENULT_CACHE_DIR to a writable folder.")
    return arrays


def _write(path: Path, arrays: Arrays) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # The temporary file is private to the user, and renaming it shows other processes a whole entry or none.
    handle, temporary = tempfile.mkstemp(".tmp", dir=path.parent)
    try:
        with open(handle, "wb") as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]
            size = file.tell()
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
    # Keys are uniform, so this lists the folder about once for each sixteenth of the limit that is written.
    if int(path.stem, 16) % (BYTES_PER_KIND // 16) < size:
        _drop_oldest(path.parent)


def _drop_oldest(folder: Path) -> None:
    with suppress(FileNotFoundError):  # another process is doing the same
        entries = [(path.stat(), path) for path in folder.iterdir() if path.suffix in (".npz", ".tmp")]
        kept = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            kept += status.st_size
            if kept > BYTES_PER_KIND:
                path.unlink()


@cache
def _say_once(message: str) -> None:
    logging.getLogger("penult").warning(message)
