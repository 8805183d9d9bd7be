"""Watches one forward pass on a few samples, to learn which modules really run and what they pass on."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import nn

from .linear import linear_unit_axis
from .nested import leaves
from .weights import unwrap

Side = Literal["input", "output"]

_UNITS_LAST = (nn.LayerNorm, nn.RMSNorm, nn.Embedding, nn.RNNBase)
_UNITS_SECOND = (nn.modules.conv._ConvNd, nn.modules.batchnorm._NormBase, nn.GroupNorm)


@dataclass(eq=False)
class ModuleCall:
    """One call of a module. Its tensors are copies, kept only for linear layers and the modules asked for."""

    name: str
    module: nn.Module
    number: int  # counts this module's calls from 1
    tensors: dict[Side, torch.Tensor]
    unit_axes: dict[Side, int]
    linear: bool
    calls_others: bool = False


def named_modules(model: nn.Module, prefix: str = "") -> dict[str, nn.Module]:
    """By names that are the same with and without wrappers. A module that has two names is listed under both."""
    model = unwrap(model)
    modules = {prefix: model}
    for name, child in model._modules.items():
        if child is not None:
            modules |= named_modules(child, f"{prefix}.{name}" if prefix else name)
    return modules


def first_tensor(value: Any, real: torch.Tensor | None) -> torch.Tensor | None:
    """Packed sequences are padded to the length of the mask `real`."""
    if isinstance(value, nn.utils.rnn.PackedSequence):
        return nn.utils.rnn.pad_packed_sequence(value, True, total_length=None if real is None else real.shape[1])[0]
    if isinstance(value, tuple | list) and value and isinstance(value[0], tuple | list):
        return first_tensor(value[0], real)
    return next((leaf for _, leaf in leaves(value) if isinstance(leaf, torch.Tensor)), None)


class Trace:
    """Calls `run`, and keeps each call of the modules. `real` is false for padding, and `asked` are modules' names."""

    def __init__(
        self,
        modules: Mapping[str, nn.Module],
        run: Callable[[], Any],
        samples: int,
        real: torch.Tensor | None,
        asked: Collection[str],
    ) -> None:
        self.samples, self._real = samples, real
        self.calls: list[ModuleCall] = []  # in the order that they end
        self.largest_bytes = 1
        self.modules = dict(modules)
        self._first_names = {id(module): name for name, module in reversed(self.modules.items())}
        self._asked = {id(self.modules[name]) for name in asked if name in self.modules}
        self._open: list[ModuleCall] = []
        self._counts: Counter[str] = Counter()
        self._unit_axis_by_ndim: dict[int, int] = {}
        with ExitStack() as hooks:
            for name, module in self.modules.items():
                if name == self._first_names[id(module)] and not isinstance(module, torch.jit.ScriptModule):
                    hooks.enter_context(module.register_forward_pre_hook(partial(self._enter, name), with_kwargs=True))
                    hooks.enter_context(module.register_forward_hook(self._leave))
            self.output = run()

    def calls_of(self, name: str) -> list[ModuleCall]:
        return [call for call in self.calls if call.module is self.modules.get(name)]

    def _enter(self, name: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        self._counts[name] += 1
        # The parts of an adapter are no layers of their own.
        linear = linear_unit_axis(module) is not None and not any(call.linear for call in self._open)
        if self._open:
            self._open[-1].calls_others = True
        self._open.append(ModuleCall(name, module, self._counts[name], {}, {}, linear))
        self._keep(self._open[-1], "input", (*args, kwargs))

    def _leave(self, module: nn.Module, args: Any, output: Any) -> None:
        while (call := self._open.pop()).module is not module:
            pass  # a call that raised, where the model caught it
        self._keep(call, "output", output)
        self.calls.append(call)

    def _keep(self, call: ModuleCall, side: Side, value: Any) -> None:
        tensor = first_tensor(value, self._real)
        if tensor is None or tensor.is_nested or tensor.layout != torch.strided:
            return
        self.largest_bytes = max(self.largest_bytes, tensor.nbytes)
        if (known := _unit_axis(call.module)) is not None:
            self._unit_axis_by_ndim[tensor.ndim] = known
        if call.linear or id(call.module) in self._asked:
            call.tensors[side] = tensor.clone()
            call.unit_axes[side] = self._guess_unit_axis(tensor) if known is None else known

    def _guess_unit_axis(self, tensor: torch.Tensor) -> int:
        """An activation function or a block has the layout of the last layer that showed one."""
        return self._unit_axis_by_ndim.get(tensor.ndim, 1 if tensor.ndim > 3 else -1)


def _unit_axis(module: nn.Module) -> int | None:
    if isinstance(module, _UNITS_SECOND) or type(module).__name__.endswith("Norm2d"):
        return 1
    return -1 if isinstance(module, _UNITS_LAST) else linear_unit_axis(module)
