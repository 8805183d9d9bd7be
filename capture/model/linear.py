"""The modules that count as linear layers, and their weights as outputs by units."""

from typing import NamedTuple

import torch
from torch import nn

from .bare_linear import BareLinear

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


class LinearWeights(NamedTuple):
    weight: torch.Tensor
    bias: torch.Tensor | None

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        with torch.autocast(rows.device.type, enabled=False):
            bias = None if self.bias is None else self.bias.to(rows)
            return nn.functional.linear(rows, self.weight.to(rows), bias)


def widened(values: torch.Tensor) -> torch.Tensor:
    """In float32, or in float64 if they are already."""
    return values if values.dtype == torch.float64 else values.float()


def _is_transposed(module: nn.Module) -> bool:
    """GPT-2's linear layer, which Transformers calls Conv1D."""
    return type(module).__name__ == "Conv1D" and hasattr(module, "nf")


def _adapted(module: nn.Module) -> nn.Module | None:
    """The layer that an adapter, such as LoRA's, stands in for."""
    return next((child for name, child in module.named_children() if name == "base_layer"), None)


def linear_unit_axis(module: nn.Module) -> int | None:
    """The axis along which a linear layer reads units, or None for any other module."""
    if isinstance(module, _CONVOLUTIONS):
        pointwise = {*module.kernel_size, *module.stride, module.groups} == {1}
        return 1 if pointwise and (isinstance(module.padding, str) or not any(module.padding)) else None
    if isinstance(module, nn.Linear | BareLinear) or _is_transposed(module):
        return -1
    base = _adapted(module)
    return -1 if base is not None and linear_unit_axis(base) == -1 else None


def linear_weights(module: nn.Module) -> LinearWeights:
    """What the module computes now, in float32 or wider."""
    if (base := _adapted(module)) is not None:
        stored = linear_weights(base).weight
        dtype = next(base.parameters()).dtype
        with torch.autocast(stored.device.type, enabled=False):
            basis = torch.eye(stored.shape[1] + 1, stored.shape[1], dtype=dtype, device=stored.device)
            responses = widened(module(basis))  # the last row of the basis is zero, and gives the bias
        return LinearWeights((responses[:-1] - responses[-1]).T, responses[-1])
    weight: torch.Tensor = module.weight  # type: ignore[assignment]
    bias = getattr(module, "bias", None)
    weight = weight.T if _is_transposed(module) else weight.flatten(1)
    return LinearWeights(widened(weight), None if bias is None else widened(bias))
