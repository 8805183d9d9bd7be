"""The options that Recorder, its callbacks and replay share. docs/recording.md explains each."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any, TypedDict, get_args

from ..common.errors import InputError
from ..store import Task
from .model.layers import requested_layers
from .model.pooling import POOLINGS
from .probes.perturbations import Perturb

DEFAULT_MAX_SAMPLES = 5000
DEFAULT_MAX_TOKENS = 50_000


class CaptureOptions(TypedDict, total=False):
    layers: str | Sequence[str] | None
    pooling: str
    max_samples: int | None
    max_tokens: int | None
    seed: int
    batch_size: int | None
    roles: Mapping[str, str] | None
    task: str | None
    loss_fn: Callable[[Any, Any], Any] | None
    class_names: Sequence[str] | None
    forward: Callable[[Any, Any], Any] | None
    perturb: Perturb
    image_shape: Sequence[int] | None


def check_options(options: Mapping[str, Any]) -> None:
    if unknown := options.keys() - CaptureOptions.__annotations__.keys():
        raise InputError(f"There is no option {min(unknown)!r}: use {', '.join(CaptureOptions.__annotations__)}.")
    for name, least in (("max_samples", 1), ("max_tokens", 1), ("batch_size", 1), ("seed", 0)):
        value = options.get(name, least)
        if (value is not None or name == "seed") and (not isinstance(value, Integral) or value < least):
            raise InputError(f"{name} must be a whole number from {least} up, not {value!r}.")
    for name, known in (("pooling", POOLINGS), ("task", (*get_args(Task), None))):
        if options.get(name, known[0]) not in known:
            raise InputError(f"{name} must be one of {', '.join(filter(None, known))}, not {options[name]!r}.")
    for name in ("loss_fn", "forward"):
        if options.get(name) is not None and not callable(options[name]):
            raise InputError(f"{name} must be a function, not {options[name]!r:.80}.")
    requested_layers(options.get("layers"))
