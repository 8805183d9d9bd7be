"""What a model says of itself, in the attributes that Transformers and PEFT give it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from torch import nn

_PROBLEM_TYPES = {
    "single_label_classification": "single-label",
    "multi_label_classification": "multi-label",
    "regression": "regression",
}
_NO_TOKEN = -1


class Declared(NamedTuple):
    is_transformers: bool
    task: str | None
    class_names: list[str] | None
    generates: bool
    has_decoder: bool  # beside an encoder, so the output's positions are not the input's
    pad_token: int | None
    end_token: int | None
    pools_last_token: bool  # the last that is not `pad_token`, whatever the mask says
    ignored_label: int | None
    virtual_tokens: int  # that prompt tuning puts before each input
    convolutions: list[tuple[int, int]]  # the kernels and strides that turn sound into frames

    @property
    def is_causal(self) -> bool:
        return self.generates and not self.has_decoder


def declared_by(model: nn.Module) -> Declared:
    network = transformers_part(model)
    config, text_config = _configs(network or model)
    names = getattr(config, "id2label", None) or {}
    tuning = getattr(model, "active_peft_config", None)
    # Prefix tuning adds to the attention's cache, and not to the input.
    prefix = 0 if getattr(tuning, "peft_type", None) == "PREFIX_TUNING" else getattr(tuning, "num_virtual_tokens", 0)
    return Declared(
        is_transformers=network is not None,
        task=_PROBLEM_TYPES.get(getattr(config, "problem_type", "")),
        class_names=None if names.get(0, "LABEL_0") == "LABEL_0" else [names[key] for key in sorted(names)],
        generates=getattr(network, "can_generate", lambda: False)(),
        has_decoder=getattr(config, "is_encoder_decoder", False),
        pad_token=getattr(text_config, "pad_token_id", None),
        end_token=getattr(text_config, "eos_token_id", None),
        pools_last_token=_pools_last_token(network),
        ignored_label=getattr(config, "semantic_loss_ignore_index", getattr(config, "loss_ignore_index", None)),
        virtual_tokens=prefix or 0,
        convolutions=list(zip(getattr(config, "conv_kernel", ()), config.conv_stride, strict=True))
        if hasattr(config, "conv_stride")
        else [],
    )


@contextmanager
def configured(model: nn.Module, pad_token: int | None) -> Iterator[None]:
    """Put a Transformers model's config back afterwards, since computing its loss sets `problem_type`.

    A decoder classifier refuses batches without a padding token, and an adapter's checkpoint does not keep the one
    that the training set. Meanwhile it gets `pad_token`, or else a number that is no token.
    """
    network = transformers_part(model)
    config, text_config = _configs(network)
    task, token = getattr(config, "problem_type", None), getattr(text_config, "pad_token_id", None)
    if lent := token is None and _pools_last_token(network):
        text_config.pad_token_id = _NO_TOKEN if pad_token is None else pad_token
    try:
        yield
    finally:
        if lent:
            text_config.pad_token_id = None
        if getattr(config, "problem_type", None) != task:
            config.problem_type = task


def transformers_part(model: nn.Module) -> Any:
    """The model itself, or the one inside a LightningModule or an adapter."""
    return next((module for module in model.modules() if hasattr(type(module), "can_generate")), None)


def _configs(network: nn.Module | None) -> tuple[Any, Any]:
    """The whole model's, and that of its part for text."""
    config: Any = getattr(network, "config", None)
    is_composite = hasattr(type(config), "get_text_config") and not getattr(config, "is_encoder_decoder", False)
    return config, config.get_text_config() if is_composite else config


def _pools_last_token(network: nn.Module | None) -> bool:
    kinds = (kind.__name__ for kind in type(network).__mro__)
    return hasattr(network, "score") and any(kind.endswith("ForSequenceClassification") for kind in kinds)
