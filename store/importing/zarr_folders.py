"""Arrays in another program's Zarr store, of version 2 or 3."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...common.errors import InputError
from ...common.text_files import parse_json, read_text
from .dumped import Dumped, check_held, reading, refusal

# Metadata may name any installed codec, and some, such as pickle, run code.
_SAFE_CODECS = {
    *("bytes", "transpose", "sharding_indexed", "vlen-utf8"),
    *("blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd", "shuffle"),
    *("astype", "bitround", "delta", "fixedscaleoffset", "packbits", "quantize"),
    *("adler32", "crc32", "crc32c", "fletcher32"),
}
_MAX_DEPTH = 16
_ABSENT = 2**64 - 1  # in a shard's index


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def list_zarr(root: Path, fill_missing: bool, parts: tuple[str, ...] = ()) -> list[Dumped]:
    folder, key = root.joinpath(*parts), "/".join(parts)
    if len(parts) > _MAX_DEPTH:
        raise InputError(f"{root} nests its groups more than {_MAX_DEPTH} deep: name the array's own folder.")
    version = 3 if (folder / "zarr.json").is_file() else 2
    described = folder / ("zarr.json" if version == 3 else ".zarray")
    metadata = parse_json(read_text(described)) if described.is_file() else {}
    if "shape" not in metadata:
        children = sorted(child for child in folder.iterdir() if is_zarr(child))
        if links := [child for child in children if child.is_symlink()]:
            raise InputError(f"{links[0]} is a link, which is never followed: import what it points to.")
        return [array for child in children for array in list_zarr(root, fill_missing, (*parts, child.name))]

    if unknown := set(_codecs(metadata)) - _SAFE_CODECS:
        refuse = refusal(
            f"{folder} needs the codec {min(unknown)!r:.40}, which is not run on files from elsewhere: "
            "save a plain array with Zarr's default codecs."
        )
        return [Dumped(root, key, tuple(metadata["shape"]), np.dtype(object), refuse)]
    import zarr

    with reading(folder):
        array = zarr.open_array(zarr.storage.LocalStore(folder, read_only=True), mode="r", zarr_format=version)  # type: ignore[arg-type]
    opener = partial(_open, folder, array, metadata, fill_missing)
    return [Dumped(root, key, array.shape, array.dtype, opener, array.chunks)]


def _codecs(metadata: dict[str, Any]) -> Iterator[str]:
    for field in ("compressor", "filters", "codecs", "index_codecs", "storage_transformers"):
        given = metadata.get(field) or []
        for codec in given if isinstance(given, list) else [given]:
            codec = {"name": codec} if isinstance(codec, str) else codec
            yield from (str(codec[label]).removeprefix("numcodecs.") for label in ("id", "name") if label in codec)
            yield from _codecs(codec.get("configuration") or {})


@contextmanager
def _open(folder: Path, array: Any, metadata: dict[str, Any], fill_missing: bool) -> Iterator[Any]:
    check_held(f"A chunk of {folder}", array.shards or array.chunks, array.dtype)
    if "scale_factor" in array.attrs or "add_offset" in array.attrs:
        raise InputError(f"{folder} is packed with a scale factor or an offset: save the values themselves.")
    if not fill_missing and (missing := _first_missing(folder, array, metadata)):
        raise InputError(
            f"{folder} lacks data in its chunk {missing}, which would read as {array.fill_value}: copy the store "
            "again or, since Zarr does not write a chunk that holds only that value, give --fill-missing if "
            "that is right."
        )
    yield array


def _grid(shape: Any, chunk: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(-(-size // length) for size, length in zip(shape, chunk, strict=True))


def _first_missing(folder: Path, array: Any, metadata: dict[str, Any]) -> str | None:
    grid = _grid(array.shape, array.shards or array.chunks)
    for number in range(math.prod(grid)):
        place = tuple(map(int, np.unravel_index(number, grid)))
        key = array.metadata.encode_chunk_key(place)
        if not (folder / key).is_file() or (array.shards and _has_hole(folder / key, place, array, metadata)):
            return key
    return None


def _has_hole(shard: Path, place: tuple[int, ...], array: Any, metadata: dict[str, Any]) -> bool:
    """Whether a shard's index lacks a chunk that lies within the array."""
    sharding = metadata["codecs"][0]["configuration"]
    if "sharding_indexed" in _codecs(sharding):
        raise ValueError("its shards are nested")
    inner = _grid(array.shards, array.chunks)
    size = 16 * math.prod(inner)
    checksum = 4 * ("crc32c" in _codecs({"codecs": sharding["index_codecs"]}))
    with open(shard, "rb") as file:
        if sharding.get("index_location", "end") == "end":
            file.seek(-size - checksum, 2)
        offsets = np.frombuffer(file.read(size), "<u8").reshape(*inner, 2)[..., 0]
    used = _grid(np.subtract(array.shape, np.multiply(place, array.shards)), array.chunks)
    return bool((offsets[tuple(map(slice, used))] == _ABSENT).any())
