"""MMEngine's checkpoints. Its EMA hook saves the average as `state_dict`, and the raw weights as `ema_state_dict`."""

from dataclasses import replace

from ..checkpoint import AVERAGED, RAW, Checkpoint
from ..pickles import fields
from .base import TORCH_FILES, CheckpointFiles, CheckpointLayout
from .plain import counts_named, unwrapped


def _read(files: CheckpointFiles) -> Checkpoint | None:
    contents = fields(files.contents)
    if "mmengine_version" not in fields(contents.get("meta")) and "message_hub" not in contents:
        return None
    checkpoint = replace(unwrapped(files.path, contents), framework="mmengine")
    if counts_named(files.path.name)[1] is None:  # a checkpoint that is saved by iteration lies within an epoch
        checkpoint = replace(checkpoint, epochs_completed=checkpoint.epoch)
    if swapped := checkpoint.weights.get("ema_state_dict"):
        raw = {key: value for key, value in swapped.items() if key.startswith("module.")}
        return replace(checkpoint, weights={RAW: raw, AVERAGED: checkpoint.weights["state_dict"]}, evaluated=AVERAGED)
    return checkpoint


LAYOUT = CheckpointLayout(_read, TORCH_FILES)
