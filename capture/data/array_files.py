"""Finds the inputs and labels of each probe in an `.npz` file."""

import re
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ...common.errors import InputError
from ...store.series import role_from_name

_MEANINGS = {
    "inputs": ("inputs", "input", "x", "images", "image", "data", "features", "pixel_values", "arr_0"),
    "labels": ("labels", "label", "y", "targets", "target", "arr_1"),
    "sample_ids": ("sample_ids", "ids"),
    "class_names": ("class_names", "classes", "target_names"),
    # A language model takes these by name.
    "input_ids": ("input_ids",),
    "attention_mask": ("attention_mask",),
    "token_type_ids": ("token_type_ids",),
}
_MEANING_OF = {word: meaning for meaning, words in _MEANINGS.items() for word in words}


@dataclass
class ArrayFile:
    probes: dict[str | None, dict[str, np.ndarray]] = field(default_factory=dict)  # arrays by meaning
    class_names: list[str] | None = None


def _meaning(name: str) -> tuple[str | None, str | None]:
    """The probe and the meaning of a name such as `x_train`, `val_labels` or `y`."""
    if name.lower() in _MEANING_OF:
        return None, _MEANING_OF[name.lower()]
    first, last = re.fullmatch(r"([^_/-]+)[_/-](.+)", name), re.fullmatch(r"(.+)[_/-]([^_/-]+)", name)
    for probe, word in [first.group(1, 2), last.group(2, 1)] if first and last else []:
        if role_from_name(probe) and word.lower() in _MEANING_OF:
            return probe, _MEANING_OF[word.lower()]
    return None, None


def read_array_file(path: Path) -> ArrayFile:
    found = ArrayFile()
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            names = archive.files
            for name in names:
                probe, meaning = _meaning(name)
                if meaning == "class_names":
                    found.class_names = archive[name].astype(str).tolist()
                elif meaning in found.probes.get(probe, {}):
                    raise InputError(f"{path} has two arrays that could be the {meaning}, one being {name}: keep one.")
                elif meaning:
                    found.probes.setdefault(probe, {})[meaning] = archive[name]
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path} ({error}): save plain arrays of numbers or text with np.savez.") from None
    for arrays in found.probes.values() or [{}]:
        inputs = arrays.get("inputs", arrays.get("input_ids"))
        if inputs is None:
            raise InputError(
                f"{path} holds {', '.join(names) or 'nothing'}: name its arrays `inputs` and `labels`, or "
                "`x_train`, `y_train`, `x_val` and so on."
            )
        if inputs.dtype.kind not in "biuf" or not inputs.ndim or not inputs.size:
            raise InputError(f"The inputs in {path} must be numbers, a row for each sample, not {inputs.dtype}.")
        for meaning, array in arrays.items():
            if array.shape[:1] != inputs.shape[:1]:
                raise InputError(f"{path} has {len(inputs):,} inputs, but its {meaning} have shape {array.shape}.")
    return found
