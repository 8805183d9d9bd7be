"""The replay task that `penult batch` hands to its job: `replay`, in a process of its own for each folder.

That way a crash in the user's model fails one folder, and its memory is given back.
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import typer

from ..common.errors import InputError, PenultError
from ..common.threads import thread_count
from ..service.processes import WorkerDiedError, WorkerProcess
from ..store import checksum, require_local
from .commands.runs.replay import command, replay_options


def replay_task(root: str, arguments: list[str]) -> tuple[dict[Path, str], Callable[[Path, str], None]]:
    """The checkpoint folders under `root`, each with a stamp of all that its replay reads, and the task."""
    require_local(root, "Checkpoints")
    # A mistyped option is reported once, here.
    parser = typer.Typer(add_completion=False)
    parser.command()(command)
    given = typer.main.get_command(parser).make_context("replay", ["FOLDER", "--output=RUN", *arguments]).params
    if len(given["checkpoints"]) > 1 or given["output"] != "RUN":
        raise InputError("After -- come options of replay, but no checkpoints and no --output.")

    from ..capture import find_checkpoint_folders
    from ..capture.restarts.reruns import file_stamp

    # Those of "--data=train=data.npz" and "--model=model.py:build", for example.
    words = {word for argument in arguments for part in argument.split("=") for word in (part, part.rpartition(":")[0])}
    named = [file_stamp(Path(word)) for word in sorted(words) if os.path.exists(word)]
    shared = checksum(repr([arguments, named]).encode())
    stamps = {folder: shared + file_stamp(folder) for folder in find_checkpoint_folders(Path(os.path.expanduser(root)))}
    return stamps, partial(_replay_apart, replay_options(given), os.getcwd())


def _replay_apart(options: dict[str, Any], directory: str, folder: Path, address: str) -> None:
    if not os.path.isdir(directory):
        raise InputError(f"A worker cannot see {directory}: run the command from a folder that all of them share.")
    threads = dict.fromkeys(("OMP_NUM_THREADS", "PENULT_THREADS"), str(thread_count()))
    try:
        with WorkerProcess(threads, directory) as process:
            problem = process.call(_replay, folder, address, options)
    except WorkerDiedError as death:
        problem = f"Replay was {death}."
    if problem:
        raise InputError(problem)


def _replay(folder: Path, address: str, options: dict[str, Any]) -> str | None:
    from ..capture import replay

    try:
        replay(folder, address, **options)
    except Exception as error:
        return str(error) if isinstance(error, PenultError) else f"{type(error).__name__}: {error}"
    return None
