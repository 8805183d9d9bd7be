"""Makes a batch of samples that come without a collate function, and pads their tokens."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from ...common.errors import InputError
from ...store import IGNORED_LABEL
from ..model.inputs import LABEL_KEYS

# Stands in `input_ids` for the model's padding token, which is not known while the samples are read.
UNFILLED = -1


def collate(samples: list[Any]) -> Any:
    try:
        # In older releases, `get_default_device` does not see a `with torch.device(...)`.
        with nullcontext() if torch.empty(0).is_cpu else torch.device("cpu"):
            samples = [_lists_as_tensors(sample) for sample in samples]
            if isinstance(samples[0], Mapping) and "input_ids" in samples[0]:
                return {key: _padded(key, [sample[key] for sample in samples]) for key in samples[0]}
            return default_collate(samples)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"its samples differ in shape, so give a DataLoader that pads them ({error})") from None
    except TypeError as error:
        raise InputError(f"its samples must be tensors, so give it a transform such as ToTensor ({error})") from None


def filler(key: str, token: int) -> int:
    """What pads this part of a batch."""
    return token if key == "input_ids" else IGNORED_LABEL if key in LABEL_KEYS else 0


def _padded(key: str, values: list[Any]) -> Any:
    if all(value is None for value in values):
        return None
    if isinstance(values[0], np.ndarray) and values[0].dtype.kind in "biuf":
        values = [torch.tensor(value) for value in values]
    if not torch.is_tensor(values[0]) or not values[0].ndim or len({len(value) for value in values}) == 1:
        return default_collate(values)
    values = values if values[0].is_floating_point() else [value.long() for value in values]
    return torch.nn.utils.rnn.pad_sequence(values, batch_first=True, padding_value=filler(key, UNFILLED))


def _lists_as_tensors(sample: Any) -> Any:
    """Hugging Face data sets hold lists of numbers, which `default_collate` would transpose."""
    if not isinstance(sample, Mapping):
        return sample
    return {key: torch.tensor(value) if _holds_numbers(value) else value for key, value in sample.items()}


def _holds_numbers(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and (type(value[0]) in (int, float) or _holds_numbers(value[0]))
