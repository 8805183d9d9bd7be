"""Results on disk, outside the run, keyed by content, method, parameters and code version.

The cache is only ever a short cut: an entry that cannot be read or written is computed again.
"""

import os
import uuid
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from random import SystemRandom
from typing import Any, TypeVar, cast

import msgspec
import numpy as np
import xxhash

from ..common.cache_folder import cache_folder

Result = TypeVar("Result")

MAX_CACHE_BYTES = 10 * 2**30
_SWEEPS_A_FILLING = 32
_DISK_BLOCK_BYTES = 4_096  # what the smallest file takes
_PACKAGES = "common", "store", "analyze", "service"  # all whose code a cached value can depend on
_ARRAY = 1  # MessagePack extension code
_CHECKSUM_BYTES = 8

_carried: ContextVar[ChainMap[str, bytes] | None] = ContextVar("carried", default=None)


@cache
def _code_version() -> str:
    """Any change to the code, released or not, makes earlier results unreachable."""
    root = Path(__file__).parents[1]
    sources = sorted(
        os.path.join(folder, name)
        for package in _PACKAGES
        for folder, _, names in os.walk(root / package)
        for name in names
        if name.endswith(".py")
    )
    return xxhash.xxh3_128_hexdigest(b"".join(Path(source).read_bytes() for source in sources))


def cache_key(*parts: Any) -> str:
    """Names a result by all that it depends on: digests, names, numbers, and lists and dicts of them."""
    return xxhash.xxh3_128_hexdigest(msgspec.msgpack.encode([_code_version(), parts], enc_hook=_pack, order="sorted"))


def _pack(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return msgspec.msgpack.Ext(_ARRAY, msgspec.msgpack.encode((value.dtype.str, value.shape, value.tobytes())))
    raise NotImplementedError(f"A {type(value).__name__} cannot be cached.")


def _unpack(code: int, data: memoryview) -> np.ndarray:
    dtype, shape, values = msgspec.msgpack.decode(data, type=tuple[str, tuple[int, ...], bytearray])
    return np.frombuffer(values, dtype).reshape(shape)


@contextmanager
def carrying(known: Mapping[str, bytes]) -> Iterator[dict[str, bytes]]:
    """Lets entries travel between machines that share no disk. It holds for the calling thread alone.

    `known` entries are found before those on disk. Yields the entries that were loaded or saved meanwhile.
    """
    entries = ChainMap({}, cast(dict[str, bytes], known))
    token = _carried.set(entries)
    try:
        yield cast(dict[str, bytes], entries.maps[0])
    finally:
        _carried.reset(token)


def _path(key: str) -> str:
    """As text, since pathlib would take longer than the read."""
    return os.path.join(cache_folder(), "results", key[:2], key)


def _checksum(key: str, body: bytes) -> bytes:
    digest = xxhash.xxh3_64(key.encode())
    digest.update(body)
    return digest.digest()


def _read(key: str) -> bytes | None:
    with suppress(OSError), open(_path(key), "rb", buffering=0) as file:
        checksum, body = file.read(_CHECKSUM_BYTES), file.read()
        if checksum == _checksum(key, body):
            return body
    return None


def _write(key: str, body: bytes) -> None:
    path = _path(key)
    folder, temporary = os.path.dirname(path), f"{path}.{uuid.uuid4().hex}"
    results = os.path.dirname(folder)
    try:
        if not os.path.isdir(folder):
            os.makedirs(results, mode=0o700, exist_ok=True)  # results are as private as their runs
            os.makedirs(folder, exist_ok=True)
        with open(temporary, "wb") as file:
            file.write(_checksum(key, body) + body)
        os.replace(temporary, path)
        # Each write takes its chance by its size, so processes need share no count of what they have written.
        if SystemRandom().random() * MAX_CACHE_BYTES < _SWEEPS_A_FILLING * max(len(body), _DISK_BLOCK_BYTES):
            _sweep(results)
    except OSError:
        with suppress(OSError):
            os.unlink(temporary)


def load(key: str) -> Any:
    """The stored value, or None. Tuples come back as lists."""
    carried = _carried.get()
    body = carried[key] if carried is not None and key in carried else _read(key)
    if body is None:
        return None
    if carried is not None:
        carried[key] = body
    return msgspec.msgpack.decode(body, ext_hook=_unpack)


def save(key: str, value: Any) -> None:
    """Store numbers, text, arrays, and lists and dicts of them."""
    body = msgspec.msgpack.encode(value, enc_hook=_pack)
    if (carried := _carried.get()) is not None:
        carried[key] = body
    _write(key, body)


def cached(parts: tuple[Any, ...], compute: Callable[[], Result], enabled: bool = True) -> Result:
    """The result stored under `parts`, or else that of `compute`, which is then stored."""
    if not enabled:
        return compute()
    key = cache_key(*parts)
    value = load(key)
    if value is None:
        save(key, value := compute())
    return value


def _sweep(results: str) -> None:
    """Drop the oldest entries beyond the size limit."""
    entries = []
    for path in Path(results).glob("??/" + "[0-9a-f]" * 32 + "*"):
        with suppress(FileNotFoundError):  # another process sweeps too
            status = path.stat()
            entries.append((status.st_mtime_ns, max(status.st_size, _DISK_BLOCK_BYTES), path))
    kept = 0
    for _, size, path in sorted(entries, reverse=True):
        if kept + size > MAX_CACHE_BYTES:
            path.unlink(missing_ok=True)
        kept += size * (size <= MAX_CACHE_BYTES)  # one that could never fit pushes out no other
