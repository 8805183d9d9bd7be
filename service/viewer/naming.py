"""Keeps a run's place on disk out of all that the viewer says about it."""

import copy
import os
import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from ...store import Address, Container, Run, StepInfo, is_remote, open_run, shareable, without_shared_folder


class _NamedRun(Run):
    def __init__(self, run: Run, name: str) -> None:
        vars(self).update(vars(run), container=copy.copy(run.container))
        self.address = self.container.address = name

    @property
    def name(self) -> str:
        return self.address


def open_as(run: Run | Address, name: str) -> Run:
    """The same snapshot of the run, whose notes and errors call it `name`."""
    return _NamedRun(open_run(run), name)


class _SharedRun(_NamedRun):
    def __init__(self, run: Run, name: str) -> None:
        super().__init__(run, name)
        self.provenance = shareable(run.provenance)
        paths = [path for step in run.steps if (path := run.step_info(step).checkpoint)]
        self._checkpoints: dict[str | None, str] = dict(zip(paths, without_shared_folder(paths), strict=True))

    def step_info(self, step: int) -> StepInfo:
        info = super().step_info(step)
        return replace(info, checkpoint=self._checkpoints.get(info.checkpoint))


def open_to_share(run: Run, name: str) -> Run:
    """Like `open_as`, with the provenance and the checkpoint names that a shared copy would have."""
    return _SharedRun(run, name)


def as_text(name: str) -> str:
    """A file's name may hold bytes that are no text, and line breaks, which no address can hold."""
    return name.encode(errors="backslashreplace").decode().replace("\n", "\\n")


def short_names(runs: Sequence[Run]) -> list[str]:
    """The shortest ends of the runs' paths that tell them apart, or numbers where those would show a user's name."""
    paths = [_parts(run) for run in runs]
    names = []
    for number, path in enumerate(paths, 1):
        others = [other for other in paths if other is not path]
        ends = (path[-depth:] for depth in range(1, len(path) + 1))
        end = next((end for end in ends if all(other[-len(end) :] != end for other in others)), None)
        shows_user = end and any(_is_home(path, place) for place in range(len(path) - len(end), len(path) - 1))
        names.append(as_text("/".join(end) if end and not shows_user else f"{path[-1]} ({number})"))
    return names


def _parts(run: Run) -> list[str]:
    location = run.container.location
    return re.findall(r"[^\\/]+", run.container.file.address.partition("://")[2] if is_remote(location) else location)


def _is_home(path: list[str], place: int) -> bool:
    return (place > 0 and path[place - 1] in ("home", "Users")) or os.path.isdir(os.path.expanduser(f"~{path[place]}"))


def explain(error: Exception, addresses: Mapping[str, str]) -> str:
    """The error's message, with each run's name in place of its address."""
    if isinstance(error, OSError) and error.filename:
        return f"A file cannot be used: {error.strerror}."
    message = str(error)
    for name, address in addresses.items():
        container = Container(address)
        for place in sorted({container.location, container.address} - {name}, key=len, reverse=True):
            message = message.replace(place, name)
    return as_text(message)
