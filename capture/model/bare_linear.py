"""Heads that are no module, such as `F.linear(hidden, embedding.weight)` or `hidden @ weight.T`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

BARE_LINEAR = "F.linear"
_PRODUCTS = (torch.matmul, torch.mm, torch.Tensor.matmul, torch.Tensor.mm, torch.Tensor.__matmul__)


class BareLinear(nn.Module):
    """Stands in for every such product, so that hooks see them. It keeps the weights of the call of this `number`."""

    def __init__(self, number: int | None = None) -> None:
        super().__init__()
        self._number = number
        self._calls = 0

    def forward(self, rows: torch.Tensor, weight: torch.Tensor, bias: Any, compute: Callable[[], Any]) -> Any:
        self._calls += 1
        if self._calls == self._number:
            vars(self).update(weight=weight, bias=bias)
        return compute()

    def standing_in(self) -> TorchFunctionMode:
        """For one forward pass."""
        self._calls = 0
        return _Detour(self)


class _Detour(TorchFunctionMode):
    def __init__(self, stand_in: BareLinear) -> None:
        super().__init__()
        self._stand_in = stand_in

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def compute() -> Any:
            return function(*args, **kwargs or {})

        if function is nn.functional.linear:
            given = dict(zip(("input", "weight", "bias"), args, strict=False)) | (kwargs or {})
            if given["weight"].ndim == 2:
                return self._stand_in(given["input"], given["weight"], given.get("bias"), compute)
        elif function in _PRODUCTS and len(args) == 2 and _is_weight(args[1]):
            return self._stand_in(args[0], args[1].T, None, compute)
        return compute()


def _is_weight(matrix: torch.Tensor) -> bool:
    """A parameter or its transpose. Any other matrix may come from the batch, as in a table of similarities."""
    return matrix.ndim == 2 and (isinstance(matrix, nn.Parameter) or isinstance(matrix._base, nn.Parameter))
