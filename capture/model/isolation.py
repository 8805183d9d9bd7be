"""Runs a model or reads a data set so that the training around it cannot tell."""

import functools
import gc
import random
import sys
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from .weights import PARALLEL_WRAPPERS

_GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
# How far the search for a data set's own generators goes. Longer containers hold samples, not transforms.
_SEARCH_DEPTH = 12
_SEARCH_WIDTH = 64


@contextmanager
def seeded(seed: int, device: torch.device | None = None, owners: Iterable[Any] = ()) -> Iterator[None]:
    """Seed the global generators, the device's, and those that `owners` keep, and put all of them back afterwards."""
    with ExitStack() as restore:
        seen: set[int] = set()
        own = [generator for owner in owners for generator in _generators_in(owner, _SEARCH_DEPTH, seen)]
        for number, generator in enumerate([random, np.random, torch.default_generator, *own]):
            _seed(generator, int(seed) + number, restore)
        if device is None and torch.cuda.is_initialized():
            device = torch.device("cuda", torch.cuda.current_device())  # a data set may augment there
        if device is not None and device.type in ("cuda", "mps", "xpu"):
            backend = torch.get_device_module(device)
            restore.callback(backend.set_rng_state, backend.get_rng_state(device), device)
            backend.set_rng_state(torch.Generator(device).manual_seed(int(seed)).get_state(), device)
        yield


def _seed(generator: Any, seed: int, restore: ExitStack) -> None:
    if isinstance(generator, torch.Generator):
        restore.callback(generator.set_state, generator.get_state())
        generator.manual_seed(seed)
    elif isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        restore.callback(setattr, bits, "state", bits.state)
        bits.state = type(bits)(seed).state
    elif hasattr(generator, "get_state"):
        restore.callback(generator.set_state, generator.get_state(legacy=False))
        generator.seed(seed % 2**32)
    else:
        restore.callback(generator.setstate, generator.getstate())
        generator.seed(seed)


def _generators_in(holder: Any, depth: int, seen: set[int]) -> Iterator[Any]:
    if id(holder) in seen or not depth or isinstance(holder, type | ModuleType | random.SystemRandom):
        return
    seen.add(id(holder))
    if isinstance(holder, _GENERATORS):
        yield holder
    else:
        for part in _parts_of(holder):
            yield from _generators_in(part, depth - 1, seen)


def _parts_of(holder: Any) -> Iterable[Any]:
    if isinstance(holder, list | tuple | dict):
        return () if len(holder) > _SEARCH_WIDTH else holder.values() if isinstance(holder, dict) else holder
    if isinstance(holder, functools.partial):
        return holder.func, holder.args, holder.keywords
    if isinstance(holder, MethodType):
        return holder.__self__, holder.__func__
    if isinstance(holder, FunctionType):
        # A script often keeps one generator as a global. Other modules' functions would lead through whole libraries.
        named = (holder.__globals__.get(name) for name in holder.__code__.co_names)
        own = (each for each in named if not isinstance(each, FunctionType) or each.__globals__ is holder.__globals__)
        return (*own, *gc.get_referents(*holder.__closure__ or ()))
    methods = (getattr(type(holder), name, None) for name in ("__getitem__", "__iter__", "__call__", "forward"))
    return (*getattr(holder, "__dict__", {}).values(), *methods)


def device_of(model: nn.Module) -> torch.device:
    first = next(model.parameters(), None)
    return torch.device("cpu") if first is None else first.device


@contextmanager
def evaluating(model: nn.Module, seed: int) -> Iterator[None]:
    """Evaluation mode without gradients. Every module's mode, attributes and buffers are put back afterwards."""
    with ExitStack() as restore:
        modules = list(model.modules())
        own = [value for module in modules for value in vars(module).values() if type(value) in _GENERATORS]
        restore.enter_context(seeded(seed, device_of(model), own))
        # A tensor that a module caches in inference mode could not be trained through afterwards.
        restore.enter_context(torch.inference_mode(False))
        restore.enter_context(torch.no_grad())
        # Autocast would hand its gradient-free copies of the weights on to the training.
        restore.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        # The fast path of nn.TransformerEncoder skips its layers' modules, and passes ragged tensors between them.
        restore.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        if "torch._dynamo" in sys.modules:
            # Compiled code skips new hooks, and would be compiled again for evaluation mode.
            restore.enter_context(torch.compiler.set_stance("force_eager"))
        restore.enter_context(_attributes_kept(modules))
        restore.enter_context(_tensors_kept(modules))
        for module in modules:
            # Not `eval()`: some modules override it to merge weights, which rounds them.
            if isinstance(module, torch.jit.ScriptModule):
                restore.callback(setattr, module, "training", module.training)  # it keeps its mode elsewhere
            module.training = False
            if isinstance(module, PARALLEL_WRAPPERS):
                vars(module)["forward"] = module.module  # no replicas, and no waiting for other processes
        yield


@contextmanager
def _attributes_kept(modules: list[nn.Module]) -> Iterator[None]:
    holders = [vars(module) for module in modules]
    holders += [value for holder in holders for value in holder.values() if type(value) in (dict, OrderedDict)]
    saved = [holder.copy() for holder in holders]
    try:
        yield
    finally:
        for holder, contents in zip(holders, saved, strict=True):
            if holder or contents:
                for key in holder.keys() - contents.keys():
                    del holder[key]
                holder.update(contents)


@contextmanager
def _tensors_kept(modules: list[nn.Module]) -> Iterator[None]:
    """Quantisation observers change buffers even in evaluation mode, and `max_norm` changes an embedding's weight."""
    tensors = [buffer for module in modules for buffer in module._buffers.values() if buffer is not None]
    tensors += [m.weight for m in modules if isinstance(m, nn.Embedding | nn.EmbeddingBag) and m.max_norm is not None]
    saved = [(tensor, tensor.clone()) for tensor in tensors if tensor.layout == torch.strided]
    try:
        yield
    finally:
        for tensor, values in saved:
            # Through `data`, so that a backward pass that is still to come sees no change.
            if tensor.shape != values.shape:
                tensor.data = values
            elif tensor.is_contiguous() and not tensor.is_inference():
                tensor.data.copy_(values)
