"""The options that Recorder, its callbacks and replay share. docs/recording.md explains each."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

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
    perturb: Any
