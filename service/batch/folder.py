"""The output folder: its lock, its files, and what a rerun finds there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import msgspec

from ...common.errors import InputError
from ...common.files import replace_file
from ...store import RunBusyError, checksum, require_local, slug
from .job import Entries
from .outcome import Outcome

STATE = ".penult-batch"
TABLES = ("results.csv", "results.parquet", "ranking.csv")
INDEX = "index.html"
_OWN_NAMES = (INDEX, *TABLES, "embeddings", "reports")


class Saved(msgspec.Struct):
    """All that is done for one run."""

    entries: Entries = {}
    outcome: Outcome = msgspec.field(default_factory=Outcome)
    files: dict[str, str] = {}  # what each was made from, by path
    replayed: str | None = None  # names the checkpoints as they were, and the run that they gave

    def add(self, entries: Entries) -> None:
        """A step's metrics share one entry, of which two workers may each hold a part."""
        for key, body in entries.items():
            if self.entries.setdefault(key, body) != body:
                old, new = map(msgspec.msgpack.decode, (self.entries[key], body))
                self.entries[key] = msgspec.msgpack.encode(old | new) if isinstance(new, dict) else body


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        require_local(path, "The folder for the results")
        self.path = Path(os.path.expanduser(path)).absolute()
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{path} is a file: name a folder for the results.")
        if not (self.path / STATE).is_dir() and (taken := [x for x in _OWN_NAMES if os.path.lexists(self.path / x)]):
            raise InputError(f"{path} holds {taken[0]}, which no batch wrote: choose another folder for the results.")

    @contextmanager
    def claim(self) -> Iterator[None]:
        (self.path / STATE).mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / STATE / "lock").acquire(timeout=0)
        except filelock.Timeout:
            raise RunBusyError(
                f"Another batch is writing to {self.path}: wait for it, or use another folder."
            ) from None
        with lock:
            yield

    def load(self, name: str) -> Saved:
        """What cannot be read is done again."""
        with suppress(OSError, msgspec.DecodeError):
            check, _, body = (self.path / _state_of(name)).read_bytes().partition(b"\n")
            if check == checksum(body).encode():
                return msgspec.msgpack.decode(body, type=Saved)
        return Saved()

    def save(self, name: str, saved: Saved) -> None:
        body = msgspec.msgpack.encode(saved)
        self.write(_state_of(name), checksum(body).encode() + b"\n" + body)

    def write(self, path: str, content: bytes) -> None:
        (self.path / path).parent.mkdir(parents=True, exist_ok=True)
        replace_file(self.path / path, content)

    def _stamp(self, contents: str) -> bytes:
        states = [(self.path / name).stat() for name in (INDEX, *TABLES)]
        return repr([contents, *((state.st_size, state.st_mtime_ns) for state in states)]).encode()

    def shows(self, contents: str) -> bool:
        """Whether the page and the tables are, untouched, those that were last marked as showing these contents."""
        with suppress(OSError):
            return (self.path / STATE / "shown").read_bytes() == self._stamp(contents)
        return False

    def mark(self, contents: str) -> None:
        self.write(f"{STATE}/shown", self._stamp(contents))


def _state_of(name: str) -> str:
    return f"{STATE}/runs/{slug(name)}"
