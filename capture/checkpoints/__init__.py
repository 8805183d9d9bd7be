"""Finding and reading archived checkpoints, without running anything that they hold."""

from .discovery import find_checkpoint_folders
from .dumps import load_tensors

__all__ = ["find_checkpoint_folders", "load_tensors"]
