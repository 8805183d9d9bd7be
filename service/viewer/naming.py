"""Keeps a run's place on disk out of all that the viewer says about it."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence

from ...common.errors import InputError
from ...store import Address, Run, absolute_address, open_run, shown_address
from ..views.parameters import MAX_RUNS

Runs = Run | Address | Iterable[Run | Address] | Mapping[str, Run | Address]

_FOLDERS = re.compile(r"""(?<![^\s'"(])(?:[A-Za-z]:)?[\\/](?:[^\s\\/'"]+[\\/])+""")


def as_text(name: str) -> str:
    """A file's name may hold bytes that are no text, and line breaks, which no address can hold."""
    return name.encode(errors="backslashreplace").decode().replace("\n", "\\n")


def open_by_name(runs: Runs) -> dict[str, Run]:
    """Each different run, by its name in a mapping or else by its short name."""
    runs = [runs] if isinstance(runs, Run | str | os.PathLike) else runs
    given = list(runs.values() if isinstance(runs, Mapping) else runs)
    if not 1 <= len(given) <= MAX_RUNS:
        raise InputError(f"This takes 1 to {MAX_RUNS} runs, not {len(given):,}: `penult serve` takes any number.")
    opened = [open_run(run) for run in given]
    if isinstance(runs, Mapping):
        return {as_text(str(name)): run for name, run in zip(runs, opened, strict=True)}
    opened = list({(run.location, run.digest): run for run in opened}.values())
    return dict(zip(short_names(opened), opened, strict=True))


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
    return re.findall(r"[^\\/]+", run.location.rpartition("://")[2])


def _is_home(path: list[str], place: int) -> bool:
    return (place > 0 and path[place - 1] in ("home", "Users")) or os.path.isdir(os.path.expanduser(f"~{path[place]}"))


def explain(error: Exception, addresses: Mapping[str, str]) -> str:
    """The error's message, with each run's name in place of its address, and any other file's without its folders."""
    if isinstance(error, OSError) and error.filename:
        return f"A file cannot be used: {error.strerror}."
    message = str(error)
    for name, address in addresses.items():
        for place in sorted({absolute_address(address), shown_address(address)} - {name}, key=len, reverse=True):
            message = message.replace(place, name)
    return as_text(_FOLDERS.sub("", message))
