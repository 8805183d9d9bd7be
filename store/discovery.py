"""Finds the runs under a folder or a bucket prefix."""

import os
from collections.abc import Iterator
from contextlib import suppress

from .container import HDF5_SUFFIXES, PARTS_SUFFIX, Address
from .errors import RunNotFoundError
from .files import Files, files_at, is_remote
from .hdf5_file import NotARunError, read_user_block
from .manifest import NewerFormatError

MAX_DEPTH = 32


def find_runs(root: Address) -> dict[str, str]:
    """Each run's address, by its path below `root`. Links are not followed, so every run lies inside `root`.

    A damaged run is listed too, so that opening it can say what is wrong.
    """
    base = os.fspath(root).rstrip("/") or "/"
    if not is_remote(base) and not os.path.exists(os.path.expanduser(base)):
        raise RunNotFoundError(f"There is no folder {base}: check the path.")
    if base.lower().endswith(HDF5_SUFFIXES):
        return {os.path.basename(base): base}
    names = sorted(set(_runs_in(files_at(base), "")))
    return {name or os.path.basename(base): f"{base}/{name}" if name else base for name in names}


def _runs_in(files: Files, prefix: str) -> Iterator[str]:
    folders, names = files.children(prefix)
    if "manifest" in folders and ("zarr.json" in names or "activations" in folders or prefix.endswith(PARTS_SUFFIX)):
        yield prefix.removesuffix(PARTS_SUFFIX)
        return
    if "zarr.json" in names or ".zgroup" in names or ".zarray" in names or prefix.count("/") >= MAX_DEPTH:
        return  # another tool's array store, which may hold millions of files
    for name in names:
        key = f"{prefix}/{name}" if prefix else name
        if name.lower().endswith(HDF5_SUFFIXES) and _is_sealed_run(files, key):
            yield key
    for folder in folders:
        if not folder.startswith("."):
            with suppress(FileNotFoundError, PermissionError):
                yield from _runs_in(files, f"{prefix}/{folder}" if prefix else folder)


def _is_sealed_run(files: Files, key: str) -> bool:
    try:
        read_user_block(files, key)
    except (NotARunError, FileNotFoundError):
        return False
    except (ValueError, OSError, NewerFormatError):
        pass
    return True
