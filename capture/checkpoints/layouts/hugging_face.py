"""Transformers' model folders, whole or sharded, and what its Trainer saves beside them."""

import copy
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ....common.errors import InputError
from ...data.preprocessing import Preprocessing
from ...model.declared import transformers_part
from ..checkpoint import RAW, Checkpoint
from ..errors import CheckpointError, reading, require
from ..matching import Mismatch, describe_mismatch, load_strictly
from ..pickles import hyperparameters
from ..tensors import Weights, read_values
from ..torch_files import read_torch_file
from ..wrappers import find_count
from .base import CheckpointFiles, CheckpointLayout
from .plain import counted, tensors_of

# Those of the Trainer's arguments that shape what is learned, and for how long.
TRAINER_SETTINGS = (
    "learning_rate",
    "lr_scheduler_type",
    "warmup_steps",
    "optim",
    "weight_decay",
    "label_smoothing_factor",
    "per_device_train_batch_size",
    "gradient_accumulation_steps",
    "seed",
    "num_train_epochs",
    "max_steps",
)
_INDEXES = ("*.safetensors.index.json", "*.bin.index.json")
_SHARDS = ("*-of-[0-9]*.safetensors", "*-of-[0-9]*.bin")
WHOLE_FILES = ("model.safetensors", "pytorch_model.bin")
_TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json")
# Settings through which a configuration can name code to fetch or import.
_NAMES_CODE = re.compile(r"^(auto_map|custom_pipelines|megatron_\w+)$|_implementation|kernel_config|use_kernels")


def read(files: CheckpointFiles) -> Checkpoint:
    if not (indexes := files.matching(*_INDEXES)):
        if files.matching(*_SHARDS):
            raise ValueError("it has shards but not their index")
        return model_folder(files, tensors_of(files.path / files.matching(*WHOLE_FILES)[0]))
    weight_map = files.json(indexes[0])["weight_map"]
    weights: dict[str, Any] = {}
    for name in sorted(set(weight_map.values())):
        if name not in files.names:
            raise ValueError(f"its shard {name} is missing")
        weights |= tensors_of(files.path / name)
    if absent := weight_map.keys() - weights.keys():
        raise ValueError(f"no shard holds {min(absent)}")
    return model_folder(files, weights)


def model_folder(files: CheckpointFiles, weights: Weights) -> Checkpoint:
    checkpoint, config = Checkpoint(files.path, {RAW: weights}), files.json("config.json")
    if "model_type" in config:
        build, class_order = partial(_build, config, weights), partial(_class_order, config)
        checkpoint = replace(checkpoint, framework="transformers", build=build, class_order=class_order)
    checkpoint = with_trainer_files(files, checkpoint)
    smoothing = checkpoint.settings.get("label_smoothing_factor")
    if smoothing and config.get("problem_type") in (None, "single_label_classification"):
        # The Trainer then puts this loss in place of the model's, in validation too.
        return replace(checkpoint, options={"loss_fn": nn.CrossEntropyLoss(label_smoothing=smoothing)})
    return checkpoint


def with_trainer_files(files: CheckpointFiles, checkpoint: Checkpoint) -> Checkpoint:
    """Adds what the Trainer saves beside any model's weights."""
    checkpoint = replace(checkpoint, tokenizers=(files.path, checkpoint.training_folder, *checkpoint.tokenizers))
    if "preprocessor_config.json" in files.names:
        checkpoint = replace(checkpoint, preprocessing=partial(_preprocessing, files))
    with suppress(CheckpointError), reading(files.path):  # the weights are of use without them
        arguments = hyperparameters(read_torch_file(files.path / "training_args.bin"))
        settings = {name: arguments[name] for name in TRAINER_SETTINGS if name in arguments}
        checkpoint = replace(checkpoint, settings={**checkpoint.settings, **settings})
    state, named = files.json("trainer_state.json"), re.fullmatch(r"checkpoint-(\d+)", files.path.name)
    # A final model's state gives the last step even when `load_best_model_at_end` put earlier weights beside it.
    if "global_step" in state and (named or not state.get("best_model_checkpoint")):
        step = int(state["global_step"])
    elif named and checkpoint.framework == "transformers":
        step = int(named[1])
    else:
        return counted(checkpoint, {})
    epoch = find_count(state, ("epoch",))
    checkpoint = replace(checkpoint, epoch=epoch, epochs_completed=epoch)
    return replace(checkpoint, framework="transformers", unit="update", step=step, updates=step)


def supported_transformers() -> Any:
    """The library. Older releases lack arguments that Penult passes, or ignore them."""
    transformers = require("transformers", "it is a Transformers checkpoint")
    if tuple(map(int, transformers.__version__.split(".")[:2])) < (4, 57):
        raise InputError(
            f"Penult needs Transformers 4.57 or later, and this is {transformers.__version__}: run "
            "`pip install --upgrade transformers`."
        )
    return transformers


