"""What reading a checkpoint gives, whatever its layout."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from ..data.preprocessing import Preprocessing
from .tensors import Weights
from .wrappers import RAW

NOT_PLAIN = object()  # in place of an argument that only unpickling could restore


@dataclass(frozen=True)
class Checkpoint:
    """No tensor has been read yet."""

    path: Path
    weights: Mapping[str, Weights]  # by what `--weights` calls them
    framework: str = "pytorch"
    evaluated: str = RAW  # the weights that the framework's own log describes
    epoch: float | None = None  # as it was written, which may count from 0 or from 1
    epochs_completed: float | None = None  # only where the framework is known
    updates: int | None = None
    unit: str | None = None  # what the framework's steps count. Without one, the whole series decides
    step: int | None = None  # in that unit; None for a checkpoint that lies between steps
    arguments: Mapping[str, Any] = field(default_factory=dict)  # that the model's class was called with
    pickled: str | None = None  # the entry that holds a whole pickled model, where there is no state dict
    is_adapter: bool = False  # the weights are those of a PEFT adapter alone
    build: Callable[[], nn.Module] | None = None  # where the checkpoint names its own architecture
    preprocessing: Callable[[nn.Module], Preprocessing | None] | None = None
    class_order: Callable[[list[str]], list[str] | None] | None = None  # from the names of the class folders

    @property
    def folder(self) -> Path:
        """The folder that the checkpoint is, or lies in."""
        return self.path if self.path.is_dir() else self.path.parent
