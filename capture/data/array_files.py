"""Finds the inputs and labels of each probe in an `.npz` file."""

import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import StackDataset, TensorDataset

from ...common.errors import InputError
from ...store.series import role_from_name
from .base import ProbeFile, class_numbers
from .image_files import Images
from .preprocessing import Preprocessing

_TOKEN_ARRAYS = ("input_ids", "attention_mask", "token_type_ids")  # a language model takes these by name
_MEANINGS = {
    "inputs": ("inputs", "input", "x", "images", "image", "data", "features", "pixel_values", "arr_0"),
    "labels": ("labels", "label", "y", "targets", "target", "arr_1"),
    "sample_ids": ("sample_ids", "ids"),
    "class_names": ("class_names", "classes", "target_names"),
    **{name: (name,) for name in _TOKEN_ARRAYS},
}
_MEANING_OF = {word: meaning for meaning, words in _MEANINGS.items() for word in words}


class Arrays(ProbeFile):
    """`arrays` are by meaning."""

    def __init__(self, path: Path, arrays: dict[str, np.ndarray], class_names: list[str] | None) -> None:
        self._path, self._arrays, self.class_names = path, arrays, class_names
        inputs = arrays.get("inputs", arrays.get("input_ids"))
        assert inputs is not None
        if inputs.dtype.kind not in "biuf" or not inputs.ndim or not inputs.size:
            raise InputError(f"The inputs in {path} must be numbers, a row for each sample, not {inputs.dtype}.")
        for meaning, array in arrays.items():
            if array.shape[:1] != inputs.shape[:1]:
                raise InputError(f"{path} has {len(inputs):,} inputs, but its {meaning} have shape {array.shape}.")
        self.holds_images = inputs.dtype == np.uint8 and inputs.ndim in (3, 4)
        if "labels" in arrays and arrays["labels"].dtype.kind in "SU":
            self.named_labels = arrays["labels"].astype(str).ravel().tolist()

    def data_set(self, model: nn.Module, classes: list[str] | None, images: Preprocessing | None) -> Any:
        arrays = self._arrays
        labels = (
            np.array(class_numbers(list(self.named_labels), classes)) if self.named_labels else arrays.get("labels")
        )
        if self.holds_images and images:
            pixels = _channels_last(arrays["inputs"], self._path)
            ids = arrays.get("sample_ids", np.arange(len(pixels)))
            return Images(lambda row: Image.fromarray(pixels[row]), ids, labels, images, self._path)
        labelled: dict[str, Any] = {} if labels is None else {"labels": _tensor(labels)}
        data_set: Any
        if "input_ids" in arrays:
            columns: dict[str, Any] = {name: _tensor(arrays[name]) for name in _TOKEN_ARRAYS if name in arrays}
            data_set = StackDataset(**columns, **labelled)
        else:
            inputs = _tensor(arrays["inputs"])
            # Whole numbers are token numbers to a model that embeds them, and measurements to any other.
            if inputs.is_floating_point() or not any(isinstance(part, nn.Embedding) for part in model.modules()):
                floats = (parameter.dtype for parameter in model.parameters() if parameter.is_floating_point())
                inputs = inputs.to(next(floats, torch.float32))
            data_set = TensorDataset(inputs, *labelled.values())
        data_set.sample_ids = arrays.get("sample_ids")
        return data_set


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


def _meaning(name: str) -> tuple[str | None, str | None]:
    """The probe and the meaning of a name such as `x_train`, `val_labels` or `y`."""
    if name.lower() in _MEANING_OF:
        return None, _MEANING_OF[name.lower()]
    first, last = re.fullmatch(r"([^_/-]+)[_/-](.+)", name), re.fullmatch(r"(.+)[_/-]([^_/-]+)", name)
    for probe, word in [first.group(1, 2), last.group(2, 1)] if first and last else []:
        if role_from_name(probe) and word.lower() in _MEANING_OF:
            return probe, _MEANING_OF[word.lower()]
    return None, None


def read_array_file(path: Path) -> dict[str | None, Arrays]:
    probes: dict[str | None, dict[str, np.ndarray]] = {}
    class_names = None
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            names = archive.files
            for name in names:
                probe, meaning = _meaning(name)
                if meaning == "class_names":
                    class_names = archive[name].astype(str).tolist()
                elif meaning in probes.get(probe, {}):
                    raise InputError(f"{path} has two arrays that could be the {meaning}, one being {name}: keep one.")
                elif meaning:
                    probes.setdefault(probe, {})[meaning] = archive[name]
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path} ({error}): save plain arrays of numbers or text with np.savez.") from None
    if not probes or any(not {"inputs", "input_ids"} & arrays.keys() for arrays in probes.values()):
        raise InputError(
            f"{path} holds {', '.join(names) or 'nothing'}: name its arrays `inputs` and `labels`, or "
            "`x_train`, `y_train`, `x_val` and so on."
        )
    if None in probes and len(probes) > 1:
        raise InputError(f"{path} names some arrays by probe and some not: name all, as in x_train and x_val.")
    return {probe: Arrays(path, arrays, class_names) for probe, arrays in probes.items()}
