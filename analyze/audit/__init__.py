"""From curves to examples: which samples are mislabelled, memorised, duplicated or hard."""

from .scores import ScoredProbe

__all__ = ["ScoredProbe"]
