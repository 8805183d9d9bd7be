"""Puts a checkpoint's weights into a model: all of them, each in its place, or none."""

import re
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch
from torch import nn

from ...common.errors import InputError
from ...common.wording import listed
from .checkpoint import AVERAGED, RAW, Checkpoint
from .tensors import Weights, read_values, same_bits
from .wrappers import names_an_average

_WRAPPERS = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_forward_module"}
# `model` may also be a name that matters, so it goes only if the keys do not match with it.
_IGNORED_IN_TURN: tuple[set[str], ...] = (set(), _WRAPPERS, _WRAPPERS | {"model"})
# What a training module keeps beside the network, and no forward pass reads.
_BOOKKEEPING = re.compile(r"(^|\.)(\w*(criterion|loss|metric)\w*\.|n_averaged$|num_batches_tracked$)", re.I)
# PyTorch's older `weight_norm` calls these two `weight_g` and `weight_v`.
_WEIGHT_NORM = re.compile(r"parametrizations\.(\w+)\.original([01])$")


class Mismatch(InputError):
    """The keys differ from the model's."""


def _in_average(key: str) -> bool:
    return names_an_average(".".join(key.split(".")[:-1][:2]))


def available_weights(checkpoint: Checkpoint, model: nn.Module) -> dict[str, Weights]:
    """The checkpoint's sets of weights, with an average that shares the raw weights' state dict set apart."""
    choices = dict(checkpoint.weights)
    raw = choices.get(RAW, {})
    averaged = {key: value for key, value in raw.items() if _in_average(key)}
    if averaged and len(averaged) < len(raw) and not any(map(_in_average, model.state_dict())):
        choices[RAW] = {key: value for key, value in raw.items() if key not in averaged}
        choices.setdefault(AVERAGED, averaged)
    return choices


def choose_weights(choices: Mapping[str, Weights], choice: str) -> Weights:
    """`choice` is "raw", "ema", an entry of the checkpoint, or the start of the keys of a part such as "student".

    Of several, separated by commas, it is the first that the checkpoint has.
    """
    for name in choice.split(","):
        if name in choices:
            return choices[name]
        start = f"{name.rstrip('.')}."
        if part := {key.removeprefix(start): v for key, v in choices.get(RAW, {}).items() if key.startswith(start)}:
            return part
    names = list(filter(None, choices))
    raise InputError(
        f"it has no {choice!r} weights: choose among {', '.join(names)} with --weights or, if this file alone keeps "
        f"the same weights under another name, give both, as in --weights {choice},{names[0]}"
    )


def load_strictly(model: nn.Module, weights: Weights) -> None:
    """Raises Mismatch, before anything is read or changed, unless keys and shapes agree."""
    own = model.state_dict(keep_vars=True)
    tied: dict[int, list[str]] = {}
    for name, value in own.items():
        if isinstance(value, torch.Tensor):
            tied.setdefault(id(value), []).append(name)
    keys = _match(own, tied.values(), weights)
    for name, key in keys.items():
        target = own[name]
        if not isinstance(target, torch.Tensor) or nn.parameter.is_lazy(target):
            continue
        if (shape := tuple(weights[key].shape)) != tuple(target.shape):
            raise Mismatch(
                f"its {key} has shape {shape} where the model's has {tuple(target.shape)}: "
                "build the model as it was trained"
            )
    values = read_values({name: weights[key] for name, key in keys.items()})
    for names in tied.values():
        saved = [name for name in names if name in values]
        if any(not same_bits(values[saved[0]], values[name]) for name in saved[1:]):
            raise Mismatch(f"the model ties {' to '.join(saved[:2])}, which differ in it: build the model untied")
        # safetensors keeps one name of a shared tensor.
        values |= {name: values[saved[0]] if saved else own[name] for name in names if name not in values}
    # The keys are those of this version of each module, and some modules refuse a state dict that does not say so.
    versioned: Any = OrderedDict(values)
    versioned._metadata = getattr(own, "_metadata", None)
    model.load_state_dict(versioned, strict=True)


def _match(own: Collection[str], tied: Iterable[list[str]], weights: Weights) -> dict[str, str]:
    """The checkpoint's key for each of the model's."""
    aliases = {name: names for names in tied for name in names}
    nearest: tuple[list[str], list[str]] | None = None
    for ignored in _IGNORED_IN_TURN:
        ours, theirs = _simplified(own, ignored), _simplified(weights, ignored)
        if len(ours) < len(own) or len(theirs) < len(weights):
            break
        for their_start, our_start in ((a, b) for a in _shared_starts(theirs) for b in _shared_starts(ours)):
            if their_start and our_start:  # `teacher.x` is not `student.x`
                continue
            keys = {
                name: theirs[renamed]
                for simple, name in ours.items()
                if (renamed := their_start + simple.removeprefix(our_start)) in theirs
            }
            used = set(keys.values())
            missing = [
                name
                for name in own
                if not any(alias in keys for alias in aliases.get(name, [name]))
                and not name.endswith("num_batches_tracked")
            ]
            unexpected = [key for key in weights if key not in used and not _BOOKKEEPING.search(key)]
            if not missing and not unexpected:
                return keys
            if nearest is None or len(missing) + len(unexpected) < sum(map(len, nearest)):
                nearest = missing, unexpected
    raise Mismatch(describe_mismatch(*nearest or ([], [])) + _hint(weights))


def _simplified(keys: Iterable[str], ignored: set[str]) -> dict[str, str]:
    def simple(key: str) -> str:
        *modules, last = _WEIGHT_NORM.sub(lambda found: f"{found[1]}_{'gv'[int(found[2])]}", key).split(".")
        return ".".join([*(part for part in modules if part not in ignored), last])

    return {simple(key): key for key in keys}


def _shared_starts(keys: Iterable[str]) -> list[str]:
    """Nothing, and then each longer prefix that all the keys have, such as the `net.` of a training module."""
    starts = [""]
    paths = (key.split(".")[:-1] for key in keys if not _BOOKKEEPING.search(key))
    for parts in zip(*paths, strict=False):
        if len(set(parts)) > 1:
            break
        starts.append(f"{starts[-1]}{parts[0]}.")
    return starts


def describe_mismatch(missing: Collection[str], unexpected: Collection[str]) -> str:
    lacks = [f"lacks the model's {listed(missing, 3)}"] if missing else []
    has = [f"has {listed(unexpected, 3)}, which the model lacks"] if unexpected else []
    return f"it {' and '.join(lacks + has)}: build the model as it was trained"


def _hint(weights: Weights) -> str:
    parts = Counter(key.partition(".")[0] for key in weights if key.count(".") > 1)
    choose = f"choose a part with --weights ({', '.join(parts)}), " if 1 < len(parts) <= 4 else ""
    return f", {choose}or rename the keys with --convert"
