"""What reading a checkpoint gives, whatever its layout."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from ...store import Declaration
from ..data.preprocessing import Preprocessing
from .folder_names import STEP_FOLDER
from .tensors import Weights

RAW, AVERAGED = "raw", "ema"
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
    unit: str | None = None  # what the framework's steps count. Without one, the whole folder decides
    step: int | None = None  # in that unit; None for a checkpoint that lies between steps
    settings: Mapping[str, Any] = field(default_factory=dict)  # the training's hyperparameters
    arguments: Mapping[str, Any] = field(default_factory=dict)  # that the model's class was called with
    data_arguments: Mapping[str, Any] = field(default_factory=dict)  # and that of a Lightning data module
    declared: Mapping[str, Declaration] = field(default_factory=dict)  # what it says of the series in its log
    pickled: str | None = None  # the entry that holds a whole pickled model, where there is no state dict
    build: Callable[[], nn.Module] | None = None  # where the checkpoint names its own architecture
    # Where the weights are not a whole model's: adds to the user's model, given a way to build it again; loads them.
    extend: Callable[[nn.Module, Callable[[], nn.Module]], nn.Module] | None = None
    fill: Callable[[nn.Module, Weights], None] | None = None
    preprocessing: Callable[[nn.Module], Preprocessing | None] | None = None
    tokenizers: tuple[Path | str, ...] = ()  # folders that may hold its tokenizer, or the name of a model that has it
    options: Mapping[str, Any] = field(default_factory=dict)  # for capture, where `build` makes the model
    max_length: int | None = None  # of a text, in tokens
    class_order: Callable[[list[str]], list[str] | None] = lambda names: None  # from the names that the data has

    @property
    def folder(self) -> Path:
        """The folder that the checkpoint is, or lies in."""
        return self.path if self.path.is_dir() else self.path.parent

    @property
    def training_folder(self) -> Path:
        """A final model may be saved straight into it."""
        return self.path.parent if STEP_FOLDER.fullmatch(self.path.name) else self.folder