@contextmanager
def quietly() -> Iterator[Any]:
    """The library, without a progress bar and a loading report. What the report would list is refused here."""
    transformers = supported_transformers()
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def without_code(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: without_code(value) if isinstance(value, dict) else value
        for name, value in settings.items()
        if not _NAMES_CODE.search(name)
    }


def config_of(settings: Mapping[str, Any]) -> Any:
    with quietly() as transformers:
        if settings.get("model_type") not in transformers.CONFIG_MAPPING or "auto_map" in settings:
            raise InputError(f"its {settings.get('model_type')!r} model comes with code of its own: give --model")
        if "quantization_config" in settings:
            raise InputError("it is quantised: save the model at full precision, or give --model")
        return transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(without_code(settings))


def model_class(name: Any) -> Any:
    with quietly() as transformers:
        found = getattr(transformers, str(name), None)
        if not isinstance(found, type) or not issubclass(found, transformers.PreTrainedModel):
            raise InputError(f"its configuration names no model class of Transformers ({name}): give --model")
        return found


def pretrained(kind: Any, name: str | None, **options: Any) -> tuple[Any, list[str], list[str]]:
    """The model, its weights that were left random, and the saved ones that it has no place for."""
    if name and torch.__version__ < "2.10":  # whose `weights_only` loader a crafted file can subvert
        options["use_safetensors"] = True
    with quietly():
        model, report = kind.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True, ignore_mismatched_sizes=True, **options
        )
    # Since Transformers 5, each name comes with the two shapes.
    mismatched = (each if isinstance(each, str) else each[0] for each in report["mismatched_keys"])
    random = {*report["missing_keys"], *mismatched}
    return model, sorted(random), sorted(report["unexpected_keys"])


def _build(settings: Mapping[str, Any], weights: Weights) -> nn.Module:
    return _from_weights(model_class((settings.get("architectures") or [None])[0]), config_of(settings), weights)


def _from_weights(kind: Any, config: Any, weights: Weights, **options: Any) -> nn.Module:
    model, missing, unexpected = pretrained(kind, None, config=config, state_dict=read_values(weights), **options)
    if missing or unexpected:
        raise Mismatch(describe_mismatch(missing, unexpected))
    model.name_or_path = ""  # in place of "None", which would pass for a name on the Hub
    return model


def load_renaming(model: Any, weights: Weights) -> None:
    """Loads strictly. Transformers changes the names of some weights as it saves and loads them."""
    try:
        load_strictly(model, weights)
    except Mismatch as mismatch:
        if transformers_part(model) is not model:
            raise
        try:
            renamed = _from_weights(type(model), copy.deepcopy(model.config), weights, dtype=model.dtype)
            load_strictly(model, renamed.state_dict())
        except (Mismatch, TypeError):  # a subclass may need more arguments than its configuration
            raise mismatch from None


def load_tokenizer(places: Iterable[Path | str]) -> Any:
    """From the first folder that holds one, or by a model's name. Without its files, one that knows no word is made."""
    for place in places:
        if isinstance(place, str) or any((place / name).is_file() for name in _TOKENIZER_FILES):
            try:
                with quietly() as transformers:
                    tokenizer = transformers.AutoTokenizer.from_pretrained(place, trust_remote_code=False)
            except Exception as error:  # the parsers of its files raise errors of every kind
                cause = " ".join(str(error).split())[:200]
                raise InputError(f"The tokenizer of {place} cannot be loaded ({cause}): give --tokenizer.") from error
            if len(tokenizer) > len(tokenizer.all_special_tokens) + 1:
                return tokenizer
    return None


def _preprocessing(files: CheckpointFiles, model: nn.Module) -> Preprocessing:
    with quietly() as transformers:
        processor = transformers.AutoImageProcessor.from_pretrained(files.path, trust_remote_code=False)
    mode = "L" if getattr(getattr(model, "config", None), "num_channels", 3) == 1 else "RGB"
    return Preprocessing(
        {"from": "transformers", "mode": mode, **without_code(files.json("preprocessor_config.json"))},
        lambda image: processor(image.convert(mode), return_tensors="pt")["pixel_values"][0],
    )


def _class_order(settings: Mapping[str, Any], folders: list[str]) -> list[str] | None:
    """The names in `id2label`, unless they are the placeholders that Transformers makes up."""
    labels = settings.get("id2label") or {}
    names = [str(labels[number]) for number in sorted(labels, key=int)]
    return None if all(re.fullmatch(r"LABEL_\d+", name) for name in names) else names


LAYOUT = CheckpointLayout(read, folders_with=(*_INDEXES, *_SHARDS, *WHOLE_FILES))
