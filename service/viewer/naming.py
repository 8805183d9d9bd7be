"""Keeps a run's place on disk out of all that the viewer says about it."""

import os
import re
from collections.abc import Mapping, Sequence

from ...store import Run, absolute_address, shown_address

_FOLDERS = re.compile(r"""(?<![^\s'"(])(?:[A-Za-z]:)?[\\/](?:[^\s\\/'"]+[\\/])+""")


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
