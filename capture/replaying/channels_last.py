"""Convolution and pooling run up to three times as fast on a CPU with channels stored last."""

import numpy as np
import torch
from torch import nn

from ..engine import Engine
from ..model.isolation import device_of

_COMPARED_ROWS = 8


def try_channels_last(model: nn.Module, engine: Engine) -> None:
    """Store the kernels so, unless the model then fails or differs. `x.view(len(x), -1)` is one that fails."""
    kernels = [layer._parameters.get("weight") for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    originals = [(kernel, kernel.data) for kernel in kernels if kernel is not None and kernel.dtype == torch.float32]
    if not originals or device_of(model).type != "cpu":
        return
    before = engine.preview(model, _COMPARED_ROWS)[0]
    for kernel, values in originals:
        kernel.data = values.to(memory_format=torch.channels_last)
    try:
        after = engine.preview(model, _COMPARED_ROWS)[0]
        same = all(np.linalg.norm(after[key] - rows) <= 1e-5 * np.linalg.norm(rows) for key, rows in before.items())
    except Exception:  # whatever it is, the usual layout did not raise it
        same = False
    if not same:
        for kernel, values in originals:
            kernel.data = values
