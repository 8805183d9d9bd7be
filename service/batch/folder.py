"""The output folder: its lock, its files, and what a rerun finds there."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import msgspec

from ...common.errors import InputError
from ...common.files import replace_file
from ...store import checksum, require_local, slug, sole_writer
from .job import Entries
from .outcome import Outcome

STATE = ".penult-batch"
TABLES = ("results.csv", "results.parquet", "ranking.csv")
INDEX = "index.html"
_OWN_NAMES = (INDEX, *TABLES, "audits", "embeddings", "reports")
_WRITTEN = f"{STATE}/written"


class MadeFiles(msgspec.Struct):
    paths: list[str]  # the index page links to the first
    key: str  # of all that they depend on
    kept: list[str]  # the options that let private parts of the run into them


class _Written(msgspec.Struct):
    """The page and the tables, as the last batch left them."""

    digest: str = ""  # of what they show
    files: dict[str, tuple[str, str]] = {}  # the size and time of each, and its checksum


class Saved(msgspec.Struct):
    """All that is done for one run."""

    entries: Entries = {}
    outcome: Outcome = msgspec.field(default_factory=Outcome)
    files: dict[str, MadeFiles] = {}  # by title
    replayed: str | None = None  # names the checkpoints as they were, and the run that they gave

    def add(self, entries: Entries) -> None:
        """A step's metrics share one entry, of which two workers may each hold a part."""
        for key, body in entries.items():
            if self.entries.setdefault(key, body) != body:
                old, new = map(msgspec.msgpack.decode, (self.entries[key], body))
                self.entries[key] = msgspec.msgpack.encode(old | new) if isinstance(new, dict) else body


class Folder:
    def __init__(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        require_local(path, "The folder for the results")
        self.path = Path(os.path.expanduser(path)).absolute()
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{path} is a file: name a folder for the results.")
        self._written = _Written()
        with suppress(OSError, msgspec.DecodeError):
            self._written = msgspec.json.decode((self.path / _WRITTEN).read_bytes(), type=_Written)
        if not overwrite and (taken := self._not_ours()):
            raise InputError(
                f"{path} holds {taken[0]}, which no batch wrote or which has changed since: choose another folder for "
                "the results, or give --overwrite (overwrite=True in Python)."
            )

    def _not_ours(self) -> list[str]:
        if not (self.path / STATE).is_dir():
            return [name for name in _OWN_NAMES if os.path.lexists(self.path / name)]
        return [
            name
            for name, (stamp, digest) in self._written.files.items()
            if self._stamp(name) not in (None, stamp) and _digest(self.path / name) != digest
        ]

    def claim(self) -> AbstractContextManager[None]:
        (self.path / STATE).mkdir(parents=True, exist_ok=True)
        busy = f"Another batch is writing to {self.path}: wait for it, or use another folder."
        return sole_writer(self.path / STATE / "lock", busy)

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

    def _stamp(self, name: str) -> str | None:
        with suppress(OSError):
            state = (self.path / name).stat()
            return f"{state.st_size} {state.st_mtime_ns}"
        return None

    def shows(self, digest: str) -> bool:
        """Whether the page and the tables are, untouched, those that were last written to show what has this digest."""
        written = self._written
        return written.digest == digest and all(self._stamp(x) == known[0] for x, known in written.files.items())

    @contextmanager
    def showing(self, digest: str) -> Iterator[None]:
        """Around writing the page and the tables. If that is cut short, the next batch must not take them for edits."""
        (self.path / _WRITTEN).unlink(missing_ok=True)
        yield
        files = {name: (self._stamp(name) or "", _digest(self.path / name)) for name in (INDEX, *TABLES)}
        self.write(_WRITTEN, msgspec.json.encode(_Written(digest, files)))


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _state_of(name: str) -> str:
    return f"{STATE}/runs/{slug(name)}"
