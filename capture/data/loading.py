"""Turns what `--data` names into probes: the user's function, an `.npz` file or a folder of images."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import Dataset, TensorDataset

from ...common.errors import InputError
from ...store.series import role_from_name
from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.errors import reading
from ..replaying.user_code import call_with_folder, is_reference, resolve
from .array_files import read_array_file
from .class_order import Classes, check_classes, stated_classes
from .image_files import Images, image_folder, images_by_class, split_folders
from .preprocessing import Preprocessing, Size, stated_preprocessing

_notes = logging.getLogger("penult")
_TOKEN_ARRAYS = ("input_ids", "attention_mask", "token_type_ids")


@dataclass(frozen=True)
class ImageOptions:
    resize: Size | None = None
    crop: Size | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    interpolation: str | None = None

    @property
    def any_given(self) -> bool:
        return self != ImageOptions()


@dataclass(frozen=True)
class _Folder:
    root: Path
    images: dict[str | None, list[str]]


@dataclass(frozen=True)
class _Arrays:
    path: Path
    arrays: dict[str, np.ndarray]
    class_names: list[str] | None

    @property
    def text_labels(self) -> list[str] | None:
        labels = self.arrays.get("labels")
        return labels.astype(str).ravel().tolist() if labels is not None and labels.dtype.kind in "SU" else None

    @property
    def holds_pixels(self) -> bool:
        inputs = self.arrays.get("inputs")
        return inputs is not None and inputs.dtype == np.uint8 and inputs.ndim in (3, 4)


class ProbeSource:
    """`probes` is what the engine takes, and `settings` says how images were prepared."""

    def __init__(
        self, data: Any, model: nn.Module, checkpoint: Checkpoint, images: ImageOptions, classes: Classes | None
    ) -> None:
        self._model, self._checkpoint = model, checkpoint
        found = self._gather(data)
        folders = [source for source in found.values() if isinstance(source, _Folder)]
        files = [source for source in found.values() if isinstance(source, _Arrays)]
        names = {name for folder in folders for name in folder.images if name is not None}
        names.update(name for file in files for name in file.text_labels or ())
        has_images = bool(folders) or any(file.holds_pixels for file in files)
        if images.any_given and not has_images:
            raise InputError(
                "--resize, --crop, --mean and --std apply to image folders and 8-bit images in an .npz, and this "
                "data is neither: leave them out, and prepare the inputs yourself."
            )
        self._classes = self._class_order(classes, sorted(names), files)
        self._preprocessing = (
            self._image_preprocessing(images, bool(names) and not self._classes) if has_images else None
        )
        if names and not self._classes:
            raise InputError(f"Nothing says which output of the model each class is: give {_CLASSES_HELP}.")
        if names and self._classes:
            check_classes(self._classes, sorted(names), model)
        self.class_names = self._classes
        self.settings = dict(self._preprocessing.settings) if self._preprocessing else {}
        probes = {name: self._data_set(source) for name, source in found.items()}
        self.probes = probes.get(None, probes)

    def _gather(self, data: Any) -> dict[str | None, Any]:
        """By probe. The name None leaves the naming to the engine."""
        parts: list[tuple[str | None, dict[str | None, Any]]]
        if isinstance(data, Mapping) and all(isinstance(source, str | os.PathLike) for source in data.values()):
            parts = [(str(name), self._open(source)) for name, source in data.items()]
        elif isinstance(data, list | tuple) and data and all(isinstance(item, str | os.PathLike) for item in data):
            parts = [(name, self._open(source)) for name, source in map(_named, data)]
        else:
            name, source = _named(data) if isinstance(data, str) else (None, data)
            parts = [(name, self._open(source))]
        found: dict[str | None, Any] = {}
        for given, probes in parts:
            if given and len(probes) > 1:
                raise InputError(
                    f"The data for {given!r} holds several probes ({', '.join(map(str, probes))}): name none."
                )
            for own, source in probes.items():
                name = given or own
                if name in found or (len(parts) > 1 and name is None):
                    raise InputError("Each --data needs a name of its own, as in --data train=A --data val=B.")
                found[name] = source
        return found

    def _open(self, source: Any) -> dict[str | None, Any]:
        if isinstance(source, str) and is_reference(source) and not os.path.exists(source):
            source = resolve(source, "--data")
        if _makes_data(source):
            source = call_with_folder(source, self._checkpoint.folder, "The --data function")
            if source is None:
                raise InputError("The --data function returned nothing: return a data set, a loader or a dict of them.")
        if not isinstance(source, str | os.PathLike):
            return {None: source}
        path = Path(source).expanduser()
        name = path.resolve().name.removesuffix(".npz")
        own_name = name if role_from_name(name) else None
        if path.is_dir():
            splits: dict[Any, Path] = split_folders(path, is_split=bool(own_name)) or {own_name: path}
            return {name: _Folder(root, images_by_class(root)) for name, root in splits.items()}
        if not path.exists():
            raise InputError(f"{path} does not exist: --data takes file.py:name, module:name, an .npz or a folder.")
        if path.suffix.lower() != ".npz":
            raise InputError(f"--data takes file.py:name, module:name, an .npz or a folder of images, not {path}.")
        file = read_array_file(path)
        if None in file.probes and len(file.probes) > 1:
            raise InputError(f"{path} names some arrays by probe and some not: name all, as in x_train and x_val.")
        return {name or own_name: _Arrays(path, arrays, file.class_names) for name, arrays in file.probes.items()}

    def _class_order(self, classes: Classes | None, found: list[str], files: list[_Arrays]) -> list[str] | None:
        if classes is not None:
            return stated_classes(classes, found) or None
        if in_file := next((file.class_names for file in files if file.class_names), None):
            return in_file
        return (found and self._checkpoint.class_order and self._checkpoint.class_order(found)) or None

    def _image_preprocessing(self, options: ImageOptions, lacks_classes: bool) -> Preprocessing:
        if not options.any_given and self._checkpoint.preprocessing:
            with reading(self._checkpoint.path):
                if own := self._checkpoint.preprocessing(self._model):
                    _notes.info("Images are prepared as the checkpoint's own %s settings say.", own.settings["from"])
                    return own
        if options.resize is None or options.mean is None or options.std is None:
            needed = ["--resize (a size, or none)"] if options.resize is None else []
            needed += ["--mean and --std (0 and 1 for none)"] if None in (options.mean, options.std) else []
            needed += [_CLASSES_HELP] if lacks_classes else []
            raise InputError(f"Penult does not guess how images were prepared in training: give {'; '.join(needed)}.")
        interpolation = options.interpolation or "bilinear"
        return stated_preprocessing(self._model, options.resize, options.crop, options.mean, options.std, interpolation)

    def _data_set(self, source: Any) -> Any:
        if isinstance(source, _Folder):
            assert self._preprocessing
            return image_folder(source.root, source.images, self._classes, self._preprocessing)
        if not isinstance(source, _Arrays):
            return source
        arrays, labels = source.arrays, source.arrays.get("labels")
        if source.text_labels and self._classes:
            numbers = {name: number for number, name in enumerate(self._classes)}
            labels = np.array([numbers[name] for name in source.text_labels])
        if source.holds_pixels and self._preprocessing:
            pixels = _channels_last(arrays["inputs"], source.path)
            ids = arrays.get("sample_ids", np.arange(len(pixels)))
            return Images(lambda row: Image.fromarray(pixels[row]), ids, labels, None, self._preprocessing, source.path)
        if "input_ids" in arrays:
            columns = {name: arrays[name] for name in _TOKEN_ARRAYS if name in arrays}
            data_set: Any = _Columns(columns | ({} if labels is None else {"labels": labels}))
        else:
            inputs = _tensor(arrays["inputs"])
            # Whole numbers are token numbers to a model that embeds them, and measurements to any other.
            if inputs.is_floating_point() or not any(isinstance(m, nn.Embedding) for m in self._model.modules()):
                floats = (parameter.dtype for parameter in self._model.parameters() if parameter.is_floating_point())
                inputs = inputs.to(next(floats, torch.float32))
            data_set = TensorDataset(inputs, *([] if labels is None else [_tensor(labels)]))
        if "sample_ids" in arrays:
            data_set.sample_ids = arrays["sample_ids"]
        return data_set


_CLASSES_HELP = "--classes (`sorted` as in torchvision's ImageFolder, names in order, or a file of them)"


def _makes_data(value: Any) -> bool:
    return callable(value) and (isinstance(value, type) or not hasattr(value, "__getitem__"))


def _named(source: Any) -> tuple[str | None, Any]:
    """Splits `val=PATH`, unless that is itself a path."""
    name, separator, rest = str(source).partition("=")
    is_named = separator and name.replace("-", "_").isidentifier() and not os.path.exists(source)
    return (name, rest) if is_named else (None, source)


def _tensor(array: np.ndarray) -> torch.Tensor:
    wide = np.int64 if array.dtype.kind in "iu" else array.dtype.newbyteorder("=")
    return torch.from_numpy(np.ascontiguousarray(array, wide))


def _channels_last(pixels: np.ndarray, path: Path) -> np.ndarray:
    if pixels.ndim == 3:
        return pixels
    first, last = pixels.shape[1] in (1, 3, 4), pixels.shape[3] in (1, 3, 4)
    if first == last:
        raise InputError(
            f"The channels of the images in {path} {pixels.shape} are unclear: save floats, as in training."
        )
    pixels = pixels.transpose(0, 2, 3, 1) if first else pixels
    return pixels[..., 0] if pixels.shape[3] == 1 else pixels


class _Columns(Dataset):
    def __init__(self, columns: Mapping[str, np.ndarray]) -> None:
        self._columns = {name: _tensor(values) for name, values in columns.items()}

    def __len__(self) -> int:
        return len(self._columns["input_ids"])

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return {name: values[index] for name, values in self._columns.items()}
