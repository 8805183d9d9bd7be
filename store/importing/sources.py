"""Finds the arrays that a user names: `[PROBE=]PATH[:KEY]`, where the path and the key may hold wildcards."""

import glob
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...common.errors import InputError
from ...common.wording import listed
from ..backends.container import HDF5_SUFFIXES, Address, Container
from ..backends.files import require_local
from ..errors import NotARunError, RunNotFoundError
from ..format.contents import Contents
from ..format.manifest import HEAD_KEY
from . import flat_files, text_lists
from .dumped import MAX_ARRAYS, Dumped, RecentFiles, in_memory, reading
from .names import Kind, kind_of
from .zarr_folders import is_zarr, list_zarr

Loader = Callable[[Path], Mapping[str, Any]]

_FLAT = {".npy": flat_files.list_npy, ".safetensors": flat_files.list_safetensors}
_TEXT = {".json": text_lists.list_json, **dict.fromkeys((".txt", ".csv", ".tsv"), text_lists.list_table)}
_HDF5 = (*HDF5_SUFFIXES, ".nc")


class NamedArrays(NamedTuple):
    probe: str | None
    arrays: list[Dumped]
    by_key: bool


class ArrayFiles(ExitStack):
    """Lists each file once, however many options name it."""

    def __init__(self, loaders: Mapping[str, Loader], fill_missing: bool) -> None:
        super().__init__()
        self._loaders, self._fill_missing, self._recent = loaders, fill_missing, self.enter_context(RecentFiles())
        self._listed: dict[str, list[Dumped]] = {}
        self._count = 0
        self.passed_over: set[Path] = set()  # the files in folders that were not read

    def select(self, spec: str, within: list[Dumped] | None = None) -> NamedArrays:
        """A spec with no path, such as `:labels`, chooses among the arrays `within`."""
        probe, _, rest = spec.partition("=")
        # File names hold "=" and ":" too, so each reading is tried against the disk.
        for probe_name, named in [(None, spec), *([(probe, rest)] if probe and rest and "/" not in probe else [])]:
            path, colon, key = named.rpartition(":")
            if paths := _matches(named):
                return NamedArrays(probe_name, self._arrays_in(paths), False)
            if colon and (paths := _matches(path)):
                return NamedArrays(probe_name, with_key(self._arrays_in(paths), key), True)
            if colon and not path and within:
                return NamedArrays(probe_name, with_key(within, key), True)
        require_local(spec, "A file of arrays")
        raise InputError(f"No file matches {spec}.")

    def _arrays_in(self, paths: list[Path]) -> list[Dumped]:
        arrays = []
        for path in paths:
            files = list(self._walk(path)) if path.is_dir() and not is_zarr(path) else [path]
            if not files:
                raise InputError(f"{path} holds no .npy, .npz, safetensors, .pt, HDF5 or Zarr file.")
            self.passed_over.discard(path.absolute())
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
        walked = {root.resolve()}
        for folder, folders, files in os.walk(root, onerror=_refuse_folder, followlinks=True):
            for link in [Path(folder, name) for name in folders if Path(folder, name).is_symlink()]:
                if any(map(link.resolve().is_relative_to, walked)):  # such as `latest`, or a loop
                    folders.remove(link.name)
                walked.add(link.resolve())
            others = [name for name in files if not name.lower().endswith(suffixes) and not name.startswith(".")]
            self.passed_over.update(Path(folder, name).absolute() for name in others)
            stores = [name for name in folders if is_zarr(Path(folder, name)) or name.endswith(".parts")]
            folders[:] = sorted(name for name in folders if name not in stores and not name.startswith("."))
            names = stores + [name for name in files if name.lower().endswith(suffixes)]
            paths = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
            yield from (path for path in paths if not _holds_run(path))

    def _list(self, path: Path) -> list[Dumped]:
        suffix = path.suffix.lower()
        if _holds_run(path):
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


def read_array(named: str, kind: Kind, required: bool = True) -> tuple[np.ndarray | None, set[Path]]:
    """The one array at `PATH[:KEY]` whose name says that it is of this kind, and the files that were looked at.

    If one is `required`, a lone array will do.
    """
    with ArrayFiles({}, False) as files:
        arrays = files.select(named).arrays
        paths = {array.path for array in arrays}
        if kind == "activations" and not (arrays := [array for array in arrays if len(array.shape) > 1]):
            raise InputError(f"{named} is not a run and holds no array of rows by columns: save one with numpy.save.")
        of_kind = [array for array in arrays if kind_of(array.key.split("/")) == kind]
        if not required:
            return of_kind[0].values() if len(of_kind) == 1 < len(arrays) else None, paths
        if len(candidates := of_kind or arrays) > 1:
            raise InputError(f"Several arrays could be the {kind}: name one of {listed(map(str, candidates))}.")
        return candidates[0].values(), paths


def _refuse_folder(error: OSError) -> None:
    raise InputError(f"Cannot read the folder {error.filename} ({error.strerror}): name the files to import.")


def _matches(pattern: str) -> list[Path]:
    pattern = os.path.expanduser(pattern)
    return [
        Path(name) for name in ([pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True)))
    ]


def stored_run(address: Address) -> Contents | None:
    try:
        return Container(address).load()[1]
    except (RunNotFoundError, NotARunError):
        return None


def _holds_run(path: Path) -> bool:
    is_hdf5 = path.is_file() and path.suffix.lower() in HDF5_SUFFIXES
    return stored_run(path) is not None if is_hdf5 else (path / HEAD_KEY).is_file()


def with_key(arrays: list[Dumped], key: str) -> list[Dumped]:
    """Those whose key, or its last part, matches."""
    key = key.strip("/")
    found = [
        array
        for array in arrays
        if array.key == key or fnmatchcase(array.key, key) or fnmatchcase(array.key, f"*/{key}")
    ] or [array for array in arrays if array.key.casefold() == key.casefold()]
    if not found:
        keys = listed(dict.fromkeys(array.key for array in arrays if array.key))
        raise InputError(f"{arrays[0].path} has no array {key!r}: it has {keys or 'only one, with no name'}.")
    return found
