"""Activation dumps that were made without Penult, to a run."""

from .dumped import RecentFiles
from .names import kind_of
from .sources import Sources
from .writing import import_arrays

__all__ = ["RecentFiles", "Sources", "import_arrays", "kind_of"]
