"""Writes an embedding, a trajectory or a class-pair grid to a file of the kind that its name asks for."""

import io
import json
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ...analyze.embedding import Result, Trajectory
from ...common.errors import InputError
from ...common.outputs import check_output, write_output
from ...common.text import to_csv

FORMATS = ("npz", "csv", "png", "svg", "pdf", "gif")


def output_format(path: Path, is_trajectory: bool, overwrite: bool = False) -> str:
    """The format that `path` asks for, if it may be written. Call it before the work, to fail early."""
    format = path.suffix.lower().removeprefix(".")
    if format not in FORMATS:
        raise InputError(f"Cannot tell what to write to {path}: end its name in .{', .'.join(FORMATS)}.")
    if format == "gif" and not is_trajectory:
        raise InputError("A .gif shows a trajectory: add --all-steps, or write a .png.")
    if not check_output(path, overwrite).parent.is_dir():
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
    result: Result,
    path: str | os.PathLike[str],
    progress: Callable[[int, int], None] | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Write an embedding, a trajectory or a class-pair grid to a file.

    Args:
        result: What `embed`, `trajectory` or `class_pairs` returned.
        path: Its suffix chooses the format: .npz, .csv, .png, .svg, .pdf or, for a trajectory, .gif.
        progress: Called with the pictures done and their total, while a .gif is drawn.
        overwrite: Replace a file that Penult did not write.

    Example:
        >>> save_embedding(embed("run.zarr", "pca"), "pca.csv")
    """
    format = output_format(Path(path), isinstance(result, Trajectory), overwrite)
    write_output(path, encode_embedding(result, format, progress), overwrite)
