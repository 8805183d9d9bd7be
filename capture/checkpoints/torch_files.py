"""Reads what `torch.save` wrote. Only the pickle is read at first; a tensor's bytes wait until they are needed."""

import io
import os
import pickle
import struct
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import torch

from ...common.errors import InputError
from .pickles import InertUnpickler
from .remote.mirror import Extent
from .tensors import StoredTensor

MAX_PICKLE_BYTES = 2**31

_ZIP_START = b"PK\x03\x04"
_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the two fields that precede the data
_ZIP_HEADER_BYTES = 1024  # with a member's name and padding, at most
_LEGACY_MAGIC = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")
_DTYPES = {f"torch.{name}": value for name, value in vars(torch).items() if isinstance(value, torch.dtype)}
_STORAGE_DTYPES = {
    "BFloat16Storage": torch.bfloat16,
    "BoolStorage": torch.bool,
    "ByteStorage": torch.uint8,
    "CharStorage": torch.int8,
    "ComplexDoubleStorage": torch.complex128,
    "ComplexFloatStorage": torch.complex64,
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "IntStorage": torch.int32,
    "LongStorage": torch.int64,
    "ShortStorage": torch.int16,
}


class _Storage(NamedTuple):
    key: str
    dtype: torch.dtype
    size: int  # in bytes


class _Storages:
    """Where the storages of one file lie."""

    def __init__(self, path: Path, content: bytes | None) -> None:
        self.path, self._content = path, content
        self.members: dict[str, zipfile.ZipInfo] = {}  # the zip format
        self.offsets: dict[str, int] = {}  # the format before PyTorch 1.6

    def open(self) -> Any:
        return self.path.open("rb") if self._content is None else io.BytesIO(self._content)

    def locate(self, storage: _Storage, file: IO[bytes]) -> tuple[int, int]:
        """Where a storage starts, and its checksum or 0."""
        if not self.members:
            return self.offsets[storage.key], 0
        member = self.members[storage.key]
        if member.compress_type != zipfile.ZIP_STORED:
            raise InputError("its zip archive was compressed afterwards: load it and save it again with torch.save")
        if member.file_size < storage.size:
            raise ValueError("a tensor is cut short")
        file.seek(member.header_offset)
        skipped = sum(_ZIP_LOCAL_HEADER.unpack(file.read(_ZIP_LOCAL_HEADER.size)))
        return file.tell() + skipped, member.CRC


@dataclass(frozen=True)
class FileTensor(StoredTensor):
    archive: _Storages
    storage: _Storage
    dtype: torch.dtype
    start: int  # this and the strides count elements
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def __post_init__(self) -> None:
        numbers = (self.start, *self.shape, *self.strides)
        if not isinstance(self.storage, _Storage) or not all(type(n) is int and n >= 0 for n in numbers):
            raise ValueError("a tensor is malformed")
        if self.span and self.start * self.dtype.itemsize + self.span > self.storage.size:
            raise ValueError("a tensor reaches beyond its storage")

    def __setstate__(self, state: Any) -> None:
        raise ValueError("a tensor is malformed")  # or the pickle could point it at another file

    @property
    def span(self) -> int:
        """The number of bytes from the first element to the last."""
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return 0 if 0 in self.shape else (last + 1) * self.dtype.itemsize

    def read(self) -> torch.Tensor:
        if not self.span:
            return torch.empty(self.shape, dtype=self.dtype, device="cpu")
        data = torch.empty(self.span, dtype=torch.uint8, device="cpu")
        with self.archive.open() as file:
            offset, checksum = self.archive.locate(self.storage, file)
            file.seek(offset + self.start * self.dtype.itemsize)
            if file.readinto(data.numpy().data) != self.span:
                raise ValueError("a tensor is cut short")
        if checksum and self.span == self.storage.size and zlib.crc32(data.numpy().data) != checksum:
            raise ValueError("a tensor does not match its checksum")
        return data.view(self.dtype).as_strided(self.shape, self.strides)

    def extents(self) -> list[Extent]:
        archive, size = self.archive, self.storage.size
        if member := archive.members.get(self.storage.key):
            return [Extent(archive.path, member.header_offset, member.header_offset + _ZIP_HEADER_BYTES + size)]
        return [Extent(archive.path, start := archive.offsets.get(self.storage.key, 0), start + size)]

    def read_part(self, key: Any) -> torch.Tensor:
        """The elements that a NumPy index selects. No others are read."""
        if not self.span:
            return self.read()[key]
        size = self.dtype.itemsize
        with self.archive.open() as file:
            mapped = np.memmap(file, np.uint8, "r", self.archive.locate(self.storage, file)[0] + self.start * size)
        # NumPy lacks some of PyTorch's types, so the elements travel as integers of the same width.
        elements = np.ndarray(self.shape, f"i{size}", mapped, 0, [stride * size for stride in self.strides])
        return torch.from_numpy(np.array(elements[key], order="C")).view(self.dtype)


