"""Formats that hold an array as one stretch of bytes: .npy, .npz and safetensors."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from ...common.errors import InputError
from ...common.text_files import parse_json
from .dumped import Dumped, RecentFiles

# NumPy has no bfloat16. It writes JAX's as two opaque bytes, and safetensors' is read in the same way.
_BFLOAT16 = np.dtype("V2")
_SAFETENSORS_DTYPES = {
    "BF16": _BFLOAT16,
    "BOOL": np.dtype(bool),
    **{f"F{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"{kind}{bits}": np.dtype(f"<{kind.lower()}{bits // 8}") for kind in "IU" for bits in (8, 16, 32, 64)},
}
_MAX_SAFETENSORS_HEADER = 100_000_000  # the format's own limit


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int
    fortran_order: bool = False

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize


class _FlatArray:
    """Reads what is asked for and no more: a memory map would keep the whole file resident."""

    def __init__(self, file: IO[bytes], layout: _Layout) -> None:
        self._file, self._layout = file, layout

    def __getitem__(self, key: Any) -> np.ndarray:
        shape, dtype, offset, fortran_order = self._layout
        if fortran_order:
            values = np.array(np.memmap(self._file, dtype, "r", offset, shape, "F")[key], order="C")
        else:
            for index in key if isinstance(key, tuple) else () if key is ... else (key,):
                stride = math.prod(shape[1:]) * dtype.itemsize
                offset += stride * (index.start if isinstance(index, slice) else index)
                shape = (index.stop - index.start, *shape[1:]) if isinstance(index, slice) else shape[1:]
            # An archive verifies its checksum only of what is read without a jump.
            if self._file.tell() != offset:
                self._file.seek(offset)
            values = np.frombuffer(self._file.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
        if dtype == _BFLOAT16:
            return np.left_shift(values.view("<u2"), 16, dtype=np.uint32).view(np.float32)
        return values


def _dumped(
    path: Path, key: str, layout: _Layout, size: int, opener: Callable[[], AbstractContextManager[IO[bytes]]]
) -> Dumped:
    @contextmanager
    def open_array() -> Iterator[_FlatArray]:
        if layout.dtype.hasobject:
            raise InputError(
                f"{array} holds pickled Python objects, which could run code: save a plain array of numbers or of "
                "text, such as np.stack(arrays) or labels.astype(str)."
            )
        with opener() as file:
            yield _FlatArray(file, layout)

    dtype = np.dtype(np.float32) if layout.dtype == _BFLOAT16 else layout.dtype
    array = Dumped(path, key, layout.shape, dtype, open_array)
    if min((layout.offset, *layout.shape)) < 0 or (layout.end > size and not layout.dtype.hasobject):
        raise InputError(f"{array} is cut short, at {size:,} of {layout.end:,} bytes: save or copy it again.")
    return array


def _npy_layout(file: IO[bytes]) -> _Layout:
    first_version = npy_format.read_magic(file) == (1, 0)
    read_header = npy_format.read_array_header_1_0 if first_version else npy_format.read_array_header_2_0
    shape, fortran_order, dtype = read_header(file)
    return _Layout(shape, dtype, file.tell(), fortran_order)


def list_npy(path: Path) -> list[Dumped]:
    with open(path, "rb") as file:
        layout = _npy_layout(file)
        file.seek(min(layout.end, path.stat().st_size))
        if file.read(len(npy_format.MAGIC_PREFIX)) == npy_format.MAGIC_PREFIX:
            raise InputError(f"{path} holds several arrays, saved one after another: concatenate or stack them.")
    return [_dumped(path, "", layout, path.stat().st_size, lambda: path.open("rb"))]


def list_npz(path: Path, recent: RecentFiles) -> list[Dumped]:
    arrays = []
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                with archive.open(member) as file:
                    layout = _npy_layout(file)
                opener = partial(_open_member, recent, path, member, layout)
                arrays.append(_dumped(path, member.filename.removesuffix(".npy"), layout, member.file_size, opener))
    return arrays


@contextmanager
def _open_member(recent: RecentFiles, path: Path, member: zipfile.ZipInfo, layout: _Layout) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        file = stack.enter_context(recent.get(path, zipfile.ZipFile).open(member))
        if layout.fortran_order:  # each row is spread over the whole member
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(file, copy)
            copy.flush()
            yield copy
        else:
            file.read(layout.offset)
            yield file


def list_safetensors(path: Path) -> list[Dumped]:
    size = path.stat().st_size
    with open(path, "rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > min(size, _MAX_SAFETENSORS_HEADER):
            raise ValueError("it has no whole safetensors header")
        header = parse_json(file.read(length).decode())
    header.pop("__metadata__", None)
    arrays = []
    for key, entry in header.items():
        if entry["dtype"] not in _SAFETENSORS_DTYPES:
            raise InputError(f"{path}:{key} is of type {entry['dtype']}: save it as float32, float16 or bfloat16.")
        start, stop = (8 + length + offset for offset in entry["data_offsets"])
        layout = _Layout(tuple(entry["shape"]), _SAFETENSORS_DTYPES[entry["dtype"]], start)
        if layout.end != stop:
            raise ValueError(f"the shape and the size of {key} disagree")
        arrays.append(_dumped(path, key, layout, size, lambda: path.open("rb")))
    return arrays
