"""Looks through a model's wrappers, and names its architecture and its weights."""

import sys
from collections.abc import Iterable
from typing import Any

import torch
import xxhash
from torch import nn

from ...common.errors import InputError

PARALLEL_WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)
_WRAPPER_NAMES = ("module", "_orig_mod")
_FRAMEWORKS = ("torch", "lightning", "pytorch_lightning", "transformers", "timm", "peft")


def unwrap(model: nn.Module) -> nn.Module:
    """The model inside DataParallel, DistributedDataParallel and torch.compile."""
    if not isinstance(model, nn.Module):
        raise InputError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")
    inner = model.module if isinstance(model, PARALLEL_WRAPPERS) else getattr(model, "_orig_mod", None)
    return model if inner is None else unwrap(inner)


def plain_name(name: str) -> str:
    """A module's or a weight's name without the parts that wrappers add."""
    return ".".join(part for part in name.split(".") if part not in _WRAPPER_NAMES)


def require_recordable(model: nn.Module) -> None:
    if isinstance(model, torch.jit.ScriptModule):
        raise InputError("A TorchScript model hides its layers: give the torch.nn.Module that it was made from.")
    sharded = (type(part).__name__ for part in (*model.modules(), *model.parameters()))
    is_zero_3 = any(hasattr(parameter, "ds_id") for parameter in model.parameters())  # DeepSpeed's mark
    if is_zero_3 or {"FullyShardedDataParallel", "DTensor"}.intersection(sharded):
        raise InputError("A sharded model cannot be run by one process: save checkpoints and use `penult replay`.")


def tensor_bytes(tensor: torch.Tensor) -> Any:
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    return tensor.detach().cpu().contiguous().as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy()


def _digest(tensors: Iterable[Any]) -> str:
    digest = xxhash.xxh3_64()
    for tensor in tensors:
        if isinstance(tensor, torch.Tensor) and not nn.parameter.is_lazy(tensor) and not tensor.is_meta:
            digest.update(tensor_bytes(tensor))
    return digest.hexdigest()


def parameters_fingerprint(model: nn.Module) -> str:
    """The start of `weights_fingerprint`. A forward pass may change buffers, but it leaves this alone."""
    return _digest(model.parameters())


def weights_fingerprint(model: nn.Module) -> str:
    """Equal for equal parameters and saved buffers, on any device and under any wrapper."""
    saved_buffers = (
        buffer
        for module in model.modules()
        for name, buffer in module._buffers.items()
        if name not in getattr(module, "_non_persistent_buffers_set", ())
    )
    return parameters_fingerprint(model) + _digest(saved_buffers)


def describe_model(model: nn.Module) -> dict[str, Any]:
    """The fields of a run's provenance that the model gives."""
    model = unwrap(model)
    described: dict[str, Any] = {
        "model": type(model).__name__,
        "versions": {name: str(sys.modules[name].__version__) for name in _FRAMEWORKS if name in sys.modules},
    }
    if not any(map(nn.parameter.is_lazy, model.parameters())):
        shapes = [(plain_name(name), tuple(parameter.shape)) for name, parameter in model.named_parameters()]
        described["signature"] = xxhash.xxh3_64_hexdigest(repr(shapes).encode())
        described["parameters"] = sum(parameter.numel() for parameter in model.parameters())
    return described
