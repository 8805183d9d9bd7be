"""Two ways to run a replayed model faster on a CPU, which change its results by rounding only."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from .engine import Engine
from .isolation import device_of

_COMPARED_ROWS = 8
# Below this many weights, converting a layer's input costs more than oneDNN saves.
_LARGE_LAYER = 2**16
_CPU_INFO = Path("/proc/cpuinfo")


def channels_last(model: nn.Module, undo: ExitStack) -> bool:
    """Convolution and pooling run up to three times as fast with channels stored last."""
    kernels = [layer._parameters.get("weight") for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    chosen = [kernel for kernel in kernels if kernel is not None and kernel.dtype == torch.float32]
    for kernel in chosen:
        undo.callback(setattr, kernel, "data", kernel.data)
        kernel.data = kernel.data.to(memory_format=torch.channels_last)
    return bool(chosen)


def onednn_products(model: nn.Module, undo: ExitStack) -> bool:
    """PyTorch multiplies matrices with MKL, which on AMD processors takes twice as long as its oneDNN."""
    if not (torch.backends.mkldnn.is_available() and _is_amd()):
        return False
    plain = [layer for layer in model.modules() if type(layer) is nn.Linear and "forward" not in vars(layer)]
    chosen = [layer for layer in plain if layer.weight.dtype == torch.float32 and layer.weight.numel() >= _LARGE_LAYER]
    for layer in chosen:
        undo.callback(delattr, layer, "forward")
        vars(layer)["forward"] = partial(_through_onednn, layer)
    return bool(chosen)


def _is_amd() -> bool:
    return _CPU_INFO.exists() and "AuthenticAMD" in _CPU_INFO.read_text()


def _through_onednn(layer: nn.Linear, input: torch.Tensor) -> torch.Tensor:
    if input.layout != torch.strided or input.ndim < 2 or not input.numel() or torch.is_autocast_enabled("cpu"):
        return nn.Linear.forward(layer, input)
    return nn.Linear.forward(layer, input.to_mkldnn()).to_dense()


SHORTCUTS: list[Callable[[nn.Module, ExitStack], bool]] = [channels_last, onednn_products]


def take_shortcuts(model: nn.Module, engine: Engine) -> None:
    """Keep each one unless the model then fails or differs. `x.view(len(x), -1)` fails with channels last."""
    before = engine.preview(model, _COMPARED_ROWS)[0]

    def is_same() -> bool:
        try:
            after = engine.preview(model, _COMPARED_ROWS)[0]
        except Exception:  # whatever it is, the model did not raise it before
            return False
        return all(np.linalg.norm(after[key] - rows) <= 1e-5 * np.linalg.norm(rows) for key, rows in before.items())

    for shortcut in SHORTCUTS if device_of(model).type == "cpu" else ():
        with ExitStack() as undo:
            if shortcut(model, undo) and is_same():
                undo.pop_all()
