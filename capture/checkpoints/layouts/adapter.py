"""PEFT's adapter folders, whose weights go on top of a base model."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from torch import nn

from ....common.errors import InputError
from ..checkpoint import RAW, Checkpoint
from ..errors import require
from ..matching import Mismatch, describe_mismatch
from ..tensors import Weights, read_values, same_bits
from . import hugging_face
from .base import CheckpointFiles, CheckpointLayout
from .plain import tensors_of

_CLASS_FOR_TASK = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "FEATURE_EXTRACTION": "AutoModel",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
}
_HEAD_WEIGHT = re.compile(r"\.(classifier|score)(\.out_proj)?\.weight$")
_WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")


def read(files: CheckpointFiles) -> Checkpoint:
    config, names = files.json("adapter_config.json"), files.matching(*_WEIGHT_FILES)
    if not config or not names:
        raise ValueError("the adapter's weights or its adapter_config.json are missing")
    weights = tensors_of(files.path / names[0])
    build, extend = partial(_on_named_base, config, weights), partial(_on_given_base, config, weights)
    checkpoint = Checkpoint(files.path, {RAW: weights}, "transformers", build=build, extend=extend, fill=_fill)
    bases = tuple(filter(None, [config.get("base_model_name_or_path")]))
    settings = {name: config[name] for name in ("peft_type", "r", "lora_alpha", "lora_dropout") if name in config}
    return hugging_face.with_trainer_files(files, replace(checkpoint, settings=settings, tokenizers=bases))


def _on_named_base(settings: Mapping[str, Any], weights: Weights) -> nn.Module:
    base, revision = settings.get("base_model_name_or_path"), settings.get("revision") or "main"
    if not base:
        raise InputError("it is an adapter that does not name its base model: give --model")
    try:
        with hugging_face.quietly() as transformers:
            if settings.get("task_type") in _CLASS_FOR_TASK:
                model_class = getattr(transformers, _CLASS_FOR_TASK[settings["task_type"]])
            else:
                model_class = hugging_face.model_class((settings.get("auto_mapping") or {}).get("base_model_class"))
            config = hugging_face.config_of(transformers.PretrainedConfig.get_config_dict(base, revision=revision)[0])
            heads = [tensor.shape[0] for name, tensor in weights.items() if _HEAD_WEIGHT.search(name)]
            if heads and heads[0] != config.num_labels:
                config.num_labels = heads[0]
            model, random, _ = hugging_face.pretrained(model_class, base, config=config, revision=revision)
    except OSError as error:
        raise InputError(f"its base model {base!r} cannot be loaded: give --model, which builds that base") from error
    return _adapted(model, random, settings, weights)


def _on_given_base(
    settings: Mapping[str, Any], weights: Weights, model: nn.Module, build: Callable[[], nn.Module]
) -> nn.Module:
    if hasattr(model, "peft_config"):
        return model
    again = build().state_dict()  # two builds show which weights are random
    random = [name for name, value in model.state_dict().items() if not same_bits(value, again[name])]
    return _adapted(model, random, settings, weights)


def _adapted(base: nn.Module, random: list[str], settings: Mapping[str, Any], weights: Weights) -> nn.Module:
    """Weights that the base draws at random must come from the adapter."""
    if lost := set(random) - {name.removeprefix("base_model.model.") for name in weights}:
        raise InputError(
            f"neither the adapter nor its base model holds {min(lost)}, which would be random: give a --model that "
            "builds the base exactly as it was in training"
        )
    peft = require("peft", "it is a PEFT adapter")
    config = peft.PeftConfig.from_peft_type(**hugging_face.without_code(settings) | {"inference_mode": True})
    return peft.get_peft_model(base, config)


def _fill(model: nn.Module, weights: Weights) -> None:
    peft = require("peft", "it is a PEFT adapter")
    try:
        result = peft.set_peft_model_state_dict(model, read_values(weights))
    except KeyError as error:
        raise Mismatch(describe_mismatch([error.args[0]], [])) from error
    except RuntimeError as error:
        raise Mismatch(f"its adapter has other shapes than the model's ({str(error).splitlines()[-1]})") from error
    missing = [name for name in result.missing_keys if "default" in name.split(".")]
    if missing or result.unexpected_keys:
        raise Mismatch(describe_mismatch(missing, result.unexpected_keys))


LAYOUT = CheckpointLayout(read, folders_with=(*_WEIGHT_FILES, "adapter_config.json"))
