"""The options that Recorder, its callbacks and replay share. Recorder's docstring explains each."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any, TypedDict

from ..common.errors import InputError
from ..store.tasks import TASKS
from .model.layers import requested_layers
from .model.pooling import POOLINGS
from .probes.perturbations import Perturb
from .scoring.losses import MODEL_LOSS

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
    loss_fn: Callable[[Any, Any], Any] | str | None
    class_names: Sequence[str] | None
    forward: Callable[[Any, Any], Any] | None
    perturb: Perturb
    image_shape: Sequence[int] | None
    heads: str
    score_all: bool | str | Sequence[str]
    previews: Any
    metadata: Any
    tokenizer: Any


def check_options(options: Mapping[str, Any]) -> None:
    if unknown := options.keys() - CaptureOptions.__annotations__.keys():
        raise InputError(f"There is no option {min(unknown)!r}: use {', '.join(CaptureOptions.__annotations__)}.")
    for name, least in (("max_samples", 1), ("max_tokens", 1), ("batch_size", 1), ("seed", 0)):
        value = options.get(name, least)
        if (value is not None or name == "seed") and (not isinstance(value, Integral) or value < least):
            raise InputError(f"{name} must be a whole number from {least} up, not {value!r}.")
    for name, known in (("pooling", POOLINGS), ("task", (*TASKS, None)), ("heads", ("auto", "all", "none"))):
        if options.get(name, known[0]) not in known:
            raise InputError(f"{name} must be one of {', '.join(filter(None, known))}, not {options[name]!r}.")
    for name, words in (("loss_fn", (None, MODEL_LOSS)), ("forward", (None,))):
        if not callable(value := options.get(name)) and not (isinstance(value, str | None) and value in words):
            raise InputError(f"{name} must be {' or '.join(['a function', *map(repr, words[1:])])}, not {value!r:.80}.")
    if not isinstance(options.get("score_all", False), bool | Sequence):
        raise InputError(f"score_all must be True, or the names of probes, not {options['score_all']!r:.80}.")
    if options.get("tokenizer") is not None and not hasattr(options["tokenizer"], "batch_decode"):
        raise InputError(f"tokenizer must be a Transformers tokenizer, not {type(options['tokenizer']).__name__}.")
    requested_layers(options.get("layers"))
