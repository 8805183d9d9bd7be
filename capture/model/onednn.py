"""PyTorch multiplies matrices with MKL, which on AMD processors takes twice as long as its own oneDNN."""

from functools import cache, partial
from pathlib import Path

import torch
from torch import nn

# Below this many weights, converting a layer's input costs more than oneDNN saves.
_LARGE_LAYER = 2**16


@cache
def _is_faster() -> bool:
    processor = Path("/proc/cpuinfo")
    return torch.backends.mkldnn.is_available() and processor.exists() and "AuthenticAMD" in processor.read_text()


def use_onednn(model: nn.Module) -> None:
    """Results change by rounding only. Inside `evaluating`, the model is put back as it was."""
    for layer in model.modules() if _is_faster() else ():
        if type(layer) is nn.Linear and "forward" not in vars(layer) and layer.weight.numel() >= _LARGE_LAYER:
            vars(layer)["forward"] = partial(_forward, layer)


def _is_plain(tensor: torch.Tensor) -> bool:
    dense = type(tensor) in (torch.Tensor, nn.Parameter) and tensor.layout == torch.strided and not tensor.is_nested
    return dense and tensor.is_cpu and tensor.dtype == torch.float32 and tensor.ndim > 1 and tensor.numel() > 0


def _forward(layer: nn.Linear, input: torch.Tensor) -> torch.Tensor:
    if (
        not (_is_plain(input) and _is_plain(layer.weight))
        or torch.is_autocast_enabled("cpu")
        or torch.is_grad_enabled()
    ):
        return nn.Linear.forward(layer, input)
    return nn.Linear.forward(layer, input.to_mkldnn()).to_dense()
