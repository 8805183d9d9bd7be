"""The replay task that `penult batch` hands to its job: `penult replay`, in a process of its own for each folder.

That way every option of replay applies, a crash in the user's model fails one folder, and its memory is given back.
"""

import os
import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import typer

from ..common.errors import InputError
from ..common.threads import thread_count
from ..store import checksum, require_local
from .main import build_app

_LINES_OF_A_FAILURE = 6


def replay_task(root: str, arguments: list[str]) -> tuple[dict[Path, str], Callable[[Path, str], None]]:
    """The checkpoint folders under `root`, each with a stamp of all that its replay reads, and the task."""
    require_local(root, "Checkpoints")
    # A mistyped option is reported once, here.
    replay = typer.main.get_command(build_app("replay")).commands["replay"]  # type: ignore[attr-defined]
    given = replay.make_context("replay", ["FOLDER", "--output=RUN", *arguments]).params
    if len(given["checkpoints"]) > 1 or given["output"] != "RUN":
        raise InputError("After -- come options of replay, but no checkpoints and no --output.")

    from ..capture import find_checkpoint_folders
    from ..capture.restarts.reruns import file_stamp

    # Those of "--data=train=data.npz" and "--model=model.py:build", for example.
    words = {word for argument in arguments for part in argument.split("=") for word in (part, part.rpartition(":")[0])}
    named = [file_stamp(Path(word)) for word in sorted(words) if os.path.exists(word)]
    shared = checksum(repr([arguments, named]).encode())
    folders = find_checkpoint_folders(Path(root).expanduser())
    return {folder: shared + file_stamp(folder) for folder in folders}, partial(_replay, arguments, os.getcwd())


def _replay(arguments: list[str], directory: str, folder: Path, address: str) -> None:
    if not os.path.isdir(directory):
        raise InputError(f"A worker cannot see {directory}: run the command from a folder that all of them share.")
    # -P keeps the user's own files from standing in for modules, as it is when the command is typed.
    command = [sys.executable, "-P", "-m", __package__, "replay", str(folder), f"--output={address}", *arguments]
    threads = dict.fromkeys(("OMP_NUM_THREADS", "PENULT_THREADS"), str(thread_count()))
    done = subprocess.run(
        command, cwd=directory, env=os.environ | threads, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()[-_LINES_OF_A_FAILURE:]
        lines += [f"Replay was ended by signal {-done.returncode}."] * (done.returncode < 0)
        raise InputError(" ".join(re.sub(r"^Error: ", "", line).strip() for line in lines))
