"""The Zarr v3 layout of a run. An HDF5 run's parts have the same layout until they are sealed.

Penult writes this metadata for other readers, and never trusts it: its own reads follow the manifest.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from ...common.threads import map_in_order
from ..format import chunks
from ..format.schema import FORMAT_VERSION, Array, Dimension
from .files import FileTree


def chunk_key(path: str, index: int, axes: int) -> str:
    return f"{path}/c.{index}" + ".0" * (axes - 1)


def groups_above(paths: Iterable[str]) -> set[str]:
    return {"/".join(parts[:depth]) for parts in (path.split("/") for path in paths) for depth in range(len(parts))}


def group_metadata(path: str) -> dict[str, Any]:
    attributes = {} if path else {"penult_format": FORMAT_VERSION}
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


def _array_node(
    shape: tuple[int, ...], chunk_shape: tuple[int, ...], dtype: str, dims: tuple[str, ...], compressed: bool
) -> dict[str, Any]:
    compression = [{"name": "zstd", "configuration": {"level": 3, "checksum": False}}] if compressed else []
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "data_type": dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(chunk_shape)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        # Zarr fills in a missing chunk silently, and zeros would look like dead units.
        "fill_value": "NaN" if dtype.startswith("float") else 0,
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, *compression],
        "dimension_names": list(dims),
        "attributes": {},
    }


# Declared as an empty array, the manifest's folder is one that Zarr readers do not look into.
MANIFEST_METADATA = _array_node((0,), (1,), "uint8", ("manifest_byte",), compressed=False)


def metadata_key(path: str) -> str:
    return f"{path}/zarr.json" if path else "zarr.json"


def keys_of(arrays: list[Array]) -> set[str]:
    """Every file that a folder with these arrays holds, but for the manifest's own."""
    paths = [array.path for array in arrays]
    chunk_keys = (chunk_key(a.path, index, len(a.shape)) for a in arrays for index in range(len(a.checksums)))
    return {*chunk_keys, *map(metadata_key, ("", "manifest", *paths, *groups_above(paths)))}


class ZarrFolder:
    def __init__(self, files: FileTree, compressed: bool) -> None:
        self.files = files
        self.codec: chunks.Codec = "zstd" if compressed else None
        self._groups_written: set[str] = set()

    def read_chunk(self, array: Array, index: int) -> np.ndarray:
        data = self.files.read(chunk_key(array.path, index, len(array.shape)), chunks.stored_size_limit(array))
        try:
            return chunks.decode(data, array, index, self.codec)
        except ValueError:
            # Git takes a small chunk with no zero byte for text, and may check it out with CRLF. The checksum decides.
            with suppress(ValueError):
                return chunks.decode(bytes(data).replace(b"\r\n", b"\n"), array, index, self.codec)
            raise

    def write_chunk(self, path: str, index: int, chunk: np.ndarray, chunk_rows: int) -> None:
        self.files.write(chunk_key(path, index, chunk.ndim), chunks.encode(chunk, chunk_rows, self.codec))

    def write_chunks(self, array: Array, values: np.ndarray) -> None:
        for index, chunk in enumerate(chunks.split(values, array.chunk_rows)):
            self.write_chunk(array.path, index, chunk, array.chunk_rows)

    def write_array(self, path: str, values: np.ndarray, dims: tuple[Dimension, ...]) -> Array:
        array = chunks.describe(path, values, dims[: values.ndim])
        self.write_chunks(array, values)
        return array

    def copy_chunks(self, array: Array, read_chunk: Callable[[int], np.ndarray]) -> None:
        def copy(index: int) -> None:
            self.write_chunk(array.path, index, read_chunk(index), array.chunk_rows)

        list(map_in_order(copy, range(len(array.checksums))))

    def array_metadata(self, array: Array, name: str | None = None) -> dict[str, Any]:
        node = _array_node(array.shape, array.chunk_shape, array.dtype, array.dims, self.codec is not None)
        return node | {"attributes": {"long_name": name}} if name else node

    def write_root(self) -> None:
        self._write_nodes({"manifest": MANIFEST_METADATA, "": group_metadata("")})
        self._groups_written.add("")

    def write_metadata(self, names: Mapping[Array, str | None]) -> None:
        """Show arrays whose chunks are written to plain Zarr readers, each with its name if it has one."""
        groups = sorted(groups_above(array.path for array in names) - self._groups_written)
        self._write_nodes({group: group_metadata(group) for group in groups})
        self._groups_written.update(groups)
        self._write_nodes({array.path: self.array_metadata(array, name) for array, name in names.items()})

    def _write_nodes(self, nodes: dict[str, dict[str, Any]]) -> None:
        def write(path: str) -> None:
            self.files.write(metadata_key(path), msgspec.json.encode(nodes[path]), atomic=True)

        list(map_in_order(write, nodes, self.files.requests_at_once))
