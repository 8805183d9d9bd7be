"""Lightning's `.ckpt` files."""

import re
from dataclasses import replace
from typing import Any

from ....store import Declaration
from ..checkpoint import AVERAGED, NOT_PLAIN, RAW, Checkpoint
from ..pickles import fields, hyperparameters, plain_settings
from .base import TORCH_FILES, CheckpointFiles, CheckpointLayout
from .plain import unwrapped

_MONITOR = re.compile(r"\{'monitor': '([^']+)', 'mode': '(min|max)'")


def read(files: CheckpointFiles) -> Checkpoint | None:
    contents = fields(files.contents)
    if "pytorch-lightning_version" not in contents or "global_step" not in contents:
        return None
    step = updates = int(contents["global_step"])
    loop = fields(fields(contents.get("loops")).get("fit_loop"))
    # Under manual optimisation `global_step` counts the calls of every optimiser, while loggers count batches.
    if fields(fields(loop.get("epoch_loop.manual_optimization.optim_step_progress")).get("total")).get("completed"):
        updates = int(loop["epoch_loop.batch_progress"]["total"]["processed"])
    checkpoint = unwrapped(files.path, contents)
    if "current_model_state" in contents:  # the WeightAveraging callback, which also validates the average
        weights = {RAW: checkpoint.weights["current_model_state"], AVERAGED: checkpoint.weights["state_dict"]}
        checkpoint = replace(checkpoint, weights=weights, evaluated=AVERAGED)
    saved, for_data = contents.get("hyper_parameters"), contents.get("datamodule_hyper_parameters")
    settings = hyperparameters(for_data) | hyperparameters(saved)
    checkpoint = replace(
        checkpoint,
        framework="lightning",
        unit="update",
        step=step,
        updates=updates,
        arguments=_arguments(saved),
        data_arguments=_arguments(for_data),
        declared=_monitored(contents.get("callbacks")),
        settings={name: value for name, value in settings.items() if not name.startswith("_")},
    )
    if not fields(loop.get("epoch_loop.batch_progress")).get("is_last_batch"):
        return checkpoint
    # `epoch` is the one under way, or the next one once the training has ended.
    return replace(checkpoint, epochs_completed=loop["epoch_progress"]["current"]["ready"])


def _arguments(saved: Any) -> dict[str, Any]:
    return dict.fromkeys(fields(saved), NOT_PLAIN) | plain_settings(saved)


def _monitored(callbacks: Any) -> dict[str, Declaration]:
    """A callback's state is saved under a key that holds its settings."""
    found = next(filter(None, (_MONITOR.search(str(key)) for key in fields(callbacks))), None)
    return (
        {found[1]: Declaration(direction="lower" if found[2] == "min" else "higher", monitored=True)} if found else {}
    )


LAYOUT = CheckpointLayout(read, TORCH_FILES)
