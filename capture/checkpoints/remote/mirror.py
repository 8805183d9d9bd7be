"""Shows remote files as local ones, so that every layout reads them as it does any others.

A mirror is a temporary folder of empty files. Opening one through its `Path` reads from the remote file, and only
what is asked for. Another library needs the real file, which `copy_files` puts in place.
"""

import io
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import groupby
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile
from typing import IO, Any, ClassVar, NamedTuple

from ....common.errors import InputError
from ....common.files import ScratchFolder
from ....common.threads import map_in_order
from ....store import checksum
from .listings import REQUESTS_AT_ONCE, RemoteFile, files_under

MAX_FILES = 200_000

_WINDOW_BYTES = 2**16  # the least that a request asks for, which is most of a header or an index
_PIECE_BYTES = 2**23
_DOWNLOADS_AT_ONCE = 8


class Extent(NamedTuple):
    """A part of a file."""

    path: Path
    start: int
    end: int


class MirroredPath(type(Path())):  # type: ignore[misc]
    """Each mirror has its own subclass, which the paths that derive from this one keep."""

    mirror: ClassVar["Mirror"]

    def open(self, mode: str = "r", buffering: int = -1, *details: Any, **more: Any) -> IO[Any]:
        if self.suffix == ".json":  # a configuration or a log, which other libraries read too
            self.mirror.copy_files([self])
            return super().open(mode, buffering, *details, **more)
        file = io.BufferedReader(_Reader(self), buffer_size=256)
        return file if "b" in mode else io.TextIOWrapper(file, *details, **more)

    def samefile(self, other: Any) -> bool:
        return isinstance(other, MirroredPath) and self.stamp() == other.stamp()

    def stamp(self) -> str:
        """Changes whenever the content of this file, or of one in this folder, does."""
        paths = sorted(self.rglob("*")) if self.is_dir() else [self]
        return checksum(repr([self.mirror.files[path][:2] for path in paths if path.is_file()]).encode())

    def __format__(self, specification: str) -> str:
        """Messages give the address."""
        return format(self.relative_to(self.mirror.root).as_posix().replace("/", "://", 1), specification)


class _Spool:
    """Parts of files, in a temporary file that the system removes even after a kill."""

    def __init__(self) -> None:
        self.file, self._lock = TemporaryFile(), threading.Lock()  # noqa: SIM115 (its owner closes it)
        self._held: dict[Path, list[tuple[int, int, int]]] = {}  # start, end, and where in the spool

    def add(self, part: Extent, data: Any) -> None:
        with self._lock:
            place, held = self.file.seek(0, os.SEEK_END), self._held.setdefault(part.path, [])
            self.file.write(data)
            if held and (held[-1][1], held[-1][2] + held[-1][1] - held[-1][0]) == (part.start, place):
                held[-1] = held[-1][0], part.end, held[-1][2]
            else:
                held.append((part.start, part.end, place))

    def read_into(self, path: Path, position: int, buffer: memoryview) -> int:
        with self._lock:
            for start, end, place in () if self.file.closed else self._held.get(path, ()):
                if start <= position < end:
                    self.file.seek(place + position - start)
                    return self.file.readinto(buffer[: end - position])
        return 0

    def close(self) -> None:
        with self._lock:
            self.file.close()


