"""The model, image preparation and class order that a Transformers or PEFT folder describes."""

import copy
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import nn

from ...common.errors import InputError
from ..data.preprocessing import Preprocessing
from ..replaying.user_code import require
from .matching import Mismatch, describe_mismatch
from .tensors import Weights, read_values

# Settings through which a configuration can name code to fetch or import.
_NAMES_CODE = re.compile(r"^(auto_map|custom_pipelines|megatron_\w+)$|_implementation|kernel_config|use_kernels")
_CLASS_FOR_TASK = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "FEATURE_EXTRACTION": "AutoModel",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
}
_HEAD_WEIGHT = re.compile(r"\.(classifier|score)(\.out_proj)?\.weight$")
_ADAPTER_PREFIX = "base_model.model."


def _transformers() -> Any:
    return require("transformers", "it is a Transformers checkpoint")


@contextmanager
def _quietly() -> Iterator[None]:
    """Without a progress bar and a loading report for every checkpoint. What the report would list is refused here."""
    logging = _transformers().utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _without_code(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _without_code(value) if isinstance(value, dict) else value
        for name, value in settings.items()
        if not _NAMES_CODE.search(name)
    }


def _config(settings: Mapping[str, Any]) -> Any:
    known = _transformers().CONFIG_MAPPING
    if settings.get("model_type") not in known or "auto_map" in settings:
        raise InputError(f"its {settings.get('model_type')!r} model comes with code of its own: give --model")
    if "quantization_config" in settings:
        raise InputError("it is quantised: save the model at full precision, or give --model")
    return known[settings["model_type"]].from_dict(_without_code(settings))


def _model_class(name: Any) -> Any:
    transformers = _transformers()
    found = getattr(transformers, str(name), None)
    if not isinstance(found, type) or not issubclass(found, transformers.PreTrainedModel):
        raise InputError(f"its configuration names no model class of Transformers ({name}): give --model")
    return found


def build(settings: Mapping[str, Any], weights: Weights) -> nn.Module:
    return _from_weights(_model_class((settings.get("architectures") or [None])[0]), _config(settings), weights)


def _from_weights(model_class: Any, config: Any, weights: Weights, **options: Any) -> nn.Module:
    with _quietly():
        model, report = model_class.from_pretrained(
            None,
            config=config,
            state_dict=read_values(weights),
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **options,
        )
    missing = sorted({*report["missing_keys"], *(mismatch[0] for mismatch in report["mismatched_keys"])})
    if missing or report["unexpected_keys"]:
        raise Mismatch(describe_mismatch(missing, sorted(report["unexpected_keys"])))
    return model


def is_transformers_model(model: nn.Module) -> bool:
    return any(base.__name__ == "PreTrainedModel" for base in type(model).__mro__)


def renamed_weights(model: Any, weights: Weights) -> Weights:
    """Weights under the names that the model has in memory, which Transformers changes on saving and loading."""
    return _from_weights(type(model), copy.deepcopy(model.config), weights, dtype=model.dtype).state_dict()


def build_adapted(folder: Path, settings: Mapping[str, Any], weights: Weights) -> nn.Module:
    """The base model that an adapter names, with the adapter's layers in place."""
    transformers, base = _transformers(), settings.get("base_model_name_or_path")
    if not base:
        raise InputError("it is an adapter that does not name its base model: give --model")
    if settings.get("task_type") in _CLASS_FOR_TASK:
        model_class = getattr(transformers, _CLASS_FOR_TASK[settings["task_type"]])
    else:
        model_class = _model_class((settings.get("auto_mapping") or {}).get("base_model_class"))
    try:
        with _quietly():
            config = _config(transformers.PretrainedConfig.get_config_dict(base, revision=settings.get("revision"))[0])
            heads = [tensor.shape[0] for name, tensor in weights.items() if _HEAD_WEIGHT.search(name)]
            if heads and heads[0] != config.num_labels:
                config.num_labels = heads[0]
            model, report = model_class.from_pretrained(
                base,
                config=config,
                revision=settings.get("revision") or "main",
                trust_remote_code=False,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
            )
    except OSError as error:
        raise InputError(f"its base model {base!r} cannot be loaded: give --model, which builds that base") from error
    random = {*report["missing_keys"], *(mismatch[0] for mismatch in report["mismatched_keys"])}
    require_saved(random, weights)
    return with_adapter(model, settings)


def require_saved(random: set[str], weights: Weights) -> None:
    """Weights that the base model draws at random must come from the adapter."""
    if lost := sorted(random - {name.removeprefix(_ADAPTER_PREFIX) for name in weights}):
        raise InputError(
            f"neither the adapter nor its base model holds {lost[0]}, which would be random: give a --model that "
            "builds the base exactly as it was in training"
        )


def with_adapter(model: nn.Module, settings: Mapping[str, Any]) -> nn.Module:
    peft = require("peft", "it is a PEFT adapter")
    if hasattr(model, "peft_config"):
        return model
    config = peft.PeftConfig.from_peft_type(**_without_code(settings) | {"inference_mode": True})
    return peft.get_peft_model(model, config)


def load_adapter(model: nn.Module, weights: Weights) -> None:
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


def preprocessing(folder: Path, settings: Mapping[str, Any], model: nn.Module) -> Preprocessing:
    with _quietly():
        processor = _transformers().AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    mode = "L" if getattr(getattr(model, "config", None), "num_channels", 3) == 1 else "RGB"
    return Preprocessing(
        {"from": "transformers", "mode": mode, **_without_code(settings)},
        lambda image: processor(image.convert(mode), return_tensors="pt")["pixel_values"][0],
    )


def class_order(settings: Mapping[str, Any], folders: list[str]) -> list[str] | None:
    """The names in `id2label`, unless they are the placeholders that Transformers makes up."""
    labels = settings.get("id2label") or {}
    names = [str(labels[number]) for number in sorted(labels, key=int)]
    return None if all(re.fullmatch(r"LABEL_\d+", name) for name in names) else names