class _TorchUnpickler(InertUnpickler):
    def __init__(self, file: IO[bytes], archive: _Storages) -> None:
        def tensor(storage: Any, start: int, shape: Any, strides: Any, *_: Any) -> FileTensor:
            return FileTensor(archive, storage, storage.dtype, start, tuple(shape), tuple(strides))

        def typed_tensor(storage: Any, start: int, shape: Any, strides: Any, *rest: Any) -> FileTensor:
            return FileTensor(archive, storage, _DTYPES[rest[2].name], start, tuple(shape), tuple(strides))

        functions: dict[str, Any] = {
            "torch._utils._rebuild_tensor": tensor,
            "torch._utils._rebuild_tensor_v2": tensor,
            "torch._utils._rebuild_tensor_v3": typed_tensor,
            "torch._utils._rebuild_parameter": lambda data, *_: data,
            "torch._utils._rebuild_parameter_with_state": lambda data, *_: data,
            "torch._utils._rebuild_device_tensor_from_cpu_tensor": lambda data, *_: data,
            "torch._tensor._rebuild_from_type_v2": lambda rebuild, kind, arguments, state: rebuild(*arguments),
        }
        super().__init__(file, functions)
        self.storages: dict[str, _Storage] = {}

    def persistent_load(self, reference: Any) -> Any:
        kind, *details = reference
        if kind == "module":  # the older format saves a class with its source
            return details[0]
        storage_class, key, _, count, *view = details
        if any(view):
            raise InputError("it was saved before PyTorch 0.4: load it and save it again with torch.save")
        dtype = _STORAGE_DTYPES.get(storage_class.name.rpartition(".")[2], torch.uint8)
        return self.storages.setdefault(str(key), _Storage(str(key), dtype, int(count) * dtype.itemsize))


def is_torch_file(path: Path) -> bool:
    """Whether a file starts as those of `torch.save` do."""
    with path.open("rb") as file:
        start = file.read(512)
    return (start.startswith(_ZIP_START) and b"data.pkl" in start) or _LEGACY_MAGIC in start[:32]


def read_torch_file(path: Path, content: bytes | None = None) -> Any:
    """The saved object, with a `FileTensor` for each tensor and an `Inert` for each object of a foreign class.

    `content` is the part of the file that `torch.save` wrote, where that is not all of it.
    """
    archive = _Storages(path, content)
    with archive.open() as file:
        start = file.read(32)
        file.seek(0)
        if start.startswith(_ZIP_START):
            return _read_zip(file, archive)
        if _LEGACY_MAGIC in start:
            return _read_legacy(file, archive)
    if start.startswith(pickle.PROTO):
        raise InputError("it is a plain pickle, which torch.save did not write: load it and save it with torch.save")
    if start.startswith(b"version https://git-lfs"):
        raise InputError("it is only a Git LFS pointer: fetch the file with `git lfs pull`")
    raise ValueError("it does not start as a PyTorch file does" if start else "it is empty")


def _read_zip(file: IO[bytes], archive: _Storages) -> Any:
    with zipfile.ZipFile(file) as zipped:
        members = {member.filename.partition("/")[2]: member for member in zipped.infolist()}
    if "constants.pkl" in members:
        raise InputError(
            "it is a TorchScript archive, which is a program: convert it with "
            "torch.save(torch.jit.load(path).state_dict(), new_path)"
        )
    if "data.pkl" not in members:
        raise InputError("it is a zip archive that torch.save did not write: save the model's state_dict() instead")
    archive.members = {name.removeprefix("data/"): member for name, member in members.items()}

    def read(name: str) -> bytes:
        size = members[name].file_size
        if size > MAX_PICKLE_BYTES:
            raise InputError("it holds over 2 GiB that is not in tensors: save arrays as tensors")
        offset, checksum = archive.locate(_Storage(name, torch.uint8, size), file)
        file.seek(offset)
        data = file.read(size)
        if checksum and zlib.crc32(data) != checksum:
            raise ValueError("its index does not match its checksum")
        return data

    if "byteorder" in members and read("byteorder") != b"little":
        raise InputError("it was saved on a big-endian machine: load it and save it again on this one")
    return _TorchUnpickler(io.BytesIO(read("data.pkl")), archive).load()


def _read_legacy(file: IO[bytes], archive: _Storages) -> Any:
    """Five pickles: three of preamble, the object, and the order in which the storages follow, each after its size."""
    for _ in range(3):
        InertUnpickler(file).load()
    unpickler = _TorchUnpickler(file, archive)
    contents = unpickler.load()
    order = InertUnpickler(file).load()
    offset = file.tell()
    for key in order:
        archive.offsets[key] = offset + 8
        offset += 8 + unpickler.storages[key].size
    if offset > file.seek(0, os.SEEK_END):
        raise ValueError("it is cut short")
    return contents
