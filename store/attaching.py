"""Gives the samples of a finished run their texts, thumbnails and metadata, from the user's own files."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..common.errors import InputError
from ..common.threads import on_threads
from ..common.wording import listed
from .backends.container import Address
from .backends.files import require_local
from .run import Run, open_run
from .tasks import is_text, task_of
from .writer import create_run

if TYPE_CHECKING:
    import pandas as pd

Progress = Callable[[int, int], None] | None


class Attached(NamedTuple):
    """What `attach` stored.

    Attributes:
        probe: Whose samples they are.
        samples: How many were given something.
        missing: How many of the probe's samples the source lacks.
        previews: "texts", "thumbnails" or None.
        columns: The names of the metadata columns.

    Example:
        >>> attach("run.zarr", "samples.csv", probe="val", id_column="id")
        Attached(probe='val', samples=150, missing=0, previews='texts', columns=['age'])
    """

    probe: str
    samples: int
    missing: int
    previews: str | None
    columns: list[str]


def attach(
    run: Address,
    source: str | os.PathLike[str],
    *,
    probe: str | None = None,
    id_column: str | None = None,
    text_column: str | None = None,
    image_column: str | None = None,
    metadata: Iterable[str] | str | None = None,
    progress: Progress = None,
) -> Attached:
    """Store previews and metadata for a probe's samples. What was stored for them under the same names is replaced.

    Args:
        run: The run's address.
        source: A table, or a folder of images whose paths in it are the sample ids.
        probe: By default the training probe.
        id_column: The column of sample ids. By default `sample_id`, or else the row numbers where the table is shown
            to be the probe's data in its order.
        text_column: The column of texts to preview. By default `text`.
        image_column: A column of image paths, from the table's folder, to make thumbnails of.
        metadata: The columns to keep as metadata. By default all others but `label`.
        progress: Called with the number of thumbnails made, and their total.

    Example:
        >>> done = attach("run.zarr", "samples.csv", probe="val", id_column="id", metadata=["age"])
        >>> open_run("run.zarr").metadata_columns("val")
        ['site', 'age']
    """
    from ..common.tables import cells_of, is_table, read_table

    require_local(source, "What is attached")
    opened, path = open_run(run), Path(os.path.expanduser(source))
    probe = opened.probe_name(probe)
    ids = list(dict.fromkeys(opened.scored_rows(probe).sample_ids.tolist()))
    columns = [metadata] if isinstance(metadata, str) else None if metadata is None else list(metadata)
    if path.is_dir() and not is_table(path):
        if id_column or text_column or image_column or columns:
            raise InputError(f"{path} is a folder of images, which has no columns: give a table that lists them.")
        root, values, text_column = path, {}, None
        # An id comes from the run, which may be a stranger's, so it must not lead out of the folder.
        given = [id_ for id_ in ids if _lies_in(path, str(id_))]
        previews: Any = given
    else:
        table = read_table(path)
        if unknown := [
            name for name in [id_column, text_column, image_column, *(columns or ())] if name and name not in table
        ]:
            raise InputError(f"{path} has no column {unknown[0]!r}, only {listed(table.columns)}.")
        if text_column and image_column:
            raise InputError("A sample has one preview: give --text-column or --image-column, not both.")
        id_column = id_column or _column_like(table, "sample_id")
        text_column = text_column or (None if image_column else _column_like(table, "text"))
        rows = _rows_by_id(table, id_column, path) if id_column else _rows_by_number(table, opened, probe, path)
        given = [id_ for id_ in ids if str(id_) in rows]
        root, chosen = path.parent, [rows[str(id_)] for id_ in given]
        if columns is None:
            used = id_column, text_column, image_column, _column_like(table, "label")
            columns = [name for name in table.columns if name not in used]
        values = {name: np.array([*cells_of(table[name]), None], object)[chosen].tolist() for name in columns}
        shown = text_column or image_column
        previews = shown and [cell.strip() if isinstance(cell, str) else None for cell in table[shown].iloc[chosen]]
    if not given:
        raise InputError(f"{path} holds no sample of probe {probe!r}, whose ids are {listed(map(str, ids), 3)}.")
    if not previews and not values:
        raise InputError(f"{path} has no text and no other column to attach: name one with --text-column.")
    if previews and not text_column:
        previews = on_threads(lambda name: _thumbnail_of(root / name) if name else None, previews, progress=progress)
    with create_run(run) as writer:
        writer.annotate(probe, given, previews=previews, metadata=values)
    kind = None if not previews else "texts" if text_column else "thumbnails"
    return Attached(probe, len(given), len(ids) - len(given), kind, list(values))


def _column_like(table: "pd.DataFrame", usual: str) -> str | None:
    """The column with this name in any case, as in `Sample ID`."""
    return next((name for name in table.columns if name.lower().replace(" ", "_") == usual), None)


def _lies_in(folder: Path, name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts and os.path.isfile(folder / name)


def _rows_by_id(table: "pd.DataFrame", column: str, path: Path) -> dict[str, int]:
    ids = table[column].dropna().astype(str).str.strip()
    if len(twice := ids[ids.duplicated() & (ids != "")]):
        raise InputError(f"{path} has two rows whose {column} is {twice.iloc[0]!r}: keep one, or give --id-column.")
    return dict(zip(ids, ids.index, strict=True))


def _rows_by_number(table: "pd.DataFrame", run: Run, probe: str, path: Path) -> dict[str, int]:
    """Row numbers serve only for a table of the right length, whose labels, if it has any, are the run's."""
    record, (ids, labels, _, _) = run.probes[probe], run.scored_rows(probe)
    count, remedy = record.drawn_from or len(np.unique(ids)), "name the column of sample ids with --id-column"
    if ids.dtype.kind != "i" or record.ids_replaced or not 0 <= ids.min() <= ids.max() < len(table):
        raise InputError(f"The ids of probe {probe!r}, such as {ids[-1]}, are not row numbers of {path}: {remedy}.")
    classes = None if labels is None or is_text(record) else task_of(record).classes(labels)
    if classes is not None and (label_column := _column_like(table, "label")):
        pairs = set(
            zip(classes[classes >= 0].tolist(), table[label_column].iloc[ids[classes >= 0]].astype(str), strict=True)
        )
        if not len(pairs) == len(dict(pairs)) == len({label for _, label in pairs}):
            raise InputError(f"Row by row, the labels of {path} are not those of probe {probe!r}: {remedy}.")
        count = record.drawn_from or len(table)
    if len(table) != count:
        raise InputError(f"{path} has {len(table):,} rows, and the data of probe {probe!r} {count:,}: {remedy}.")
    return {str(row): row for row in range(len(table))}


def _thumbnail_of(path: Path) -> bytes:
    from PIL import Image

    from ..common.thumbnails import THUMBNAIL_PIXELS, thumbnail

    try:
        with Image.open(path) as image:
            image.draft(None, (THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))  # a JPEG then decodes at a fraction of its size
            return thumbnail(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path} ({error}).") from None
