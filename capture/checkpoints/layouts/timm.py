"""timm's training archives, which describe their model, their images and their class order."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from torch import nn

from ....common.errors import InputError
from ....common.step_names import natural_order
from ...data.preprocessing import Preprocessing
from ..checkpoint import AVERAGED, RAW, Checkpoint
from ..errors import require
from ..pickles import fields, hyperparameters, plain_settings
from ..tensors import Weights
from .base import TORCH_FILES, CheckpointFiles, CheckpointLayout
from .plain import unwrapped

# By the name of the training script's option.
_MODEL_OPTIONS = {"num_classes": "num_classes", "in_chans": "in_chans", "gp": "global_pool", "bn_eps": "bn_eps"}
# These would make timm read other files, or download.
_LOADING_OPTIONS = ("pretrained", "checkpoint_path", "cache_dir", "model_name")


def _read(files: CheckpointFiles) -> Checkpoint | None:
    contents = fields(files.contents)
    # PyTorch's own ImageNet example writes the same keys but for `version`, and its models are torchvision's.
    if not {"arch", "epoch", "state_dict", "version"} <= contents.keys():
        return None
    checkpoint, arguments = unwrapped(files.path, contents), plain_settings(contents.get("args"))
    return replace(
        checkpoint,
        framework="timm",
        evaluated=AVERAGED if AVERAGED in checkpoint.weights else RAW,
        unit="epoch",
        settings=hyperparameters(contents.get("args")),
        epochs_completed=int(contents["epoch"]) + 1,
        step=None if files.path.name.startswith("recovery-") else int(contents["epoch"]),
        build=partial(_build, str(contents["arch"]), arguments, checkpoint.weights[RAW]),
        preprocessing=partial(_preprocessing, arguments),
        class_order=partial(_class_order, arguments),
    )


def _build(architecture: str, arguments: Mapping[str, Any], weights: Weights) -> nn.Module:
    timm = require("timm", "it is a timm archive")
    architecture = architecture.removeprefix("hf-hub:timm/").removeprefix("hf_hub:timm/")
    if ":" in architecture or not timm.is_model(architecture):
        raise InputError(f"its architecture {architecture!r} is not one of timm's: give --model")
    options = {name: arguments[option] for option, name in _MODEL_OPTIONS.items() if arguments.get(option) is not None}
    if "in_chans" not in options and arguments.get("input_size"):
        options["in_chans"] = arguments["input_size"][0]
    if "num_classes" not in options:
        config = timm.models.get_pretrained_cfg(architecture)
        if config and (head := weights.get(f"{config.classifier}.weight")):
            options["num_classes"] = head.shape[0]
    extra = arguments.get("model_kwargs") or {}
    options |= {name: value for name, value in extra.items() if not name.startswith(_LOADING_OPTIONS)}
    return timm.create_model(architecture, pretrained=False, **options)


def _preprocessing(arguments: Mapping[str, Any], model: nn.Module) -> Preprocessing | None:
    """What timm's training script validates with. Without its arguments, that is unknown."""
    if not arguments:
        return None
    data = require("timm.data", "it is a timm archive")
    config = data.resolve_data_config(dict(arguments), model=model)
    # The script's validation loader is not given the crop mode, and so always crops the centre.
    config["crop_mode"] = "center"
    mode = arguments.get("input_img_mode") or ("L" if config["input_size"][0] == 1 else "RGB")
    transform = data.create_transform(**config)
    return Preprocessing({"from": "timm", "mode": mode, **config}, lambda image: transform(image.convert(mode)))


def _class_order(arguments: Mapping[str, Any], folders: list[str]) -> list[str] | None:
    """timm numbers class folders in natural order, unless it was given a class map or a named data set."""
    if not arguments or arguments.get("class_map") or arguments.get("dataset") not in (None, "", "folder"):
        return None
    return sorted(folders, key=natural_order)


LAYOUT = CheckpointLayout(_read, TORCH_FILES)
