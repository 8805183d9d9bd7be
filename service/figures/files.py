"""Writes an embedding, a trajectory or a class-pair grid to a file of the kind that its name asks for."""

import io
import json
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ...analyze.embedding import Result, Trajectory
from ...common.errors import InputError
from ...common.text import to_csv
from ...store import LocalFiles

FORMATS = ("npz", "csv", "png", "svg", "pdf", "gif")


def output_format(path: Path, is_trajectory: bool) -> str:
    """The format that `path` asks for. Call it before the work, to fail early."""
    format = path.suffix.lower().removeprefix(".")
    if format not in FORMATS:
        raise InputError(f"Cannot tell what to write to {path}: end its name in .{', .'.join(FORMATS)}.")
    if format == "gif" and not is_trajectory:
        raise InputError("A .gif shows a trajectory: add --all-steps, or write a .png.")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: name a file in a folder that exists.")
    return format


def encode_embedding(result: Result, format: str, progress: Callable[[int, int], None] | None = None) -> bytes:
    """The contents of a file in one of `FORMATS`."""
    if format == "csv":
        return to_csv(result.table()).encode()
    file = io.BytesIO()
    if format == "npz":
        description = {"probe": result.probe, "layer": result.layer, **result.description()}
        samples = {name: getattr(result, name) for name in ("rows", "sample_ids", "positions", "labels", "class_names")}
        arrays = {**result.arrays(), **samples, "description": json.dumps(description)}
        np.savez(file, **{name: values for name, values in arrays.items() if values is not None})
    else:
        from .embeddings import write_animation, write_picture

        if format == "gif" and isinstance(result, Trajectory):
            write_animation(result, file, progress)
        else:
            write_picture(result, file, format)
    return file.getvalue()


def save_embedding(
    result: Result, path: str | os.PathLike[str], progress: Callable[[int, int], None] | None = None
) -> None:
    """Write `result` to `path`. An older file there is replaced only by a whole new one."""
    path = Path(path).expanduser().resolve()
    contents = encode_embedding(result, output_format(path, isinstance(result, Trajectory)), progress)
    LocalFiles(path.parent).write(path.name, contents, atomic=True)
