"""Builds the model once, and gives it each checkpoint's weights in turn."""

import copy
import inspect
import logging
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ...common.errors import InputError
from ...common.wording import listed
from ..checkpoints.checkpoint import AVERAGED, NOT_PLAIN, RAW, Checkpoint
from ..checkpoints.errors import reading
from ..checkpoints.layouts.hugging_face import load_renaming
from ..checkpoints.matching import available_weights, choose_weights
from ..checkpoints.tensors import Weights, read_values
from ..model.weights import unwrap
from .user_code import call_with_folder, importing_from, resolve, running

_notes = logging.getLogger("penult")

ModelSource = str | nn.Module | Callable[..., nn.Module]
Converter = str | Callable[[dict[str, Any]], Mapping[str, Any]]


class CheckpointModel:
    """`choice` is which of a checkpoint's weights are read. If it is None, the first checkpoint settles it."""

    def __init__(
        self,
        source: ModelSource | None,
        choice: str | None,
        convert: Converter | None,
        allow_pickle: bool,
        device: str | torch.device | None,
    ) -> None:
        self.choice, self._allow_pickle, self._device = choice, allow_pickle, _checked_device(device)
        self._source, self._convert = resolve(source, "--model"), resolve(convert, "--convert")
        self._model: nn.Module | None = None

    def load(self, checkpoint: Checkpoint) -> nn.Module:
        """The model with this checkpoint's weights. Raises CheckpointError if the fault is the checkpoint's."""
        if checkpoint.pickled is not None and not self._allow_pickle:
            with reading(checkpoint.path):
                raise InputError(
                    "it is a whole pickled model, and loading one runs the code that it names: save "
                    "model.state_dict() instead or, if you trust the file, give --allow-pickle"
                )
        if self._model is None or (checkpoint.pickled is not None and self._source is None):
            self._model = None  # one model in memory at a time
            self._model = self._placed(unwrap(self._build(checkpoint)))
        with reading(checkpoint.path):
            weights = self._chosen(checkpoint, self._model)
        if self._convert:
            with reading(checkpoint.path):
                values = read_values(weights)
            with running("The --convert function"):
                weights = dict(self._convert(values))
        with reading(checkpoint.path):
            (checkpoint.fill or load_renaming)(self._model, weights)
        return self._model

    def wanted(self, checkpoint: Checkpoint) -> Weights:
        """All that `load` may read."""
        names = (self.choice or checkpoint.evaluated).split(",")
        weights = checkpoint.weights
        return next((weights[name] for name in (*names, RAW, AVERAGED) if name in weights), {})

    def _placed(self, model: nn.Module) -> nn.Module:
        if empty := next((name for name, each in model.state_dict().items() if getattr(each, "is_meta", False)), None):
            raise InputError(
                f"The model's {empty} is offloaded or on the meta device, so no checkpoint could be loaded into it: "
                "build the model on real devices, without offloading to the CPU or the disk."
            )
        if self._device is not None:
            return model.to(self._device)
        on_cpu = all(parameter.is_cpu for parameter in model.parameters())
        return model.cuda() if on_cpu and torch.cuda.is_available() else model

    def _chosen(self, checkpoint: Checkpoint, model: nn.Module) -> Weights:
        choices = available_weights(checkpoint, model)
        if self.choice is None:
            self.choice = checkpoint.evaluated if RAW in choices else AVERAGED
            if {RAW, AVERAGED} <= choices.keys() and self.choice == RAW:
                _notes.info("Using the raw weights. For the averaged ones, give --weights ema.")
            elif RAW in choices and self.choice == AVERAGED:
                _notes.info("Using the averaged weights, which the training evaluated. For others, give --weights raw.")
        return choose_weights(choices, self.choice)

    def _build(self, checkpoint: Checkpoint) -> nn.Module:
        if self._source is not None:
            model = self._call_source(checkpoint)
            with reading(checkpoint.path):
                return checkpoint.extend(model, partial(self._call_source, checkpoint)) if checkpoint.extend else model
        if checkpoint.pickled is not None:
            return _unpickle(checkpoint.path, checkpoint.pickled)
        if checkpoint.build is None:
            raise InputError(
                f"{checkpoint.path} does not say what model it is for: give --model file.py:build, where "
                "build() returns the model."
            )
        with reading(checkpoint.path):
            try:
                return checkpoint.build()
            except InputError:
                raise
            except (TypeError, ValueError, KeyError, AssertionError, ImportError) as error:
                raise InputError(
                    f"the model that it describes cannot be made ({error!s:.200}): give --model"
                ) from error

    def _call_source(self, checkpoint: Checkpoint) -> nn.Module:
        source = model = self._source
        if isinstance(source, type):
            model = instance_of(source, checkpoint.arguments, "--model")
        elif isinstance(source, nn.Module):
            with running("Copying the model"):
                model = copy.deepcopy(source)  # the caller's own weights may be saved nowhere else
        elif callable(source):
            model = call_with_folder(source, checkpoint.folder, "The --model function")
        if not isinstance(model, nn.Module):
            raise InputError(f"--model must give a torch.nn.Module, not {type(model).__name__}.")
        if checkpoint.framework == "lightning" and hasattr(model, "configure_model"):
            with running("configure_model"):
                model.configure_model()  # type: ignore[operator]
        return model


def _checked_device(device: str | torch.device | None) -> torch.device | None:
    try:
        return None if device is None else torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0].partition(". ")[0][:120]
        raise InputError(f"The device {device} cannot be used ({cause}): give another, such as cpu.") from None


def instance_of(kind: type, saved: Mapping[str, Any], option: str) -> Any:
    """Made with the saved hyperparameters that the class takes. Those that start with "_" are Lightning's own."""
    name, remedy = kind.__name__, f"let {option} name a function that makes it."
    parameters = inspect.signature(kind).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    taken = {key: value for key, value in saved.items() if key in parameters or (takes_any and key[0] != "_")}
    if lost := [key for key, value in taken.items() if value is NOT_PLAIN]:
        raise InputError(
            f"{name} was made with objects that a checkpoint cannot give safely ({listed(lost)}): {remedy}"
        )
    try:
        inspect.signature(kind).bind(**taken)
    except TypeError as error:
        raise InputError(f"The checkpoint does not say how to make {name} ({error}): {remedy}") from None
    with running(f"Making {name}"):
        made = kind(**taken)
    # `save_hyperparameters(config)` saves the entries of an argument, which may since have taken its default.
    for key, value in getattr(made, "hparams", {}).items() if saved else ():
        if key not in taken and isinstance(saved.get(key), int | float | str) and saved[key] != value:
            raise InputError(f"{name} was trained with {key} {saved[key]!r}, but is made with {value!r}: {remedy}")
    return made


def _unpickle(path: Path, entry: str) -> nn.Module:
    with running(f"Unpickling {path}, which needs its classes to be importable (or give --model),"):
        with importing_from(Path.cwd()), path.open("rb") as file:
            found = torch.load(file, map_location="cpu", weights_only=False)
        for key in filter(None, entry.split(".")):
            found = found[int(key) if isinstance(found, list | tuple) else key]
        return found
