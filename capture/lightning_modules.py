"""What a LightningModule and its data module say of a training. Lightning itself is not imported."""

import copy
import inspect
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from ..common.errors import InputError
from .framework_loss import is_number, match_loss
from .model.nested import map_leaves
from .scoring.losses import LossFunction

_TRANSFER_HOOKS = ("on_before_batch_transfer", "on_after_batch_transfer")


def validation_probes(validation: Any) -> dict[str, DataLoader]:
    """What `val_dataloader` gives, by probe."""
    validation = getattr(validation, "iterables", validation)
    if isinstance(validation, list | tuple):
        validation = validation[0] if len(validation) == 1 else dict(enumerate(validation))
    loaders = {f"val_{k}": v for k, v in validation.items()} if isinstance(validation, Mapping) else {"val": validation}
    return {name: loader for name, loader in loaders.items() if isinstance(loader, DataLoader)}


def overrides(owner: Any, hook: str) -> bool:
    """Whether a module or a data module has its own version of a hook that both have."""
    return hasattr(owner, hook) and not getattr(owner, hook).__qualname__.startswith("DataHooks.")


def transfer_hook(*owners: Any) -> str | None:
    """The name of a hook in which one of these changes its batches, as by normalising them on the device."""
    return next((hook for owner in owners for hook in _TRANSFER_HOOKS if overrides(owner, hook)), None)


def validation_loss(module: Any, data: Any, options: Mapping[str, Any]) -> LossFunction | None:
    """The `loss_fn` that gives the loss which `validation_step` computes. None for the task's own."""
    loss_fn, difference = match_loss(module, data, partial(_validation_losses, module), module.dtype, options)
    if difference:
        raise InputError(
            f"validation_step computes its own loss, and {difference}: give the loss to record as loss_fn= (--loss), "
            "a function of the model's output and the labels, or pass task='none' to keep only the log."
        )
    return loss_fn


def _validation_losses(module: Any, batch: Any) -> list[Any]:
    """The step runs on a copy, so that the module's metrics and lists never see the batch."""
    data = (value for value in vars(module).values() if isinstance(value, Dataset | DataLoader))
    batch = map_leaves(lambda x: x.to(module.dtype) if torch.is_tensor(x) and x.is_floating_point() else x, batch)
    logged: dict[str, Any] = {}
    with suppress(Exception):  # the copy has no trainer and no logger, which a step may go on to use
        twin = copy.deepcopy(module, {id(shared): shared for shared in (*module.parameters(), *data)})
        twin.log = lambda name, value, *details, **more: logged.update({name: value})
        twin.log_dict = lambda values, *details, **more: logged.update(values)
        step = type(twin).validation_step
        step(*(twin, batch, 0, 0)[: len(inspect.signature(step).parameters)])
    return [value for name, value in logged.items() if "loss" in name.lower() and is_number(value)]
