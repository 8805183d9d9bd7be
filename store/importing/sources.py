"""Finds the arrays that a user names: `[PROBE=]PATH[:KEY]`, where the path and the key may hold wildcards."""

import glob
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ...common.errors import InputError
from ...common.wording import listed
from ..backends.container import HDF5_SUFFIXES, Container
from ..backends.files import require_local
from ..format.manifest import HEAD_KEY
from . import flat_files, text_lists
from .dumped import MAX_ARRAYS, Dumped, RecentFiles, in_memory, reading
from .zarr_folders import is_zarr, list_zarr

Loader = Callable[[Path], Mapping[str, Any]]

_FLAT = {".npy": flat_files.list_npy, ".safetensors": flat_files.list_safetensors}
_TEXT = {".json": text_lists.list_json, **dict.fromkeys((".txt", ".csv", ".tsv"), text_lists.list_table)}
_HDF5 = (*HDF5_SUFFIXES, ".nc")


class Selection(NamedTuple):
    probe: str | None
    arrays: list[Dumped]
    by_key: bool


class Sources:
    """Lists each file once, however many options name it."""

    def __init__(self, loaders: Mapping[str, Loader], fill_missing: bool, recent: RecentFiles) -> None:
        self._loaders, self._fill_missing, self._recent = loaders, fill_missing, recent
        self._listed: dict[str, list[Dumped]] = {}
        self._count = 0

    def select(self, spec: str, within: list[Dumped] | None = None) -> Selection:
        """A spec with no path, such as `:labels`, chooses among the arrays `within`."""
        probe, _, rest = spec.partition("=")
        # File names hold "=" and ":" too, so each reading is tried against the disk.
        for probe_name, named in [(None, spec), *([(probe, rest)] if probe and rest and "/" not in probe else [])]:
            path, colon, key = named.rpartition(":")
            if paths := _matches(named):
                return Selection(probe_name, self._arrays_in(paths), False)
            if colon and (paths := _matches(path)):
                return Selection(probe_name, with_key(self._arrays_in(paths), key), True)
            if colon and not path and within:
                return Selection(probe_name, with_key(within, key), True)
        require_local(spec, "A file of arrays")
        raise InputError(f"No file matches {spec}.")

    def _arrays_in(self, paths: list[Path]) -> list[Dumped]:
        arrays = []
        for path in paths:
            files = list(self._walk(path)) if path.is_dir() and not is_zarr(path) else [path]
            if not files:
                raise InputError(f"{path} holds no .npy, .npz, safetensors, .pt, HDF5 or Zarr file.")
            for file in files:
                if (known := os.path.abspath(file)) not in self._listed:
                    with reading(file):
                        self._listed[known] = self._list(file)
                    self._count += len(self._listed[known])
                    if self._count > MAX_ARRAYS:
                        raise InputError(f"The files hold more than the limit of {MAX_ARRAYS:,} arrays: name fewer.")
                if not self._listed[known]:
                    raise InputError(f"{file} holds no array: leave it out.")
                arrays += self._listed[known]
        return arrays

    def _walk(self, root: Path) -> Iterator[Path]:
        suffixes = (*_FLAT, ".npz", *_HDF5, *self._loaders)
        for folder, folders, files in os.walk(root):
            stores = [name for name in folders if is_zarr(Path(folder, name)) or name.endswith(".parts")]
            folders[:] = sorted(name for name in folders if name not in stores and not name.startswith("."))
            names = stores + [name for name in files if name.lower().endswith(suffixes)]
            paths = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
            yield from (path for path in paths if not _is_run(path))

    def _list(self, path: Path) -> list[Dumped]:
        suffix = path.suffix.lower()
        if _is_run(path):
            raise InputError(f"{path} is already a run: copy it with `penult convert`.")
        if path.is_dir():
            return list_zarr(path, self._fill_missing)
        if suffix in self._loaders:
            return [
                replace(in_memory(path, key, values), open=partial(self._load_one, path, key))
                for key, values in self._loaded(path).items()
            ]
        if suffix == ".npz":
            return flat_files.list_npz(path, self._recent)
        if suffix in _HDF5:
            from .hdf5_files import list_hdf5

            return list_hdf5(path, self._fill_missing)
        if lister := (_FLAT | _TEXT).get(suffix):
            return lister(path)
        if suffix in (".pt", ".pth"):
            raise InputError(
                f"{path} needs PyTorch: pass loaders={{{suffix!r}: penult.capture.checkpoints.load_tensors}}."
            )
        risk = (
            "is a pickle, which could run code" if suffix in (".pkl", ".pickle", ".joblib") else "is of no known type"
        )
        raise InputError(f"{path} {risk}: save it as .npy, .npz, .safetensors, .pt, .h5 or Zarr.")

    def _loaded(self, path: Path) -> Mapping[str, Any]:
        return self._recent.get(path, lambda path: nullcontext(self._loaders[path.suffix.lower()](path)))

    def _load_one(self, path: Path, key: str) -> nullcontext[Any]:
        return nullcontext(self._loaded(path)[key])


def _matches(pattern: str) -> list[Path]:
    pattern = os.path.expanduser(pattern)
    return [
        Path(name) for name in ([pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True)))
    ]


def _is_run(path: Path) -> bool:
    if path.is_dir() or path.suffix.lower() not in HDF5_SUFFIXES:
        return (path / HEAD_KEY).is_file()
    try:
        Container(path).load()
    except InputError:  # some other program's HDF5
        return False
    return True


def with_key(arrays: list[Dumped], key: str) -> list[Dumped]:
    """Those whose key, or its last part, matches."""
    key = key.strip("/")
    found = [
        array
        for array in arrays
        if array.key == key or fnmatchcase(array.key, key) or fnmatchcase(array.key, f"*/{key}")
    ]
    if not found:
        keys = listed(dict.fromkeys(array.key for array in arrays if array.key))
        raise InputError(f"{arrays[0].path} has no array {key!r}: it has {keys or 'only one, with no name'}.")
    return found
