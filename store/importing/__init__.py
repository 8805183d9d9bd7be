"""Activation dumps that were made without Penult, to a run."""

from .writing import import_arrays

__all__ = ["import_arrays"]
