"""Turns what `--data` names into probes: the user's function, a table of texts, an `.npz` file or images."""

import logging
import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from ...common.errors import InputError
from ...common.tables import is_table, saved_splits
from ...store.series import role_from_name
from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.errors import reading
from ..checkpoints.layouts.hugging_face import load_tokenizer
from ..data.array_files import read_array_file
from ..data.base import ProbeFile
from ..data.class_order import CLASSES_HELP, Classes, check_classes, stated_classes
from ..data.image_files import ImageFolder, split_folders
from ..data.preprocessing import ImageOptions, Preprocessing, stated_preprocessing
from ..data.text_files import TextFile, TextOptions
from ..data.text_models import TextModel
from ..lightning_modules import overrides, transfer_hook, validation_loss, validation_probes
from ..model.declared import transformers_part
from ..options import CaptureOptions
from ..probes.datasets import named_probes
from .models import instance_of
from .user_code import call_with_folder, is_reference, resolve, running

_notes = logging.getLogger("penult")
_SOURCES = (
    "--data takes file.py:name, module:name, a folder of images, an .npz, a saved data set, or a .csv, .tsv, .jsonl, "
    ".parquet or .txt file"
)
_UNNAMED = "Each --data needs a name of its own, as in --data train=A --data val=B."
_UNPREPARED = (
    "The training changes its batches in {}, which a replay does not run: --data must be a function whose samples are "
    "what the model gets in validation."
)

ByProbe = dict[str | None, Any]  # the name None leaves the naming to the engine


class DataOptions(NamedTuple):
    images: ImageOptions
    texts: TextOptions
    classes: Classes | None
    tokenizer: Any  # one of Transformers, or its name or folder


class LoadedProbes(NamedTuple):
    probes: Any  # as the engine takes them
    options: CaptureOptions  # with what the checkpoint and the data add to them
    preprocessing: Mapping[str, Any]  # recorded in the run


def load_probes(
    data: Any, model: nn.Module, checkpoint: Checkpoint, given: DataOptions, options: CaptureOptions, finds_loss: bool
) -> LoadedProbes:
    """`finds_loss` is false where the framework's own loss is not wanted."""
    own = {name: value for name, value in checkpoint.options.items() if finds_loss or name != "loss_fn"}
    added: Any = own | {name: value for name, value in options.items() if value is not None}
    find_tokenizer = partial(_tokenizer, given.tokenizer, model, checkpoint)
    texts = TextModel(model, find_tokenizer, given.texts.max_length or checkpoint.max_length)
    named = stated_classes(given.classes, []) if given.classes else checkpoint.class_order([])
    found = _gather(data, checkpoint, partial(TextFile, model=texts, options=given.texts, classes=named))
    files = {name: source for name, source in found.items() if isinstance(source, ProbeFile)}
    tables = {name: file for name, file in files.items() if isinstance(file, TextFile)}
    if not tables and given.texts != TextOptions():
        raise InputError("The columns, --max-length and --block-size apply to a table of texts: leave them out.")

    labels = sorted({label for file in files.values() for label in file.named_labels})
    classifier = None if added.get("task") == "none" or texts.kind == "encoder" else model
    order = next((file.class_names for file in files.values() if file.class_names), None)
    if given.classes is not None:
        order = stated_classes(given.classes, labels)
    elif labels and not order:
        order = labels if classifier is None else checkpoint.class_order(labels)
    lacking = [CLASSES_HELP] if labels and not order else []
    has_images = any(file.holds_images for file in files.values())
    images = _image_preprocessing(given.images, has_images, model, checkpoint, lacking)
    if lacking:
        raise InputError(f"Nothing says which output of the model each class is: give {CLASSES_HELP}.")
    if order:
        added.setdefault("class_names", order)
    if order and labels:
        check_classes(order, labels, classifier)
    found |= {name: file.data_set(model, order, images) for name, file in files.items()}

    columns = added.get("metadata")
    if columns is True or isinstance(columns, str | list | tuple):
        _add_metadata({name: found[name] for name in tables}, tables, columns)
        added["metadata"] = True
    if given.tokenizer or texts.reads_tokens:
        with nullcontext() if given.tokenizer else suppress(InputError):  # tokens are then shown by number
            added["tokenizer"] = texts.tokenizer
    settings = {name: value for name, value in given.texts._asdict().items() if value}
    probes, options = found.get(None, found), options | added
    if _is_data_module(probes):
        probes = _loaders_of(probes, model)
    elif hook := transfer_hook(model):
        _notes.warning(_UNPREPARED.format(hook))
    if finds_loss and checkpoint.framework == "lightning" and hasattr(model, "validation_step"):
        options = _with_validation_loss(model, probes, options)
    return LoadedProbes(probes, options, {**(images.settings if images else {}), **settings})


def _add_metadata(data_sets: ByProbe, tables: Mapping[str | None, TextFile], columns: Any) -> None:
    """`columns` are names, or True for all that are not otherwise used."""
    names = None if columns is True else [columns] if isinstance(columns, str) else columns
    for probe, table in tables.items():
        data_sets[probe].metadata = table.metadata(names)
    if absent := set(names or ()).difference(*(each.metadata for each in data_sets.values())):
        raise InputError(f"--metadata names the column {min(absent)!r}, which no table of texts among the data has.")


