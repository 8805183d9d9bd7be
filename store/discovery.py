"""Finds the runs under a folder or a bucket prefix."""

import os
from functools import partial
from itertools import compress

from ..common.threads import map_in_order
from .backends.container import HDF5_SUFFIXES, PARTS_SUFFIX, Address, Container
from .backends.files import Files, files_at, is_remote, is_web
from .backends.hdf5_file import NotARunError, read_user_block
from .errors import RunNotFoundError
from .format.manifest import NewerFormatError

MAX_DEPTH = 32


def find_runs(root: Address) -> dict[str, str]:
    """Each run's address, by its path below `root`. Links are not followed, so every run lies inside `root`.

    A damaged run, and a folder that may not be read, are listed too, so that opening it can say what is wrong.
    """
    base = os.fspath(root).rstrip("/") or "/"
    if is_web(base):
        return {Container(base).address.rpartition("/")[2]: base}
    is_file = base.lower().endswith(HDF5_SUFFIXES)
    local = os.path.expanduser(base)
    if not is_remote(base) and not os.path.exists(local) and not (is_file and os.path.exists(local + PARTS_SUFFIX)):
        raise RunNotFoundError(f"There is no folder {base}: check the path.")
    files = files_at(base)
    names = [""] if is_file else sorted(_runs_in(files))
    return {name or os.path.basename(base): f"{base}/{name}" if name else base for name in names}


def _runs_in(files: Files) -> set[str]:
    """A level of folders at a time, so that the requests to a bucket can overlap."""
    runs: set[str] = set()
    level = [""]
    while level:
        listings = zip(level, map_in_order(partial(_listing, files), level, files.requests_at_once), strict=True)
        level, candidates = [], []
        for prefix, listing in listings:
            above = f"{prefix}/" if prefix else ""
            folders, names = listing or ([], [])
            is_laid_out = "zarr.json" in names or "activations" in folders or prefix.endswith(PARTS_SUFFIX)
            if listing is None or ("manifest" in folders and is_laid_out):
                runs.add(prefix.removesuffix(PARTS_SUFFIX))
            # Another tool's array store may hold millions of files.
            elif not {"zarr.json", ".zgroup", ".zarray"} & {*names} and prefix.count("/") < MAX_DEPTH:
                candidates += [above + name for name in names if name.lower().endswith(HDF5_SUFFIXES)]
                level += [above + folder for folder in folders if not folder.startswith((".", "lost+found"))]
        runs.update(
            compress(candidates, map_in_order(partial(_is_sealed_run, files), candidates, files.requests_at_once))
        )
    return runs


def _listing(files: Files, prefix: str) -> tuple[list[str], list[str]] | None:
    try:
        return files.children(prefix)
    except (FileNotFoundError, PermissionError) as error:
        if not prefix:
            raise
        return None if isinstance(error, PermissionError) else ([], [])


def _is_sealed_run(files: Files, key: str) -> bool:
    try:
        read_user_block(files, key)
    except (NotARunError, FileNotFoundError):
        return False
    except (ValueError, OSError, NewerFormatError):
        pass
    return True
