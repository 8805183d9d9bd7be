"""Writes a whole run as one HDF5 file."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import h5py
import msgspec
import numpy as np

from ...common.threads import map_in_order
from ..errors import StorageError
from ..format import chunks
from ..format.contents import Contents
from ..format.manifest import Manifest
from ..format.schema import FORMAT_VERSION, Array
from .hdf5_file import USER_BLOCK_BYTES, SealedFile, UserBlock, body_checksum
from .local import LocalFiles

ChunkReader = Callable[[Array, int], np.ndarray]

# netCDF's mark for a dimension scale that holds no values, which xarray then does not show as a variable.
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable.{:10d}"


def write_hdf5(
    path: Path,
    manifest: Manifest,
    contents: Contents,
    read_chunk: ChunkReader,
    progress: Callable[[int, int], None] | None = None,
) -> None:
    arrays = list(contents.arrays.values())
    codec: chunks.Codec = "deflate" if contents.header.compressed else None
    text = np.frombuffer(manifest.whole(), np.uint8)
    places = [(array, index) for array in arrays for index in range(len(array.checksums))]
    pieces = map_in_order(lambda place: chunks.encode(read_chunk(*place), place[0].chunk_rows, codec), places)

    path.unlink(missing_ok=True)
    # Version 1.8 objects can hold large attributes.
    with (
        closing(pieces),
        _Target(path, "x+") as raw,
        h5py.File(raw, "w", userblock_size=USER_BLOCK_BYTES, libver=("v108", "v108")) as file,
    ):
        encoded = raw.while_writable(pieces)
        file.attrs["penult_format"] = FORMAT_VERSION
        dimensions = _Dimensions(file)
        # These two come first, so that a truncated file still gives up its earlier steps.
        records = file.create_dataset("manifest/records", data=text)
        table = file.create_dataset("manifest/addresses", data=np.zeros((max(len(places), 1), 2), "<u8"))
        dimensions.attach(records, ("byte",))
        dimensions.attach(table, ("chunk", "field"))
        addresses = []
        for array in arrays:
            dataset = _write_array(file, array, encoded, codec)
            dimensions.attach(dataset, array.dims)
            addresses += _chunk_addresses(dataset)
            if progress:
                progress(len(addresses), len(places))
        if addresses:
            table[...] = addresses
        for array, values, name in contents.series_arrays():
            dataset = file.create_dataset(array.path, data=values)
            dataset.attrs["long_name"] = name.replace("\0", " ")
            if array.path == "series/step":
                dataset.make_scale("step")
            else:
                dimensions.attach(dataset, array.dims)
        dimensions.finish()
        offsets = records.id.get_offset(), len(text), table.id.get_offset()

    block = UserBlock(FORMAT_VERSION, body_checksum(LocalFiles(path)), *offsets)
    with open(path, "r+b") as start:
        start.write(msgspec.json.encode(block).ljust(USER_BLOCK_BYTES - 1) + b"\n")
    _read_back(path, arrays)


class _Target(io.FileIO):
    """Keeps a failed write from HDF5, which cannot close a file after one, and raises it outside that library."""

    _failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        try:
            while rest:  # a nearly full disk takes part of a write, and h5py does not look at the count
                rest = rest[super().write(rest) :]
        except OSError as failure:
            self._failure = failure
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as failure:
            self._failure = failure
            return 0

    def while_writable(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            if self._failure:
                raise self._failure
            yield piece

    def __exit__(self, *exception: object) -> None:
        self.close()
        if self._failure:
            raise self._failure


def _write_array(file: h5py.File, array: Array, encoded: Iterator[bytes], codec: chunks.Codec) -> h5py.Dataset:
    dataset = file.create_dataset(
        array.path,
        array.shape,
        array.dtype,
        chunks=array.chunk_shape,
        compression=1 if codec else None,
        fillvalue=np.nan if array.dtype.startswith("float") else 0,
    )
    for start in range(0, array.shape[0], array.chunk_rows):
        dataset.id.write_direct_chunk((start, 0)[: len(array.shape)], next(encoded))
    return dataset


def _chunk_addresses(dataset: h5py.Dataset) -> list[tuple[int, int]]:
    found: list[h5py.h5d.StoreInfo] = []
    dataset.id.chunk_iter(found.append)
    return [(chunk.byte_offset, chunk.size) for chunk in sorted(found, key=lambda chunk: chunk.chunk_offset)]


def _read_back(path: Path, arrays: list[Array]) -> None:
    """The parts are about to be deleted, and HDF5 releases differ on whether addresses count the user block."""
    try:
        sealed = SealedFile(LocalFiles(path))
        for array in arrays[:1] + arrays[-1:]:
            sealed.read_chunk(array, len(array.checksums) - 1)
    except ValueError as error:
        raise StorageError(
            f"HDF5 {h5py.version.hdf5_version} wrote a file that does not read back: upgrade h5py."
        ) from error


class _Dimensions:
    """Names axes with dimension scales. `attach_scale` would rewrite a scale's whole list of users each time."""

    def __init__(self, file: h5py.File) -> None:
        self._file = file
        self._scales: dict[str, h5py.Reference] = {}
        self._users: dict[str, list[tuple[h5py.Reference, int]]] = defaultdict(list)

    def attach(self, dataset: h5py.Dataset, dims: tuple[str, ...]) -> None:
        references = np.empty(len(dims), h5py.vlen_dtype(h5py.ref_dtype))
        for axis, (name, length) in enumerate(zip(dims, dataset.shape, strict=True)):
            path = f"{dataset.name.rpartition('/')[0]}/{name}"
            if path not in self._scales:
                if path not in self._file:
                    self._file.create_dataset(path, (length,), "f4").make_scale(_BARE_DIMENSION.format(length))
                self._scales[path] = self._file[path].ref
            references[axis] = np.array([self._scales[path]], h5py.ref_dtype)
            self._users[path].append((dataset.ref, axis))
        dataset.attrs.create("DIMENSION_LIST", references)

    def finish(self) -> None:
        entry = np.dtype([("dataset", h5py.ref_dtype), ("dimension", "<u4")], align=True)
        for path, users in self._users.items():
            self._file[path].attrs.create("REFERENCE_LIST", np.array(users, entry))
