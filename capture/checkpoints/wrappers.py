"""Finds the weights, and how far training had come, in the dictionary that a training script saved."""

import math
import re
from collections.abc import Mapping
from typing import Any

from .checkpoint import AVERAGED, RAW
from .pickles import MAX_DEPTH, Inert, fields, numpy_value, plain_settings
from .tensors import StoredTensor, Weights

# Each in order of preference.
EPOCH_KEYS = ("epoch", "current_epoch", "cur_epoch", "epoch_num", "epoch_idx")
UPDATE_KEYS = ("global_step", "global_steps", "step", "iteration", "iter", "iter_num", "num_updates", "updates")
COUNT_KEYS = (*EPOCH_KEYS, *UPDATE_KEYS)
_MODEL_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "module", "weights")

_NOT_WEIGHTS = re.compile(
    r"optim|(^|_)opt($|_)|sched|scaler|rng|random|^(callbacks|loops|param_groups|args|config|cfg|hyper_parameters)$"
    r"|^(metrics?|history|task_state.*|averaging_state)$",
    re.I,
)
_AVERAGED = re.compile(r"(^|[_.])(ema|swa|avg|average|averaged)\d*($|[_.])|emamodel", re.I)
_DEEPEST_WRAPPER = 3
_MOST_MODULES = 10**6
_BEYOND_ANY_COUNT = 2**31 - 1  # like -1, the largest integer stands for "none" or "final"


def names_an_average(name: str) -> bool:
    return bool(_AVERAGED.search(name))


def is_module(value: Any) -> bool:
    """Whether `value` is a whole pickled `nn.Module`."""
    return isinstance(value, Inert) and {"_parameters", "_modules"} <= fields(value).keys()


def find_weights(contents: Any) -> dict[str, Any]:
    """Each state dict or pickled module in `contents`, by its dotted name. `contents` itself has the name ""."""
    found: dict[str, Any] = {}
    visited: set[int] = set()

    def search(value: Any, names: tuple[str, ...]) -> None:
        entries = dict(enumerate(value[:8])) if isinstance(value, list | tuple) else fields(value)
        if is_module(value):
            found[".".join(names)] = value
            return
        if not entries or id(value) in visited or "param_groups" in entries:
            return
        visited.add(id(value))
        tensors = {k: v for k, v in entries.items() if isinstance(k, str) and isinstance(v, StoredTensor)}
        before = len(found)
        if len(names) < _DEEPEST_WRAPPER:
            for key, item in entries.items():
                if not _NOT_WEIGHTS.search(str(key)) and not str(key).endswith("_extra_state"):
                    search(item, (*names, str(key)))
        # Beside a state dict, a loose tensor is a loss or a counter.
        if len(found) == before and any(tensor.shape for key, tensor in tensors.items() if not _is_random_state(key)):
            extra = {name: item for name, item in plain_settings(value).items() if str(name).endswith("_extra_state")}
            found[".".join(names)] = {k: v for k, v in tensors.items() if v.shape or k not in COUNT_KEYS} | extra

    search(contents, ())
    return found


def _is_random_state(key: str) -> bool:
    return "." not in key and bool(re.search(r"rng|seed|^cpu$|^cuda$", key))


def name_choices(found: Mapping[str, Weights]) -> dict[str, Weights]:
    """`found`, and under `RAW` and `AVERAGED` whichever of its entries those words mean."""
    choices = dict(found)
    for choice in (RAW, AVERAGED):
        names = [name for name in found if names_an_average(name) == (choice == AVERAGED)]
        usual = [name for key in _MODEL_KEYS for name in names if name.rpartition(".")[2] == key]
        if len(names) == 1 or (usual and len({name.rpartition(".")[0] for name in usual}) == 1):
            choices[choice] = found[(usual or names)[0]]
        elif names:  # the parts of one model, saved apart
            choices[choice] = {f"{name}.{key}": value for name in names for key, value in found[name].items()}
    return choices


def module_weights(module: Any) -> dict[str, Any]:
    """What `state_dict()` would give for a pickled module."""
    weights: dict[str, Any] = {}
    visited = 0

    def collect(part: Any, prefix: str, depth: int) -> None:
        nonlocal visited
        visited += 1
        if depth > MAX_DEPTH or visited > _MOST_MODULES:
            raise ValueError("its modules nest without end")
        state = fields(part)
        unsaved = state.get("_non_persistent_buffers_set", ())
        unsaved = unsaved.arguments[0] if isinstance(unsaved, Inert) else unsaved
        for name, tensor in {**state["_parameters"], **state["_buffers"]}.items():
            if tensor is not None and name not in unsaved:
                weights[prefix + name] = tensor
        for name, child in state["_modules"].items():
            if child is not None:
                collect(child, f"{prefix}{name}.", depth + 1)

    collect(module, "", 0)
    return weights


def find_count(contents: Any, keys: tuple[str, ...]) -> float | None:
    """The number under the first of `keys`, at the top of `contents` or in a part such as `meta` or `train_state`."""
    top = fields(contents)
    parts = [fields(part) for name, part in top.items() if re.search(r"meta|state$|^app$|progress", str(name))]
    for entries in (top, *(part for part in parts if "param_groups" not in part)):
        for key in keys:
            if (number := _as_number(entries.get(key))) is not None:
                return number
    return None


def _as_number(value: Any) -> float | None:
    if isinstance(value, StoredTensor):
        value = value.read().item() if math.prod(value.shape) == 1 else None
    elif (array := numpy_value(value)) is not None:
        value = array.item() if array.size == 1 else None
    elif isinstance(value, str) and re.fullmatch(r"\d{1,15}(\.\d+)?", value):  # safetensors keeps only text
        value = float(value)
    return value if type(value) in (int, float) and 0 <= value < _BEYOND_ANY_COUNT else None
