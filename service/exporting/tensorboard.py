"""A TensorBoard log folder: every curve as scalars, and one step's samples for the Projector."""

import io
import math
import os
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from ...common.errors import InputError
from ...common.outputs import check_output, write_output
from ...common.thumbnails import open_thumbnail
from .tables import ExportRequest, SampleExport, export_curves, export_samples

_EVENTS, _CONFIG = "events.out.tfevents.0.penult", "projector_config.pbtxt"
_VECTORS, _METADATA, _SPRITE = "penult-vectors.tsv", "penult-metadata.tsv", "penult-sprite.png"
_PROJECTOR_ROWS = 10_000  # of each probe, by default
_SPRITE_PIXELS, _THUMBNAIL_PIXELS = 8_192, 48  # the first is the Projector's limit


def write_tensorboard(asked: ExportRequest, destination: str | None) -> str:
    if not destination or (folder := Path(os.path.expanduser(destination))).is_file():
        raise InputError("Name a folder for TensorBoard's files with -o.")
    for name in (_EVENTS, _CONFIG, _VECTORS, _METADATA, _SPRITE):
        check_output(folder / name, asked.overwrite)
    files = {_EVENTS: _events(asked)}
    if asked.probes:
        files |= _projector(asked, export_samples(replace(asked, max_rows=asked.max_rows or _PROJECTOR_ROWS)))
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_output(folder / name, content, asked.overwrite)
    return str(folder)


def _events(asked: ExportRequest) -> bytes:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    file, now = io.BytesIO(), time.time()
    writer = RecordWriter(file)
    writer.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
    for step, values in pd.DataFrame(export_curves(asked)).sort_index().iterrows():
        event = Event(wall_time=now, step=step)
        for name, value in values.dropna().items():
            event.summary.value.add(tag=f"penult/{name}", simple_value=value)
        writer.write(event.SerializeToString())
    return file.getvalue()


def _projector(asked: ExportRequest, samples: SampleExport) -> dict[str, bytes]:
    from tensorboard.plugins.projector import ProjectorConfig

    np.savetxt(vectors := io.BytesIO(), samples.vectors, "%.7g", "\t")
    # The format has no quoting, so a cell can hold neither a tab nor a line break.
    lines = [samples.table.columns.tolist(), *samples.table.astype("string").fillna("").to_numpy().tolist()]
    metadata = "".join("\t".join(" ".join(cell.split()) for cell in cells) + "\n" for cells in lines)
    files = {_VECTORS: vectors.getvalue(), _METADATA: metadata.encode()}
    config = ProjectorConfig()
    name = f"{asked.run.layer_name(asked.layer)} at {asked.run.step_unit} {samples.step}"
    embedding = config.embeddings.add(tensor_name=name, tensor_path=_VECTORS, metadata_path=_METADATA)
    if any(samples.images):
        side, files[_SPRITE] = _sprite(samples.images)
        embedding.sprite.image_path = _SPRITE
        embedding.sprite.single_image_dim.extend([side, side])
    return files | {_CONFIG: str(config).encode()}


def _sprite(images: list[bytes | None]) -> tuple[int, bytes]:
    """The side of one thumbnail, and a square sheet of them all, row by row."""
    across = math.isqrt(len(images) - 1) + 1
    side = min(_THUMBNAIL_PIXELS, _SPRITE_PIXELS // across)
    sheet = Image.new("RGB", (across * side, across * side), "white")
    for place, image in enumerate(images):
        if image and (picture := open_thumbnail(image)):
            tile = ImageOps.pad(picture, (side, side), color="white")
            sheet.paste(tile, (place % across * side, place // across * side))
    sheet.save(file := io.BytesIO(), "PNG", compress_level=1)
    return side, file.getvalue()