class Mirror:
    def __init__(self) -> None:
        self._folder = ScratchFolder()
        self.root = type("MirroredPath", (MirroredPath,), {"mirror": self})(os.path.realpath(self._folder.name))
        self.files: dict[Path, RemoteFile] = {}
        self._copied: set[Path] = set()
        self._spools = [_Spool()]  # the first keeps headers and indexes, which are read several times
        self._is_closed = False

    def add(self, address: str) -> Path:
        """The path that stands for `address`."""
        scheme, _, place = address.rstrip("/").partition("://")
        files = files_under(f"{scheme.lower()}://{place}")
        if not files:
            raise InputError(f"{address} holds no file: give a folder of checkpoints, or the checkpoints themselves.")
        if len(files) > MAX_FILES:
            raise InputError(f"{address} holds over {MAX_FILES:,} files: give the folder of one training.")
        top = self.root / scheme.lower() / place
        # An object store has no folders, so a name may be that of a file and of a folder. Deeper ones come first.
        for key in sorted(files, reverse=True):
            path = top.joinpath(*PurePosixPath(key).parts)
            if Path(os.path.abspath(path)).is_relative_to(self.root) and ".." not in path.parts and not path.is_dir():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
                self.files[path] = files[key]
        return top

    def _download(self, part: Extent) -> Any:
        if self._is_closed:
            raise OSError("the replay has ended")
        data = self.files[part.path].read(part.start, part.end - part.start)
        if len(data) != part.end - part.start:
            raise ValueError("its length is not the one that was listed")
        return data

    def _downloads(self, parts: Iterable[Extent]) -> Iterator[tuple[Extent, Any]]:
        pieces = [
            Extent(path, start, min(start + _PIECE_BYTES, end))
            for path, first, end in parts
            for start in range(first, end, _PIECE_BYTES)
        ]
        is_small = sum(piece.end - piece.start for piece in pieces) < _PIECE_BYTES
        threads = min(len(pieces) or 1, REQUESTS_AT_ONCE if is_small else _DOWNLOADS_AT_ONCE)
        return zip(pieces, map_in_order(self._download, pieces, threads), strict=True)

    def copy_files(self, paths: Iterable[Path]) -> None:
        wanted = [path for path in dict.fromkeys(paths) if path in self.files and path not in self._copied]
        for piece, data in self._downloads(Extent(path, 0, self.files[path].size) for path in wanted):
            with open(piece.path, "r+b") as file:
                file.seek(piece.start)
                file.write(data)
        self._copied.update(wanted)

    def read_into(self, path: Path, position: int, buffer: memoryview) -> int:
        size = self.files[path].size
        if position >= size or not len(buffer):
            return 0
        for spool in self._spools[::-1]:
            if count := spool.read_into(path, position, buffer):
                return count
        # A zip archive is read backwards from its end.
        start = max(0, min(position, size - _WINDOW_BYTES))
        window = Extent(path, start, min(size, position + max(len(buffer), _WINDOW_BYTES)))
        self._spools[0].add(window, self._download(window))
        return self._spools[0].read_into(path, position, buffer)

    @contextmanager
    def holding(self, parts: Iterable[Extent]) -> Iterator[None]:
        """Downloads the parts, in few and parallel requests, and keeps them on disk meanwhile."""
        joined: list[Extent] = []
        for path, group in groupby(sorted(parts), key=lambda part: part.path):
            for _, start, end in group:
                is_next = joined and joined[-1].path == path and start <= joined[-1].end + _WINDOW_BYTES
                before = joined.pop() if is_next else Extent(path, start, end)
                joined.append(Extent(path, before.start, min(max(before.end, end), self.files[path].size)))
        self._spools.append(spool := _Spool())
        try:
            for piece, data in self._downloads(joined):
                spool.add(piece, data)
            yield
        finally:
            self._spools.remove(spool)
            spool.close()

    def close(self) -> None:
        self._is_closed = True
        self._spools[0].close()
        self._folder.cleanup()


class _Reader(io.RawIOBase):
    def __init__(self, path: MirroredPath) -> None:
        self._path, self._position = path, 0
        if path not in path.mirror.files:
            raise FileNotFoundError(f"{path} does not exist")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._path.mirror.files[self._path].size)[whence]
        if position < 0:
            raise OSError("the file is too short")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        count = self._path.mirror.read_into(self._path, self._position, memoryview(buffer).cast("B"))
        self._position += count
        return count


@contextmanager
def fetched(parts: Iterable[Extent]) -> Iterator[None]:
    """Inside, these parts of files are quick to read. Those of local files already are."""
    remote = [part for part in parts if isinstance(part.path, MirroredPath)]
    with remote[0].path.mirror.holding(remote) if remote else nullcontext():  # type: ignore[attr-defined]
        yield
