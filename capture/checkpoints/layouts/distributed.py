"""Reads a `torch.distributed.checkpoint` folder. PyTorch's own reader would unpickle its index, and so run it."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ....common.errors import InputError
from ..checkpoint import RAW, Checkpoint
from ..pickles import InertUnpickler, fields
from ..remote.mirror import Extent
from ..tensors import DeferredTensor, StoredTensor
from ..torch_files import read_torch_file
from ..wrappers import COUNT_KEYS
from . import hugging_face, lightning
from .base import CheckpointFiles, CheckpointLayout
from .plain import unwrapped


def _read(files: CheckpointFiles) -> Checkpoint:
    if ".metadata" not in files.names:  # Accelerate keeps the model's shards in a folder of their own
        weights = unwrapped(files.path, _state_dict(files.path / "pytorch_model_fsdp_0")).weights
        return hugging_face.model_folder(files, weights[RAW])
    contents = _state_dict(files.path)
    if "meta.pt" in files.names:  # Lightning keeps everything but the tensors there
        contents = dict(fields(read_torch_file(files.path / "meta.pt"))) | contents
    files.contents = contents
    return lightning.read(files) or unwrapped(files.path, contents)


def _state_dict(folder: Path) -> dict[str, Any]:
    """The saved state dict, nested as it was. Of what is not a tensor, only the epoch and step are kept."""
    with (folder / ".metadata").open("rb") as file:
        index = fields(InertUnpickler(file).load())
    pieces: dict[str, dict[tuple[int, ...], Extent]] = {}
    lengths: dict[Path, int] = {}
    for key, where in index["storage_data"].items():
        key, where = fields(key), fields(where)
        if where.get("transform_descriptors"):
            raise InputError(
                "it is a compressed distributed checkpoint: convert it with "
                "`python -m torch.distributed.checkpoint.format_utils dcp_to_torch`"
            )
        path = folder / Path(where["relative_path"]).name
        place = Extent(path, where["offset"], where["offset"] + where["length"])
        lengths[path] = max(lengths.get(path, 0), place.end)
        pieces.setdefault(key["fqn"], {})[_size(key.get("offset"))] = place
    for path, length in lengths.items():
        if not path.is_file() or _length(path) < length:
            raise ValueError(f"{path.name} is missing or cut short")

    contents: dict[str, Any] = {}
    for name, entry in index["state_dict_metadata"].items():
        *parents, last = map(str, fields(index.get("planner_data")).get(name, (name,)))
        level = contents
        for parent in parents:
            level = level.setdefault(parent, {})
        if "size" in fields(entry):
            shape = _size(fields(entry)["size"])
            level[last] = DeferredTensor(shape, partial(_assemble, shape, pieces[name]), (*pieces[name].values(),))
        elif last in COUNT_KEYS and len(parents) < 2:
            level[last] = _read_piece(*pieces[name][()])
    return contents


def _size(value: Any) -> tuple[int, ...]:
    return () if value is None else tuple(value.arguments[0])


def _length(path: Path) -> int:
    with path.open("rb") as file:
        return file.seek(0, 2)


def _read_piece(path: Path, start: int, end: int) -> Any:
    with path.open("rb") as file:
        file.seek(start)
        piece = read_torch_file(path, file.read(end - start))
    return piece.read() if isinstance(piece, StoredTensor) else piece


def _assemble(shape: tuple[int, ...], pieces: dict[tuple[int, ...], Extent]) -> torch.Tensor:
    whole, filled = None, 0
    for corner, place in pieces.items():
        piece = _read_piece(*place)
        whole = piece.new_empty(shape) if whole is None else whole
        whole[tuple(slice(start, start + size) for start, size in zip(corner, piece.shape, strict=True))] = piece
        filled += piece.numel()
    if whole is None or filled != math.prod(shape):
        raise ValueError("its shards do not cover a tensor")
    return whole


LAYOUT = CheckpointLayout(_read, folders_with=(".metadata", "pytorch_model_fsdp_0"))
