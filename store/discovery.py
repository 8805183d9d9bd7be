"""Finds the runs under a folder or a bucket prefix, and what should have been one."""

import os
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from ..common.threads import map_in_order
from .backends.container import HDF5_SUFFIXES, PARTS_SUFFIX, Address, files_at, shown_address
from .backends.files import Files, is_remote, is_web
from .backends.hdf5_file import USER_BLOCK_BYTES, starts_as_a_run
from .errors import RunNotFoundError
from .format.manifest import FORMAT_MARK, HEAD_KEY

MAX_DEPTH = 32
_OTHER_STORES = {"zarr.json", ".zgroup", ".zarray"}
_RUN = ""  # in place of the reason why something is not one

_NO_MANIFEST = f"It has lost its {HEAD_KEY}: restore the run from a copy."
_LINKED = "It is a link, and links are not followed: name its target instead, or move that here."


class RunSurvey(NamedTuple):
    """Both by path below the root."""

    runs: dict[str, str]  # addresses
    unusable: dict[str, str]  # reasons, as sentences that hold no path


def find_runs(root: Address) -> dict[str, str]:
    """Each run's address, by its path below `root`. Links are not followed, so every run lies inside `root`.

    A run with a damaged manifest, and a folder that may not be read, are listed too: opening them says what is wrong.

    Args:
        root: A folder, an s3:// prefix, or one run.

    Example:
        >>> find_runs("sweep")
        {'lr-0.002.zarr': 'sweep/lr-0.002.zarr', 'lr-0.01.zarr': 'sweep/lr-0.01.zarr', ...}
    """
    return survey_runs(root).runs


def survey_runs(root: Address) -> RunSurvey:
    """What `find_runs` finds, and the links, empty files and remains of runs that it leaves out, each with why.

    Args:
        root: A folder, an s3:// prefix, or one run.

    Example:
        >>> open("sweep/cut-off.h5", "w").close()
        >>> survey_runs("sweep").unusable
        {'cut-off.h5': 'It is empty: copy the run again.'}
    """
    base = os.fspath(root).rstrip("/") or "/"
    if is_web(base):
        return RunSurvey({shown_address(base).rpartition("/")[2]: base}, {})
    is_file = base.lower().endswith(HDF5_SUFFIXES)
    local = os.path.expanduser(base)
    if not is_remote(base) and not os.path.exists(local) and not (is_file and os.path.exists(local + PARTS_SUFFIX)):
        raise RunNotFoundError(f"There is no folder {base}: check the path.")
    found = sorted(({"": _RUN} if is_file else _search(files_at(base), local)).items())
    return RunSurvey(
        {name or os.path.basename(base): f"{base}/{name}" if name else base for name, why in found if why == _RUN},
        {name or os.path.basename(base): why for name, why in found if why != _RUN},
    )


def _search(files: Files, root: str) -> dict[str, str]:
    """A level of folders at a time, so that the requests to a bucket can overlap."""
    found: dict[str, str | None] = {}
    level = [""]
    while level:
        listings = zip(level, map_in_order(partial(_listing, files), level, files.requests_at_once), strict=True)
        level, candidates = [], []
        for prefix, listing in listings:
            above = f"{prefix}/" if prefix else ""
            folders, names, links = listing or ([], [], [])
            is_laid_out = "zarr.json" in names or "activations" in folders or prefix.endswith((PARTS_SUFFIX, ".zarr"))
            if listing is None or ("manifest" in folders and is_laid_out):
                found[prefix.removesuffix(PARTS_SUFFIX)] = _RUN
            elif _OTHER_STORES & {*names}:  # which may hold millions of files
                candidates += [f"{above}zarr.json"] * ("zarr.json" in names)
            elif "activations" in folders and prefix.endswith((PARTS_SUFFIX, ".zarr")):
                found[prefix] = _NO_MANIFEST
            elif prefix.count("/") < MAX_DEPTH:
                candidates += [above + name for name in _visible(names) if name.lower().endswith(HDF5_SUFFIXES)]
                level += [above + name for name in _visible(folders)]
                found |= {above + name: _LINKED for name in _visible(links) if _leads_to_runs(f"{root}/{above}{name}")}
        for key, why in zip(
            candidates, map_in_order(partial(_judge, files), candidates, files.requests_at_once), strict=True
        ):
            found.setdefault(key.removesuffix("zarr.json").rstrip("/"), why)
    return {name: why for name, why in found.items() if why is not None}


def _visible(names: list[str]) -> list[str]:
    return [name for name in names if not name.startswith((".", "lost+found"))]


def _listing(files: Files, prefix: str) -> tuple[list[str], list[str], list[str]] | None:
    try:
        return files.children(prefix)
    except (FileNotFoundError, PermissionError) as error:
        if not prefix:
            raise
        return None if isinstance(error, PermissionError) else ([], [], [])


def _judge(files: Files, key: str) -> str | None:
    """From the first bytes of a .h5 file, or of a zarr.json with no manifest. None for another tool's file."""
    try:
        start = bytes(files.read_range(key, 0, USER_BLOCK_BYTES + 4))
    except FileNotFoundError:
        return None
    except (ValueError, OSError):
        return _RUN  # opening it says what is wrong
    if key.endswith("zarr.json"):
        return _NO_MANIFEST if FORMAT_MARK in start else None
    if starts_as_a_run(start):
        return _RUN
    if start.startswith((b"\x89HDF", b"\x0e\x03\x13\x01")):  # HDF5 and HDF4, such as a Keras model
        return None
    return f"It {'is no HDF5 file' if start else 'is empty'}: copy the run again."


def _leads_to_runs(link: str) -> bool:
    """Whether a link's target is a run, was one, or is a folder with something named like one in it."""
    suffixes = (".zarr", *HDF5_SUFFIXES)
    if os.path.isfile(link):
        return link.lower().endswith(HDF5_SUFFIXES) and _judge(files_at(link), "") is not None
    with suppress(OSError):
        if os.path.exists(f"{link}/{HEAD_KEY}") or any(name.lower().endswith(suffixes) for name in os.listdir(link)):
            return True
    return link.lower().endswith(suffixes)
