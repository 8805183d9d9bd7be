"""The storage operations of a run, on S3 and, for reading, on web servers."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ....common.errors import InputError
from ....common.files import ScratchFolder
from ....common.threads import map_in_order
from ...format.manifest import HEAD_KEY
from ...format.schema import MAX_MANIFEST_BYTES
from ..files import Files
from ..hdf5_file import USER_BLOCK_BYTES
from ..local import LocalFiles
from . import requests, upload
from .lease import Lease, put_if, read_versioned
from .places import S3Place, is_addressable, place_at
from .requests import ChangedError, PastTheEndError

_DELETED_AT_ONCE = 1000
_WRITE_ATTEMPTS = 20
_LARGE_BYTES = 2**16


class RemoteFiles:
    """See `Files`. Requests are safe to repeat, so a dropped connection costs only time."""

    requests_at_once = 16

    def __init__(self, address: str, suffix: str = "") -> None:
        self._place = place_at(address, suffix)
        self.address = self._place.address
        self._lease: Lease | None = None
        self._head_version: str | None = None
        self._meets_leftovers = False

    def _bucket(self, purpose: str) -> S3Place:
        if not isinstance(self._place, S3Place):
            raise InputError(
                f"A web address can be read, but not {purpose}: use a path or s3:// for {self._place.run_address}."
            )
        return self._place

    def read(self, key: str, limit: int) -> memoryview:
        def request(store: Any, path: str) -> memoryview:
            found = store.get(path)
            if found.meta["size"] > limit:
                raise ValueError(f"is larger than the {limit:,} bytes that it may hold")
            return memoryview(found.bytes())

        return self._place.send("read", key, request)

    def read_range(self, key: str, start: int, length: int) -> memoryview:
        if length > 0:
            with suppress(PastTheEndError):
                return memoryview(
                    self._place.send("read", key, lambda store, path: store.get_range(path, start=start, length=length))
                )
        return memoryview(b"")

    def size(self, key: str) -> int:
        # A signed link allows GET alone, so this asks for one byte instead of sending HEAD.
        try:
            found = self._place.send("read", key, lambda store, path: store.get(path, options={"range": (0, 1)}))
        except PastTheEndError:
            return 0
        return found.meta["size"]

    def write(self, key: str, data: Any, *, atomic: bool = False) -> None:
        """Every put is atomic. Each is also conditional, so that one that was held up cannot undo a later writer's."""
        place = self._bucket("written")
        version = self._head_version if key == HEAD_KEY else None
        is_large_chunk = key != HEAD_KEY and len(data) >= _LARGE_BYTES
        for attempt in range(_WRITE_ATTEMPTS):
            if self._lease:
                self._lease.check()
            if attempt or (is_large_chunk and self._meets_leftovers):
                version = self._version(key)
                if is_large_chunk and version and hashlib.md5(data, usedforsecurity=False).hexdigest() in version:
                    return
                if self._lease and (attempt or version):
                    self._lease.renew()  # after reading the version, which therefore is not a later writer's
            try:
                version = put_if(place, key, data, version)
                break
            except ChangedError:
                if attempt == _WRITE_ATTEMPTS - 1:
                    raise
                # An interrupted writer has been here, so from now on it pays to look before sending.
                self._meets_leftovers |= is_large_chunk
        if key == HEAD_KEY:
            self._head_version = version

    def _version(self, key: str) -> str | None:
        try:
            return self._place.send("read", key, lambda store, path: store.head(path))["e_tag"]
        except FileNotFoundError:
            return None

    @contextmanager
    def staged(self, scratch: Files) -> Iterator[Path]:
        assert isinstance(scratch, RemoteFiles) and scratch._lease
        place = self._bucket("written")
        with ScratchFolder() as folder:
            local = Path(folder, "run.h5")
            yield local
            # A run's first bytes hold the checksum of the rest.
            start = LocalFiles(local).read_range("", 0, USER_BLOCK_BYTES)
            self._lease, place.patience = scratch._lease, requests.WRITER_PATIENCE_SECONDS
            try:
                if local.stat().st_size <= upload.PART_BYTES:
                    self.write("", local.read_bytes())
                else:
                    upload.upload_in_parts(
                        place, local, self._lease, lambda: self.read_range("", 0, len(start)) == start
                    )
            finally:
                self._lease, place.patience = None, None

    def walk(self, prefix: str = "") -> Iterator[str]:
        return (key for key, _, _ in self.listing(prefix))

    def listing(self, prefix: str = "") -> Iterator[tuple[str, int, str]]:
        place = self._bucket("listed")
        objects = place.send(
            "list", prefix, lambda store, path: [found for page in store.list(path, chunk_size=1000) for found in page]
        )
        return (
            (found["path"][len(place.prefix) :].lstrip("/"), found["size"], found["e_tag"] or "")
            for found in objects
            # Consoles mark a folder with an empty object, which obstore shows under the folder's own name.
            if found["path"] != place.path(prefix)
        )

    def children(self, prefix: str = "") -> tuple[list[str], list[str], list[str]]:
        place = self._bucket("listed")
        # obstore fails a whole listing over one key with "//" or ".." in it, which other tools leave in buckets.
        folder = f"{place.path(prefix)}/".lstrip("/")
        pages = place.pages("list_objects_v2", Prefix=folder, Delimiter="/")

        def names(kind: str, field: str) -> list[str]:
            found = (entry[field][len(folder) :].rstrip("/") for page in pages for entry in page.get(kind, ()))
            return [name for name in found if name and is_addressable(name)]

        return names("CommonPrefixes", "Prefix"), names("Contents", "Key"), []

    def move(self, keys: dict[str, str]) -> None:
        place = self._bucket("written")

        def copy(old: str) -> None:
            if self._lease:
                self._lease.check()
            place.send("write", keys[old], lambda store, path: store.copy(place.path(old), path))

        list(map_in_order(copy, keys, self.requests_at_once))
        self.delete(list(keys))

    def delete(self, keys: list[str]) -> None:
        place = self._bucket("written")

        def delete_all(paths: list[str]) -> None:
            if self._lease:
                self._lease.renew()
            place.send("delete from", "", lambda store, _: store.delete(paths))

        for start in range(0, len(keys), _DELETED_AT_ONCE):
            delete_all([place.path(key) for key in keys[start : start + _DELETED_AT_ONCE]])
        if HEAD_KEY in keys:
            self._head_version = None

    @contextmanager
    def claim(self) -> Iterator[None]:
        place = self._bucket("written")
        if place.prefix in ("", ".parts"):
            raise InputError(f"{place.run_address} is a whole bucket: add the run's name, such as /run.zarr.")
        lease = Lease(place)
        lease.acquire()
        self._lease, self._head_version, place.patience = lease, None, requests.WRITER_PATIENCE_SECONDS
        try:
            if lease.taken_over:
                self._meets_leftovers = True
                self._fence_head()
            yield
        finally:
            self._lease, place.patience = None, None
            lease.release()

    def _fence_head(self) -> None:
        """Change the head's version but not its meaning, so that the last writer's commit fails if it still comes."""
        while True:
            head, version = read_versioned(self._place, HEAD_KEY, 2 * MAX_MANIFEST_BYTES)
            with suppress(ChangedError):
                if head:
                    self._head_version = put_if(self._place, HEAD_KEY, b" " + head, version)
                return