def _tokenizer(given: Any, model: nn.Module, checkpoint: Checkpoint) -> Any:
    if callable(given):
        return given
    source = getattr(transformers_part(model), "name_or_path", None)  # of a model that the user's function loaded
    if found := load_tokenizer([str(given)] if given else filter(None, [*checkpoint.tokenizers, source])):
        return found
    raise InputError(
        f"{given or checkpoint.path} holds no tokenizer: give --tokenizer, the name or folder of the one that the "
        "training used. For a model that reads no text, give its inputs as an .npz or from a function."
    )


def _gather(data: Any, checkpoint: Checkpoint, read_texts: Callable[[Path], TextFile]) -> ByProbe:
    sources = data.values() if isinstance(data, Mapping) else data if isinstance(data, list | tuple) else [data]
    if not sources or not all(isinstance(source, str | os.PathLike) for source in sources):
        return _open(data, checkpoint, read_texts)
    found: ByProbe = {}
    for given, source in data.items() if isinstance(data, Mapping) else map(_named, sources):
        probes = _open(source, checkpoint, read_texts)
        if given and len(probes) > 1:
            raise InputError(f"The data for {given!r} holds several probes ({', '.join(map(str, probes))}): name none.")
        for own, probe in probes.items():
            if (given or own) in found:
                raise InputError(_UNNAMED)
            found[given or own] = probe
    if None in found and len(found) > 1:
        if not isinstance(found[None], ProbeFile) or "train" in map(role_from_name, filter(None, found)):
            raise InputError(_UNNAMED)
        _notes.info("The data without a name is taken to be training data: if it is not, name it, as in test=PATH.")
        found = {name or "train": probe for name, probe in found.items()}
    return found


def _named(source: Any) -> tuple[str | None, Any]:
    """Splits `val=PATH`, unless that is itself a path."""
    name, separator, rest = str(source).partition("=")
    is_named = separator and name.replace("-", "_").isidentifier() and not os.path.exists(source)
    return (name, rest) if is_named else (None, source)


def _open(source: Any, checkpoint: Checkpoint, read_texts: Callable[[Path], TextFile]) -> ByProbe:
    if isinstance(source, str) and is_reference(source) and not os.path.exists(source):
        source = resolve(source, "--data")
    if _is_data_module(source):
        if isinstance(source, type):  # a LightningModule may hold its own loaders
            saved = checkpoint.arguments if issubclass(source, nn.Module) else checkpoint.data_arguments
            source = instance_of(source, saved, "--data")
    elif callable(source) and (isinstance(source, type) or not hasattr(source, "__getitem__")):
        source = call_with_folder(source, checkpoint.folder, "The --data function")
        if source is None:
            raise InputError("The --data function returned nothing: return a data set, a loader or a dict of them.")
    if not isinstance(source, str | os.PathLike):
        return {None: source}
    path = Path(os.path.expanduser(source))
    if not path.exists():
        raise InputError(f"{path} does not exist: {_SOURCES}.")
    name = Path(os.path.abspath(path)).name if path.is_dir() else path.stem
    own_name = name if role_from_name(name) else None
    if is_table(path):
        return {own_name: read_texts(path)}
    if tables := saved_splits(path):
        return {name: read_texts(folder) for name, folder in tables.items()}
    if path.is_dir():
        splits: dict[Any, Path] = split_folders(path, is_split=bool(own_name)) or {own_name: path}
        return {name: ImageFolder(root) for name, root in splits.items()}
    if path.suffix.lower() != ".npz":
        raise InputError(f"{_SOURCES}, not {path}.")
    return {name or own_name: file for name, file in read_array_file(path).items()}


def _is_data_module(source: Any) -> bool:
    return all(hasattr(source, hook) for hook in ("prepare_data", "setup", "train_dataloader", "val_dataloader"))


def _loaders_of(module: Any, model: nn.Module) -> dict[str, Any]:
    """A Lightning data module's data for training and validation."""
    if hook := transfer_hook(module, model):
        raise InputError(_UNPREPARED.format(hook))
    with running(f"Setting up {type(module).__name__}"):
        module.prepare_data()
        module.setup("fit")
        held_out = validation_probes(module.val_dataloader()) if overrides(module, "val_dataloader") else {}
        return {"train": module.train_dataloader(), **held_out}


def _with_validation_loss(model: nn.Module, probes: Any, options: Any) -> Any:
    """A LightningModule's own code says which loss its log holds."""
    data = named_probes(probes)[0]
    name = min(data, key=lambda name: role_from_name(name) != "validation")
    with running("Reading the data"):
        loss_fn = validation_loss(model, data[name], options)
    return options | {"loss_fn": loss_fn} if loss_fn else options


def _image_preprocessing(
    options: ImageOptions, has_images: bool, model: nn.Module, checkpoint: Checkpoint, lacking: list[str]
) -> Preprocessing | None:
    """`lacking` is what else the user must say, so that one error asks for everything."""
    if not has_images:
        if options != ImageOptions():
            raise InputError(
                "--resize, --crop, --mean and --std apply to image folders and 8-bit images in an .npz, and this "
                "data is neither: leave them out, and prepare the inputs yourself."
            )
        return None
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
