"""Checksums, chunk sizes, compression, and the names that arrays are stored under."""

import re
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import xxhash
import zstandard
from isal import isal_zlib  # writes the deflate format five times as fast as zlib

from .schema import Array

# Large enough that a request to an object store is worth its latency, small enough to stay in the CPU's cache.
CHUNK_BYTES = 2**22

Codec = Literal["zstd", "deflate"] | None


def checksum(data: Any) -> str:
    """Internal: 16 hexadecimal digits that tell these bytes from others."""
    return xxhash.xxh3_64_hexdigest(data)


def content_digest(array: Array) -> str:
    """Names an array's values, wherever and in whichever format they are stored."""
    return xxhash.xxh3_128_hexdigest(repr((array.dtype, array.shape, array.checksums)).encode())


def choose_chunk_rows(row_bytes: int, rows: int | None) -> int:
    """Both formats store a last chunk at full size, so a known number of rows is split evenly."""
    most = max(1, CHUNK_BYTES // row_bytes)
    return -(-rows // -(-rows // most)) if rows else most


def split(values: np.ndarray, chunk_rows: int) -> Iterator[np.ndarray]:
    return (values[start : start + chunk_rows] for start in range(0, len(values), chunk_rows))


def describe(path: str, values: np.ndarray, dims: tuple[Any, ...]) -> Array:
    """The manifest entry that a contiguous array in memory would get."""
    chunk_rows = choose_chunk_rows(values[:1].nbytes, len(values))
    checksums = tuple(checksum(chunk) for chunk in split(values, chunk_rows))
    return Array(path, values.dtype.name, values.shape, dims, chunk_rows, checksums)  # type: ignore[arg-type]


def encode(chunk: np.ndarray, chunk_rows: int, codec: Codec) -> Any:
    """The stored bytes of a chunk."""
    if len(chunk) < chunk_rows:
        chunk = np.concatenate([chunk, np.zeros((chunk_rows - len(chunk), *chunk.shape[1:]), chunk.dtype)])
    data = chunk.reshape(-1).view(np.uint8).data
    if codec == "zstd":
        return zstandard.compress(data, 3)
    return isal_zlib.compress(data, 1) if codec == "deflate" else data


def stored_size_limit(array: Array) -> int:
    """No codec grows a chunk past this."""
    return array.chunk_rows * array.row_bytes * 101 // 100 + 1024


def decode(data: Any, array: Array, index: int, codec: Codec) -> np.ndarray:
    """The rows of a stored chunk, read-only. Raises ValueError unless they are the ones that were written."""
    size = array.chunk_rows * array.row_bytes
    try:
        data = _decompress(data, size, codec) if codec else data
    except (zstandard.ZstdError, isal_zlib.error) as error:  # type: ignore[misc]  # a wrong stub
        raise ValueError("cannot be decompressed") from error
    if len(data) != size:
        raise ValueError(f"holds {len(data):,} bytes instead of {size:,}")
    rows = np.frombuffer(data, array.dtype).reshape(array.chunk_shape)[: array.shape[0] - index * array.chunk_rows]
    if checksum(rows) != array.checksums[index]:
        raise ValueError("does not match its checksum")
    return rows


def _decompress(data: Any, size: int, codec: Codec) -> bytes:
    """Never much more than `size` bytes, and only from a stream that ends properly, as other readers require."""
    if codec == "zstd":
        if zstandard.frame_content_size(data) != size:
            raise ValueError("is compressed from another size than it should have")
        return zstandard.ZstdDecompressor().decompress(data, allow_extra_data=False)
    stream = isal_zlib.decompressobj()
    values = stream.decompress(data, size + 1)
    if not stream.eof:
        raise ValueError("does not end where it should")
    return values


def slug(name: str) -> str:
    """Internal: a name as one part of a path that is safe on every file system, even one that ignores case."""
    reserved = ("zarr.json", "step", "con", "prn", "aux", "nul")
    if re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,63}(?<!\.)", name) and name not in reserved:
        return name
    return f"{re.sub(r'[^a-z0-9]+', '_', name.lower())[:48].strip('_') or 'name'}-{checksum(name.encode())[:8]}"
