"""Lightning's `.ckpt` files."""

from dataclasses import replace

from ..checkpoint import AVERAGED, NOT_PLAIN, RAW, Checkpoint
from ..pickles import fields, hyperparameters, plain_settings
from .base import TORCH_FILES, CheckpointFiles, CheckpointLayout
from .plain import unwrapped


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
    saved = contents.get("hyper_parameters")
    arguments = dict.fromkeys(fields(saved), NOT_PLAIN) | plain_settings(saved)
    settings = hyperparameters(contents.get("datamodule_hyper_parameters")) | hyperparameters(saved)
    checkpoint = replace(
        checkpoint,
        framework="lightning",
        unit="update",
        step=step,
        updates=updates,
        arguments=arguments,
        settings={name: value for name, value in settings.items() if not name.startswith("_")},
    )
    if not fields(loop.get("epoch_loop.batch_progress")).get("is_last_batch"):
        return checkpoint
    # `epoch` is the one under way, or the next one once the training has ended.
    return replace(checkpoint, epochs_completed=loop["epoch_progress"]["current"]["ready"])


LAYOUT = CheckpointLayout(read, TORCH_FILES)
