"""Tensors whose shapes are known and whose values are still on disk."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open


class StoredTensor:
    shape: tuple[int, ...]

    def read(self) -> torch.Tensor:
        raise NotImplementedError


@dataclass(frozen=True)
class DeferredTensor(StoredTensor):
    shape: tuple[int, ...]
    reader: Callable[[], torch.Tensor]

    def read(self) -> torch.Tensor:
        return self.reader()


# A state dict. Its values are stored tensors, apart from the `_extra_state` that a module may keep.
Weights = Mapping[str, Any]


def read_safetensors(path: Path) -> tuple[dict[str, StoredTensor], dict[str, str]]:
    """A file's tensors and its metadata. Opening it checks that it has its full length."""
    file = safe_open(path, "pt")
    tensors: dict[str, StoredTensor] = {
        name: DeferredTensor(tuple(file.get_slice(name).get_shape()), partial(file.get_tensor, name))
        for name in file.offset_keys()
    }
    return tensors, file.metadata() or {}


def read_values(weights: Weights) -> dict[str, Any]:
    return {name: value.read() if isinstance(value, StoredTensor) else value for name, value in weights.items()}


def same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Unlike `torch.equal`, true of two copies of a diverged tensor."""
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    return torch.equal(*(tensor.contiguous().view(-1).view(torch.uint8) for tensor in (first, second)))
