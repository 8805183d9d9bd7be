"""Turns checkpoint folders into runs, through a function that the caller hands in, so that torch stays out of here."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from ...analyze.cache import cache_key
from ...common.errors import InputError
from ...store import slug
from ..viewer.naming import as_text
from .job import BatchJob, Target, digest_at
from .tasks import Failure, reason_for

# Takes a folder of checkpoints and the address of its run. It raises if it could not record them all.
Replay = Callable[[Path, str], object]
# With each folder may come a text that changes whenever a replay could give something new.
Checkpoints = Iterable[str | os.PathLike[str]] | Mapping[Path, str]

# Replaying sets torch's random state and the import path, which the threads of a worker share.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Training:
    target: Target
    folder: Path
    stamp: str | None

    def state(self) -> str | None:
        """Of the checkpoints and their run together. None if either is unknown."""
        digest = self.stamp and digest_at(self.target.address)
        return cache_key(self.stamp, digest) if digest else None


def trainings(job: BatchJob, root: str, checkpoints: Checkpoints, runs_at: str, taken: Iterable[str]) -> list[Training]:
    """Each is named by its path below `root`."""
    stamps = checkpoints if isinstance(checkpoints, Mapping) else dict.fromkeys(map(Path, checkpoints))
    folders = {Path(os.path.abspath(os.path.expanduser(given))): stamp for given, stamp in stamps.items()}
    found, names = [], set(taken)
    for folder, stamp in sorted(folders.items(), reverse=True):
        inside = folder.is_relative_to(root) and folder != Path(root)
        name = as_text(folder.relative_to(root).as_posix() if inside else folder.name)
        name = "." if name in names and folder == Path(root) else name
        if name in names:
            raise InputError(f"Two runs would be named {name!r}: keep the checkpoint folders under the root.")
        names.add(name)
        found.append(Training(Target(job, name, f"{runs_at.rstrip('/')}/{slug(name)}.zarr"), folder, stamp))
    return found[::-1]


def replay_folder(training: Training, replay: Replay, is_on_cluster: bool) -> Failure | None:
    """On one machine it takes all the cores, or the GPU."""
    try:
        with _ONE_AT_A_TIME, training.target.job.running() if is_on_cluster else nullcontext():
            replay(training.folder, training.target.address)
    except Exception as error:
        return Failure(reason_for(error, training.target))
    return None
