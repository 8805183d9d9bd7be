"""Finds the `loss_fn` under which Penult's loss is the one that a framework's own code gives."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from numbers import Real
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook
from torch.overrides import TorchFunctionMode

from ..common.errors import InputError
from .engine import unrecorded_loss
from .model.heads import tolerance
from .model.isolation import device_of, evaluating
from .model.nested import map_leaves
from .model.weights import require_recordable
from .probes.held import HeldProbe
from .scoring.choice import NO_TASK
from .scoring.losses import LossFunction, torch_loss

_TRIAL_SAMPLES = 8


def root_mean_squared_error(output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    return nn.functional.mse_loss(output, target).sqrt()


# Losses that are often written out as a formula, which no watcher sees.
_OFTEN_BY_HAND: tuple[LossFunction, ...] = (nn.functional.mse_loss, nn.functional.l1_loss, root_mean_squared_error)


def match_loss(
    model: nn.Module,
    data: Any,
    losses_of: Callable[[Any], list[Any]],
    precision: torch.dtype,
    options: Mapping[str, Any],
    declared: LossFunction | None = None,
) -> tuple[LossFunction | None, str | None]:
    """Returns the `loss_fn`, or None for the task's own, and how the losses differ if nothing makes them agree.

    `losses_of` is the framework's code. It gets a few samples of `data`, and computes in this `precision`.
    `declared` is the loss that the framework's settings stand for.
    """
    if options.get("loss_fn") is not None or options.get("task") == NO_TASK:
        return None, None
    if isinstance(data, Iterator):  # a trial would use its samples up
        return declared, None
    require_recordable(model)
    try:
        batch = next(HeldProbe("trial", data, _TRIAL_SAMPLES, seed=0).batches()).batch
    except InputError:
        return declared, None  # the user may have given other probes for that very reason
    device, watcher = device_of(model), _LossWatcher()
    placed = map_leaves(lambda leaf: leaf.to(device, copy=True) if torch.is_tensor(leaf) else leaf, batch)
    with _with_uneven_outputs(model):
        try:
            with evaluating(model, 0), watcher, register_module_forward_hook(watcher.see_module):
                # A step that hands its loss to a metric, or logs it later, is known by the losses that it calls.
                theirs = [float(loss) for loss in losses_of(placed) or watcher.values[-1:]]
        except Exception as error:
            return None, f"it fails without gradients or outside the training ({type(error).__name__}: {error})"
        theirs = list(filter(math.isfinite, theirs))  # a diverged model's loss matches any
        allowed = max(1e-4, tolerance(precision, device))

        def recorded(loss_fn: LossFunction | None) -> float | None:
            try:
                return unrecorded_loss(model, iter([batch]), {**options, "loss_fn": loss_fn})
            except InputError:
                return None  # a real fault is raised again for the real probes

        # The last loss to be called comes first, since the model may have computed one that is not used.
        for loss_fn in [*reversed(watcher.called), declared, *_OFTEN_BY_HAND] if theirs else ():
            ours = recorded(loss_fn)
            if ours is not None and any(math.isclose(ours, loss, rel_tol=allowed) for loss in theirs):
                return loss_fn, None
        ours = recorded(declared) if theirs else None
    if ours is None:
        return declared, None
    return None, f"on a few samples it is {theirs[0]:.6g}, where the run would hold {ours:.6g}"


def is_number(value: Any) -> bool:
    return isinstance(value, Real) or (isinstance(value, torch.Tensor) and value.numel() == 1)


@contextmanager
def _with_uneven_outputs(model: nn.Module) -> Iterator[None]:
    """An untrained head gives all classes the same score, on which class weights and smoothing have no effect."""
    biases = [layer.bias for layer in model.modules() if isinstance(layer, nn.Linear) and layer.bias is not None]
    with ExitStack() as restore:
        for bias in biases[-1:]:
            restore.callback(setattr, bias, "data", bias.data)
            bias.data = bias.data + torch.linspace(1, -1, len(bias), device=bias.device).to(bias)
        yield


class _LossWatcher(TorchFunctionMode):
    """Notes each loss that is called: one of PyTorch's, or a module that makes one number of two tensors."""

    def __init__(self) -> None:
        super().__init__()
        self.called: list[LossFunction] = []
        self.values: list[torch.Tensor] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """PyTorch's loss modules call its loss functions, and those pass every setting on by name."""
        value = function(*args, **kwargs or {})
        if torch_loss(function):
            self.called.append(partial(function, **(kwargs or {}) | {"reduction": "mean"}))
            self.values += [] if value.ndim else [value]
        return value

    def see_module(self, module: nn.Module, args: Any, value: Any) -> None:
        is_metric = hasattr(module, "update")  # it would keep what it is shown
        is_loss = len(args) == 2 and all(map(torch.is_tensor, (*args, value))) and not value.ndim
        if is_loss and not is_metric and not torch_loss(module):
            self.called.append(module)
            self.values.append(value)
