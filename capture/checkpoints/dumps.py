"""Activation dumps that were saved with `torch.save`, as arrays that are read when sliced."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...common.errors import InputError
from .errors import reading
from .pickles import MAX_DEPTH, fields, numpy_value
from .torch_files import FileTensor, read_torch_file

MAX_ENTRIES = 10**6

_NUMPY_FLOATS = (torch.float16, torch.float32, torch.float64)


class TensorArray:
    """A stored tensor with NumPy's `shape`, `dtype` and indexing. Floats that NumPy lacks become float32."""

    def __init__(self, tensor: FileTensor) -> None:
        self._tensor = tensor
        widen = tensor.dtype.is_floating_point and tensor.dtype not in _NUMPY_FLOATS
        self._read_as = torch.float32 if widen else tensor.dtype
        self.dtype = torch.empty(0, dtype=self._read_as, device="cpu").numpy().dtype
        self.shape, self.ndim = tensor.shape, len(tensor.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> np.ndarray:
        np.broadcast_to(False, self.shape)[key]  # a bad index is the caller's error, not damage to the file
        with reading(self._tensor.archive.path):
            return self._tensor.read_part(key).to(self._read_as).numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)


def load_tensors(path: str | os.PathLike[str]) -> dict[str, TensorArray | np.ndarray]:
    """Every array in a file of `torch.save`, by name. No code in the file runs, and no tensor is read yet.

    A bare tensor has the name "". Nested keys and list positions are joined by "/".
    Lists of numbers or of text, such as labels, count as arrays.

    Args:
        path: The file.

    Example:
        >>> torch.save({"hidden": torch.ones(100, 32), "labels": [0, 1] * 50}, "dump.pt")
        >>> {name: array.shape for name, array in load_tensors("dump.pt").items()}
        {'hidden': (100, 32), 'labels': (100,)}
    """
    arrays: dict[str, TensorArray | np.ndarray] = {}
    visited = 0

    def collect(value: Any, names: tuple[str, ...]) -> None:
        nonlocal visited
        visited += 1
        if len(names) > MAX_DEPTH or visited > MAX_ENTRIES:
            raise InputError(f"it nests over {MAX_DEPTH} deep or holds over {MAX_ENTRIES:,} entries: save tensors")
        if (array := _as_array(value)) is not None:
            arrays["/".join(names)] = array
        elif isinstance(value, list | tuple):
            for index, item in enumerate(value):
                collect(item, (*names, str(index)))
        elif isinstance(value, dict) or getattr(value, "entries", None):
            for key, item in fields(value).items():
                collect(item, (*names, str(key)))

    with reading(Path(path)):
        collect(read_torch_file(Path(path)), ())
        if not arrays:
            raise InputError("it holds no tensor outside objects of other classes: save a tensor or a dict of them")
    return arrays


def _as_array(value: Any) -> TensorArray | np.ndarray | None:
    if isinstance(value, FileTensor):
        return TensorArray(value)
    if isinstance(value, list | tuple) and value and (_all_are(value, int | float) or _all_are(value, str)):
        return np.array(value)
    return numpy_value(value)


def _all_are(values: Sequence[Any], kind: Any) -> bool:
    return all(isinstance(value, kind) for value in values)
