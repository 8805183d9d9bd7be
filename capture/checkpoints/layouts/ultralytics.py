"""The checkpoints of Ultralytics and YOLOv5, which validate the averaged weights.

When training ends, `best.pt` and `last.pt` are rewritten: the average moves to `model`, and the epoch becomes -1.
"""

from dataclasses import replace

from ..checkpoint import AVERAGED, RAW, Checkpoint
from ..pickles import fields, hyperparameters
from .base import TORCH_FILES, CheckpointFiles, CheckpointLayout
from .plain import unwrapped


def _read(files: CheckpointFiles) -> Checkpoint | None:
    contents = fields(files.contents)
    if not {"epoch", "model", "ema"} <= contents.keys() or not {"train_args", "best_fitness"} & contents.keys():
        return None
    checkpoint, epoch = unwrapped(files.path, contents), int(contents["epoch"])
    weights = checkpoint.weights
    if epoch < 0:
        weights = {AVERAGED: weights[RAW]}
        # Both files get the whole log, so it dates only the last one.
        logged = fields(contents.get("train_results")).get("epoch")
        if logged and logged[-1] == len(logged) and files.path.stem == "last":
            epoch = len(logged) - 1
    step = None if epoch < 0 else epoch
    return replace(
        checkpoint,
        weights=weights,
        framework="ultralytics",
        evaluated=AVERAGED if AVERAGED in weights else RAW,
        unit="epoch",
        step=step,
        epochs_completed=None if step is None else step + 1,
        settings=_settings(hyperparameters(contents.get("train_args") or contents.get("opt"))),
    )


def _settings(arguments: dict[str, object]) -> dict[str, object]:
    """A resumed training names its last checkpoint as the model."""
    return {name: value for name, value in arguments.items() if name not in ("model", "weights", "cfg", "resume")}


LAYOUT = CheckpointLayout(_read, TORCH_FILES)
