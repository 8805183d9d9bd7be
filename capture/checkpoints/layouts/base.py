"""What a layout is, and what it is given."""

import json
from collections.abc import Callable
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ..checkpoint import Checkpoint
from ..torch_files import read_torch_file

TORCH_FILES = ("*.pt", "*.pth", "*.ckpt", "*.pth.tar", "*.pt.tar", "*.ckpt.tar")


class CheckpointFiles:
    """A file or folder that may be a checkpoint."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_folder = path.is_dir()
        self.names = sorted(entry.name for entry in path.iterdir()) if self.is_folder else [path.name]

    def matching(self, *patterns: str) -> list[str]:
        return [name for pattern in patterns for name in self.names if fnmatch(name, pattern)]

    @cached_property
    def contents(self) -> Any:
        """What `torch.save` put in the file."""
        return read_torch_file(self.path)

    def json(self, name: str) -> Any:
        """A JSON file of the folder, or nothing if it is absent."""
        return json.loads((self.path / name).read_bytes()) if name in self.names else {}


class CheckpointLayout(NamedTuple):
    """`read` returns None to pass a path on, and raises InputError with a clause ("it is ...: do ...") to refuse it.

    Any other error counts as damage.
    """

    read: Callable[[CheckpointFiles], Checkpoint | None]
    files: tuple[str, ...] = ()  # patterns for the name of a file
    folders_with: tuple[str, ...] = ()  # patterns for an entry of a folder
