"""Tells which files and folders are checkpoints, and which folders hold a training's checkpoints."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ...common.errors import InputError
from ...common.step_names import bare_numbers, natural_order
from ...common.wording import listed
from .errors import CheckpointError
from .folder_names import STEP_FOLDER
from .layouts import is_checkpoint_file, own_files, read_checkpoint
from .layouts.base import CheckpointFiles
from .layouts.plain import counts_named
from .layouts.refused import refusal

_NEVER_SEARCHED = re.compile(r"^\.|\.zarr$|^(site-packages|node_modules|__pycache__|\d+_Dense)$")


def find_checkpoint_folders(root: str | os.PathLike[str]) -> list[Path]:
    """Every folder that holds the checkpoints of one training, each ready for `replay`.

    Args:
        root: The folder to search, itself included.

    Example:
        >>> [folder.name for folder in find_checkpoint_folders("checkpoints")]
        ['checkpoints']
    """
    if not Path(root).is_dir():
        raise InputError(f"{root} is not a folder.")
    return list(_search(Path(root), set()))


def _search(folder: Path, visited: set[Path]) -> Iterator[Path]:
    if folder.resolve() in visited or not os.access(folder, os.R_OK | os.X_OK):
        return
    visited.add(folder.resolve())
    entries = _entries(folder)
    if any(map(_holds_a_model, entries)):
        yield folder
    if entries != [folder] or not _is_one_step(folder):
        taken = set(entries)
        for child in _subfolders(folder):
            if child not in taken:
                yield from _search(child, visited)


def _holds_a_model(path: Path) -> bool:
    """Data sets and activations are saved in the same formats. A checkpoint that cannot be read still counts."""
    try:
        weights = read_checkpoint(path).weights
    except CheckpointError:
        return path.is_dir() or bool(re.search(r"\d|ckpt", path.name))
    return any(re.search(r"\.|weight|bias", name) for table in weights.values() for name in table)


def _subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as listing:
        names = [entry.name for entry in listing if entry.is_dir() and not _NEVER_SEARCHED.search(entry.name)]
    return [folder / name for name in sorted(names, key=natural_order)]


def _loose_files(source: CheckpointFiles) -> list[Path]:
    own = set(own_files(source))
    return [source.path / name for name in source.names if name not in own and is_checkpoint_file(source.path / name)]


def _is_one_step(folder: Path) -> bool:
    """Whether a folder is one numbered checkpoint, finished or not."""
    if not STEP_FOLDER.fullmatch(folder.name):
        return False
    source = CheckpointFiles(folder)
    files = _loose_files(source)
    steps = {counts_named(path.name) for path in files} - {(None, None)}
    if len(steps) > 1 or len(set(bare_numbers(path.name for path in files).values())) > 1:
        return bool(refusal(source))  # the ranks of a refused layout are numbered too
    if any(child.name.startswith("checkpoint-") for child in _subfolders(folder)):
        return False
    # A bare number may as well name a seed or a class of images.
    return bool(files or own_files(source) or refusal(source)) or not (folder.name.isdigit() or _subfolders(folder))


def _entries(folder: Path) -> list[Path]:
    """The checkpoints directly in a folder, and the folder itself if it is one."""
    if _is_one_step(folder):
        return [folder]
    source, subfolders = CheckpointFiles(folder), _subfolders(folder)
    steps = [child for child in subfolders if _is_one_step(child)]
    if steps:  # `best/` beside numbered folders is one of them; elsewhere it is a training of its own
        numbered = set(steps)
        steps += [child for child in subfolders if child not in numbered and _entries(child) == [child]]
    return [*_loose_files(source), *steps, *([folder] if own_files(source) else [])]


def checkpoints_in(path: Path) -> list[Path]:
    """The checkpoints that a user means by `path`: itself, those in it, or those of the one training under it."""
    if not path.exists():
        raise InputError(f"{path} does not exist: give a folder of checkpoints, or the checkpoints themselves.")
    if not path.is_dir():
        return [path]
    entries = _entries(path)
    if any(map(_holds_a_model, entries)):
        return entries
    folders = list(_search(path, set()))
    if len(folders) == 1:
        return _entries(folders[0])
    if folders:
        shown = listed(map(format, folders), 4)
        raise InputError(f"{path} holds the checkpoints of {len(folders)} trainings ({shown}): replay one at a time.")
    if entries:
        return entries
    if refused := refusal(CheckpointFiles(path)):
        raise InputError(f"{path} holds no checkpoint that Penult reads. It has {refused}.")
    raise InputError(f"{path} holds no checkpoint: expected .pt, .pth, .ckpt or .safetensors files, or step folders.")
