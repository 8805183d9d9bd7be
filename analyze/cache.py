"""Results on disk, outside the run, keyed by content, method, parameters and code version.

The cache is only ever a short cut: an entry that cannot be read or written is computed again.
"""

import os
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import xxhash

Result = TypeVar("Result")

MAX_CACHE_BYTES = 10 * 2**30
_TRIM_EVERY_SECONDS = 3600
_ARRAY = 1  # MessagePack extension code
_CHECKSUM_BYTES = 8


def cache_folder() -> Path:
    if chosen := os.environ.get("PENULT_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("penult", appauthor=False)


@cache
def _code_version() -> str:
    """Any change to the analysis code, released or not, makes earlier results unreachable."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return xxhash.xxh3_128_hexdigest(b"".join(source.read_bytes() for source in sources))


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


def _path(key: str) -> Path:
    return cache_folder() / "results" / key[:2] / key


def _checksum(key: str, body: bytes | memoryview) -> bytes:
    digest = xxhash.xxh3_64(key.encode())
    digest.update(body)
    return digest.digest()


def load(key: str) -> Any:
    """The stored value, or None. Tuples come back as lists."""
    with suppress(OSError):
        entry = memoryview(_path(key).read_bytes())
        if entry[:_CHECKSUM_BYTES] == _checksum(key, entry[_CHECKSUM_BYTES:]):
            return msgspec.msgpack.decode(entry[_CHECKSUM_BYTES:], ext_hook=_unpack)
    return None


def save(key: str, value: Any) -> None:
    """Store numbers, text, arrays, and lists and dicts of them."""
    body = msgspec.msgpack.encode(value, enc_hook=_pack)
    path = _path(key)
    temporary = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        path.parents[1].mkdir(mode=0o700, parents=True, exist_ok=True)  # results are as private as their runs
        path.parent.mkdir(exist_ok=True)
        temporary.write_bytes(_checksum(key, body) + body)
        temporary.replace(path)
        _trim(path.parents[1])
    except OSError:
        with suppress(OSError):
            temporary.unlink()


def cached(parts: tuple[Any, ...], compute: Callable[[], Result], enabled: bool = True) -> Result:
    """The result stored under `parts`, or else that of `compute`, which is then stored."""
    if not enabled:
        return compute()
    key = cache_key(*parts)
    value = load(key)
    if value is None:
        save(key, value := compute())
    return value


def _trim(results: Path) -> None:
    """Now and then, drop the oldest entries beyond the size limit."""
    stamp = results / "trimmed"
    if stamp.exists() and time.time() - stamp.stat().st_mtime < _TRIM_EVERY_SECONDS:
        return
    stamp.touch()
    entries = [(path.stat(), path) for path in results.glob("??/" + "[0-9a-f]" * 32 + "*")]
    kept = 0
    for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime, reverse=True):
        kept += status.st_size
        if kept > MAX_CACHE_BYTES:
            path.unlink(missing_ok=True)
