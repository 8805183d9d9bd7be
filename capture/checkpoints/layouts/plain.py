"""What a training script of one's own saves: a state dict, alone or in a dictionary."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from ....common.step_names import counts_in
from ..checkpoint import RAW, Checkpoint
from ..pickles import fields, hyperparameters
from ..tensors import Weights, read_safetensors
from ..torch_files import read_torch_file
from ..wrappers import (
    EPOCH_KEYS,
    UPDATE_KEYS,
    find_count,
    find_weights,
    is_module,
    module_weights,
    name_choices,
    names_an_average,
)
from .base import TORCH_FILES, CheckpointFiles, CheckpointLayout

_SETTINGS_KEYS = ("hparams", "hyperparameters", "args", "config", "cfg")


def unwrapped(path: Path, contents: Any) -> Checkpoint:
    found = find_weights(contents)
    modules = {name: value for name, value in found.items() if is_module(value)}
    state_dicts = {name: value for name, value in found.items() if name not in modules}
    settings = next(filter(None, (hyperparameters(fields(contents).get(key)) for key in _SETTINGS_KEYS)), {})
    if state_dicts or not modules:
        return counted(Checkpoint(path, name_choices(state_dicts), settings=settings), contents)
    weights = name_choices({name: module_weights(module) for name, module in modules.items()})
    return counted(Checkpoint(path, weights, settings=settings, pickled=min(modules, key=names_an_average)), contents)


@lru_cache(maxsize=2**12)
def counts_named(name: str) -> tuple[int | None, int | None]:
    """The epoch and the number of updates that a name states."""
    counts = counts_in(name)
    return counts.get("epoch"), counts.get("update", counts.get("step"))


def counted(checkpoint: Checkpoint, contents: Any) -> Checkpoint:
    """What a checkpoint says of itself comes before its name, since copies such as `last.pt` have only that."""
    epoch, updates = find_count(contents, EPOCH_KEYS), find_count(contents, UPDATE_KEYS)
    named = counts_named(checkpoint.path.name)
    return replace(
        checkpoint, epoch=named[0] if epoch is None else epoch, updates=named[1] if updates is None else int(updates)
    )


def tensors_of(path: Path) -> Weights:
    if path.suffix == ".safetensors":
        return read_safetensors(path)[0]
    return unwrapped(path, read_torch_file(path)).weights[RAW]


def _read_safetensors(files: CheckpointFiles) -> Checkpoint:
    weights, metadata = read_safetensors(files.path)
    return counted(Checkpoint(files.path, name_choices({"": weights})), metadata)


SAFETENSORS = CheckpointLayout(_read_safetensors, ("*.safetensors",))
LAYOUT = CheckpointLayout(lambda files: unwrapped(files.path, files.contents), TORCH_FILES)
