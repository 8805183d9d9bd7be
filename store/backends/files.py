"""The few operations that a run needs from its storage, and the kinds of address that lead to it."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from ...common.errors import InputError

CLAIM_KEY = "manifest/writer.lock"
TEMPORARY_SUFFIX = ".tmp"
SCHEME = r"(?i:s3|gs|https?):[\\/]"


class LinkError(OSError, ValueError):
    """To a reader this is damage, and to a writer a place that cannot be written."""


class FileTree(Protocol):
    """Files under one root, by key.

    Reads raise FileNotFoundError for what is missing, and ValueError for what is there but unacceptable.
    """

    address: str  # holds no credentials, so it may be shown
    requests_at_once: int  # how many small operations are worth running side by side, to hide their latency

    def read(self, key: str, limit: int) -> Any:
        """A whole file, which may hold at most `limit` bytes."""

    def write(self, key: str, data: Any, *, atomic: bool = False) -> None:
        """Store a file durably. If `atomic`, a reader sees either the old content or the new."""

    def walk(self, prefix: str = "") -> Iterator[str]:
        """The keys in a folder and below it."""

    def delete(self, keys: list[str]) -> None: ...


class Files(FileTree, Protocol):
    """All that lies at an address. The empty key is the root itself, for a run that is a single file."""

    def read_range(self, key: str, start: int, length: int) -> Any:
        """Up to `length` bytes."""

    def size(self, key: str) -> int: ...

    def listing(self, prefix: str = "") -> Iterator[tuple[str, int, str]]:
        """Each key of `walk`, with its size and a text that changes when its content does."""

    def children(self, prefix: str = "") -> tuple[list[str], list[str], list[str]]:
        """The names of the folders, the files and the links directly in a folder."""

    def move(self, keys: dict[str, str]) -> None:
        """Give files new keys, in place of any that are there. Each is whole under one of its keys at every moment."""

    def staged(self, scratch: "Files") -> AbstractContextManager[Path]:
        """A local path to fill, which then becomes the root file in one move."""

    def claim(self) -> AbstractContextManager[None]:
        """Be the only writer, or raise RunBusyError. A killed writer's claim lapses by itself."""


def is_remote(address: str | os.PathLike[str]) -> bool:
    """Internal: whether an address is in a bucket or on the web."""
    return isinstance(address, str) and "://" in address


def is_web(address: str | os.PathLike[str]) -> bool:
    """A web server can be read, but neither listed nor written."""
    return isinstance(address, str) and address.lower().startswith(("http://", "https://"))


def require_local(path: str | os.PathLike[str], what: str) -> None:
    """Internal: refuses an address, even one that `Path` has robbed of a slash, without quoting any secret in it."""
    if re.match(rf"([^/]*=)?{SCHEME}", os.fspath(path)):
        raise InputError(f"{what} must be on a local disk, not at an s3:// or web address: copy the file over.")


class Subfolder:
    """The files below `prefix`, as a root of their own."""

    def __init__(self, files: FileTree, prefix: str) -> None:
        self._files, self._prefix = files, f"{prefix}/"
        self.address, self.requests_at_once = files.address, files.requests_at_once

    def read(self, key: str, limit: int) -> Any:
        return self._files.read(self._prefix + key, limit)

    def write(self, key: str, data: Any, *, atomic: bool = False) -> None:
        self._files.write(self._prefix + key, data, atomic=atomic)

    def walk(self, prefix: str = "") -> Iterator[str]:
        return (key.removeprefix(self._prefix) for key in self._files.walk((self._prefix + prefix).rstrip("/")))

    def delete(self, keys: list[str]) -> None:
        self._files.delete([self._prefix + key for key in keys])
