"""Tensors whose shapes are known and whose values are still on disk."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load

from .remote.mirror import Extent, MirroredPath

_MAX_HEADER_BYTES = 10**8  # safetensors' own limit


class StoredTensor:
    shape: tuple[int, ...]

    def read(self) -> torch.Tensor:
        raise NotImplementedError

    def extents(self) -> Iterable[Extent]:
        """The parts of files that `read` reads."""
        raise NotImplementedError


@dataclass(frozen=True)
class DeferredTensor(StoredTensor):
    shape: tuple[int, ...]
    reader: Callable[[], torch.Tensor]
    places: tuple[Extent, ...]

    def read(self) -> torch.Tensor:
        return self.reader()

    def extents(self) -> Iterable[Extent]:
        return self.places


# A state dict. Its values are stored tensors, apart from the `_extra_state` that a module may keep.
Weights = Mapping[str, Any]


def read_safetensors(path: Path) -> tuple[dict[str, StoredTensor], dict[str, str]]:
    """A file's tensors and its metadata. Opening it checks that it has its full length."""
    if isinstance(path, MirroredPath):
        return _read_remote_safetensors(path)
    file, whole = safe_open(path, "pt"), (Extent(path, 0, path.stat().st_size),)
    tensors: dict[str, StoredTensor] = {
        name: DeferredTensor(tuple(file.get_slice(name).get_shape()), partial(file.get_tensor, name), whole)
        for name in file.offset_keys()
    }
    return tensors, file.metadata() or {}


def _read_remote_safetensors(path: Path) -> tuple[dict[str, StoredTensor], dict[str, str]]:
    """The library reads only whole files, so it is asked no more than what each type is."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length if length <= _MAX_HEADER_BYTES else 0))
        data_bytes = file.seek(0, 2) - 8 - length
    metadata = header.pop("__metadata__", None) or {}
    if max((entry["data_offsets"][1] for entry in header.values()), default=0) != data_bytes:
        raise ValueError("it does not have its full length")

    def read(entry: dict[str, Any], place: Extent) -> torch.Tensor:
        empty = json.dumps({"": {"dtype": entry["dtype"], "shape": [0], "data_offsets": [0, 0]}}).encode()
        data = torch.empty(place.end - place.start, dtype=torch.uint8, device="cpu")
        with path.open("rb") as file:
            file.seek(place.start)
            file.readinto(data.numpy().data)
        return data.view(load(len(empty).to_bytes(8, "little") + empty)[""].dtype).view(entry["shape"])

    places = {name: Extent(path, *(8 + length + n for n in entry["data_offsets"])) for name, entry in header.items()}
    return {
        name: DeferredTensor(tuple(header[name]["shape"]), partial(read, header[name], place), (place,))
        for name, place in sorted(places.items(), key=lambda item: item[1])
    }, metadata


def extents_of(values: Iterable[Any]) -> list[Extent]:
    return [part for value in values if isinstance(value, StoredTensor) for part in value.extents()]


def read_values(weights: Weights) -> dict[str, Any]:
    return {name: value.read() if isinstance(value, StoredTensor) else value for name, value in weights.items()}


def same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Unlike `torch.equal`, true of two copies of a diverged tensor."""
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    return torch.equal(*(tensor.contiguous().view(-1).view(torch.uint8) for tensor in (first, second)))
