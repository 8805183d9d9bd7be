"""Pictures of activations in two or three dimensions: at one step, across training, and by pair of classes."""

import importlib
import pkgutil

from . import methods
from .api import embed, trajectory
from .job import Job, Layout, Method
from .methods import linear as _linear  # noqa: F401 (first, so that lists of methods start with PCA)
from .pairs import class_pairs
from .quality import Quality
from .registry import METHODS, method
from .results import ClassPairs, Embedding, Panel, Result, Trajectory
from .source import Samples

for _module in pkgutil.iter_modules(methods.__path__):
    importlib.import_module(f"{methods.__name__}.{_module.name}")

__all__ = [
    "METHODS",
    "ClassPairs",
    "Embedding",
    "Job",
    "Layout",
    "Method",
    "Panel",
    "Quality",
    "Result",
    "Samples",
    "Trajectory",
    "class_pairs",
    "embed",
    "method",
    "trajectory",
]
