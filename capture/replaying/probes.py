"""Turns what `--data` names into probes: the user's function, an `.npz` file or a folder of images."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from ...common.errors import InputError
from ...store.series import role_from_name
from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.errors import reading
from ..data.array_files import read_array_file
from ..data.base import ProbeFile
from ..data.class_order import CLASSES_HELP, Classes, check_classes, stated_classes
from ..data.image_files import ImageFolder, split_folders
from ..data.preprocessing import ImageOptions, Preprocessing, stated_preprocessing
from .user_code import call_with_folder, is_reference, resolve

_notes = logging.getLogger("penult")
_SOURCES = "--data takes file.py:name, module:name, an .npz or a folder of images"
_UNNAMED = "Each --data needs a name of its own, as in --data train=A --data val=B."

ByProbe = dict[str | None, Any]  # the name None leaves the naming to the engine


class LoadedProbes(NamedTuple):
    probes: Any  # as the engine takes them
    class_names: list[str] | None
    preprocessing: Mapping[str, Any]  # recorded in the run


def load_probes(
    data: Any, model: nn.Module, checkpoint: Checkpoint, images: ImageOptions, classes: Classes | None
) -> LoadedProbes:
    found = _gather(data, checkpoint)
    files = {name: source for name, source in found.items() if isinstance(source, ProbeFile)}
    labels = sorted({label for file in files.values() for label in file.named_labels})
    order = next((file.class_names for file in files.values() if file.class_names), None)
    if classes is not None:
        order = stated_classes(classes, labels) or None
    elif labels and not order and checkpoint.class_order:
        order = checkpoint.class_order(labels)
    lacking = [CLASSES_HELP] if labels and not order else []
    preprocessing = None
    if any(file.holds_images for file in files.values()):
        preprocessing = _image_preprocessing(images, model, checkpoint, lacking)
    elif images != ImageOptions():
        raise InputError(
            "--resize, --crop, --mean and --std apply to image folders and 8-bit images in an .npz, and this "
            "data is neither: leave them out, and prepare the inputs yourself."
        )
    if lacking:
        raise InputError(f"Nothing says which output of the model each class is: give {CLASSES_HELP}.")
    if labels and order:
        check_classes(order, labels, model)
    found |= {name: file.data_set(model, order, preprocessing) for name, file in files.items()}
    return LoadedProbes(found.get(None, found), order, preprocessing.settings if preprocessing else {})


def _gather(data: Any, checkpoint: Checkpoint) -> ByProbe:
    sources = data.values() if isinstance(data, Mapping) else data if isinstance(data, list | tuple) else [data]
    if not sources or not all(isinstance(source, str | os.PathLike) for source in sources):
        return _open(data, checkpoint)
    found: ByProbe = {}
    for given, source in data.items() if isinstance(data, Mapping) else map(_named, sources):
        probes = _open(source, checkpoint)
        if given and len(probes) > 1:
            raise InputError(f"The data for {given!r} holds several probes ({', '.join(map(str, probes))}): name none.")
        for own, probe in probes.items():
            if (given or own) in found:
                raise InputError(_UNNAMED)
            found[given or own] = probe
    if None in found and len(found) > 1:
        raise InputError(_UNNAMED)
    return found


def _named(source: Any) -> tuple[str | None, Any]:
    """Splits `val=PATH`, unless that is itself a path."""
    name, separator, rest = str(source).partition("=")
    is_named = separator and name.replace("-", "_").isidentifier() and not os.path.exists(source)
    return (name, rest) if is_named else (None, source)


def _open(source: Any, checkpoint: Checkpoint) -> ByProbe:
    if isinstance(source, str) and is_reference(source) and not os.path.exists(source):
        source = resolve(source, "--data")
    if callable(source) and (isinstance(source, type) or not hasattr(source, "__getitem__")):
        source = call_with_folder(source, checkpoint.folder, "The --data function")
        if source is None:
            raise InputError("The --data function returned nothing: return a data set, a loader or a dict of them.")
    if not isinstance(source, str | os.PathLike):
        return {None: source}
    path = Path(os.path.expanduser(source))
    name = path.resolve().name.removesuffix(".npz")
    own_name = name if role_from_name(name) else None
    if path.is_dir():
        splits: dict[Any, Path] = split_folders(path, is_split=bool(own_name)) or {own_name: path}
        return {name: ImageFolder(root) for name, root in splits.items()}
    if not path.exists():
        raise InputError(f"{path} does not exist: {_SOURCES}.")
    if path.suffix.lower() != ".npz":
        raise InputError(f"{_SOURCES}, not {path}.")
    return {name or own_name: file for name, file in read_array_file(path).items()}


def _image_preprocessing(
    options: ImageOptions, model: nn.Module, checkpoint: Checkpoint, lacking: list[str]
) -> Preprocessing:
    """`lacking` is what else the user must say, so that one error asks for everything."""
    if options == ImageOptions() and checkpoint.preprocessing:
        with reading(checkpoint.path):
            if own := checkpoint.preprocessing(model):
                _notes.info("Images are prepared as the checkpoint's own %s settings say.", own.settings["from"])
                return own
    resize, crop, mean, std, interpolation = options
    if resize is None or mean is None or std is None:
        needed = ["--resize (a size, or none)"] if resize is None else []
        needed += ["--mean and --std (0 and 1 for none)"] if mean is None or std is None else []
        raise InputError(
            f"Penult does not guess how images were prepared in training: give {'; '.join(needed + lacking)}."
        )
    return stated_preprocessing(model, resize, crop, mean, std, interpolation or "bilinear")
