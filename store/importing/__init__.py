"""Activation dumps that were made without Penult, to a run."""

from .sources import read_array
from .writing import import_arrays

__all__ = ["import_arrays", "read_array"]
