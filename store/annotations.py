"""Previews, metadata and token names: what is stored once, beside the steps, and much of it text."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from ..common.arrays import as_numpy
from ..common.errors import InputError
from ..common.wording import counted, listed
from .array_writer import ArrayWriter
from .arrays import LazyArray
from .backends.zarr_folder import ZarrFolder
from .checks import checked_ids, checked_name
from .format.chunks import CHUNK_BYTES
from .format.schema import MAX_ROWS, Annotations, Array, Dimension, Strings
from .sharing.scrubbing import without_location

if TYPE_CHECKING:
    import pandas as pd

Reader = Callable[[Array], LazyArray]


def write_strings(folder: ZarrFolder, path: str, items: Iterable[str | bytes], dimension: Dimension) -> Strings:
    data, pending, ends = ArrayWriter(folder, f"{path}/data", ("offset",)), bytearray(), [0]
    for item in items:
        pending += item.encode(errors="backslashreplace") if isinstance(item, str) else item
        pending.append(0)  # so that no tool takes a chunk for text, and changes its line ends
        ends.append(data.rows + len(pending))
        if ends[-1] >= MAX_ROWS:
            raise InputError("One call stores up to 2 GiB of previews or text: give the samples in several parts.")
        if len(pending) >= CHUNK_BYTES:
            data.append(np.frombuffer(bytes(pending), np.uint8))
            pending.clear()
    data.append(np.frombuffer(pending, np.uint8))
    return Strings(data.finish(), folder.write_array(f"{path}/ends", np.array(ends[1:], np.int64), (dimension,)))


def read_strings(read: Reader, strings: Strings, rows: Iterable[int] | None = None) -> list[bytes]:
    """Reads each chunk once, and only those that the rows lie in."""
    data = read(strings.data)
    bounds = [0, *np.maximum.accumulate(read(strings.ends)[:].clip(0, len(data))).tolist()]
    rows = range(len(bounds) - 1) if rows is None else list(rows)
    found, held, chunk = {}, -1, b""
    for row in sorted(rows):
        start, end, parts = bounds[row], bounds[row + 1] - 1, []
        while start < end:
            index, offset = divmod(start, data.chunk_rows)
            if index != held:
                held, chunk = index, data.chunk(index).tobytes()
            parts.append(chunk[offset : offset + end - start])
            start += len(parts[-1])
        found[row] = b"".join(parts)
    return [found[row] for row in rows]


def read_texts(read: Reader, strings: Strings, rows: Iterable[int] | None = None) -> list[str]:
    return [item.decode(errors="replace") for item in read_strings(read, strings, rows)]


def read_ids(read: Reader, array: Array) -> np.ndarray:
    ids = read(array)[:]
    return ids if ids.ndim == 1 else np.strings.decode(ids.view(f"S{ids[0].nbytes}")[:, 0], "utf-8", "replace")


def as_stored_ids(given: Any, own: list[Any], probe: str) -> list[Any]:
    """The probe's `own` ids for those given, which may be numbers as text, or whole paths where it keeps their ends."""
    known = dict(zip(map(str, own), own, strict=True))

    def stored(text: str) -> Any:
        if text in known or without_location(text) == text:
            return known.get(text)
        ends = (text[separator.end() :] for separator in re.finditer(r"[\\/]", text))
        return next((known[end] for end in ends if end in known), None)

    texts = list(map(str, np.atleast_1d(as_numpy(given)).tolist()))
    ids = list(map(stored, texts))
    if unknown := [text for text, id_ in zip(texts, ids, strict=True) if id_ is None]:
        raise InputError(f"Probe {probe!r} has no sample {listed(unknown, 3)}: its ids look like {own[0]!r}.")
    if not ids or len(set(ids)) < len(ids):
        raise InputError("Give a list of sample ids, with each id once.")
    return ids


def write_annotations(
    folder: ZarrFolder,
    path: str,
    probe: str,
    sample_ids: list[int] | list[str],
    previews: Iterable[str | bytes | None] | None,
    metadata: Mapping[str, Any],
) -> Annotations:
    def for_each_sample(values: Iterable[Any], what: str) -> list[Any]:
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise InputError(f"{what} must be a list with a value for each sample, not {values!r:.80}.")
        values = as_numpy(values).tolist() if hasattr(values, "detach") else list(values)
        if len(values) != len(sample_ids):
            raise InputError(f"{what} has {counted(len(values), 'value')} for {counted(len(sample_ids), 'sample id')}.")
        return values

    shown = [] if previews is None else for_each_sample(previews, "The list of previews")
    if wrong := [preview for preview in shown if not isinstance(preview, str | bytes | None)]:
        raise InputError(f"A preview is text, or the bytes of an image file, not {type(wrong[0]).__name__}.")
    columns = {
        checked_name(name, "metadata column"): _column(for_each_sample(values, f"The metadata column {name!r}"))
        for name, values in metadata.items()
    }

    def previews_of(kind: type, name: str) -> Strings | None:
        items: list[Any] = [preview if isinstance(preview, kind) else b"" for preview in shown]
        return write_strings(folder, f"{path}/{name}", items, "row") if any(items) else None

    ids = checked_ids(sample_ids)
    assert ids is not None
    numbers, texts = {}, {}
    for number, (name, column) in enumerate(columns.items()):
        if isinstance(column, np.ndarray):
            numbers[name] = folder.write_array(f"{path}/column_{number}", column, ("row",))
        else:
            texts[name] = write_strings(folder, f"{path}/column_{number}", column, "row")
    stored_ids = folder.write_array(f"{path}/sample_ids", ids, ("row", "byte"))
    return Annotations(probe, stored_ids, previews_of(str, "texts"), previews_of(bytes, "images"), numbers, texts)


def _column(values: list[Any]) -> np.ndarray | list[str]:
    """Numbers, with NaN for none, if every value is one that can be kept exactly. Else text, with "" for none."""
    import pandas as pd

    values = [None if pd.isna(value) is True else value for value in values]
    known = [value for value in values if value is not None]
    if all(isinstance(value, Real) and not isinstance(value, bool) for value in known):
        numbers = np.array([math.nan if value is None else value for value in values])
        if numbers.dtype.kind == "i":
            return numbers.astype(np.int64)
        if not _has_huge(known):
            return numbers.astype(np.float64)
    return ["" if value is None else str(value) for value in values]


def read_previews(read: Reader, records: list[Annotations], sample_ids: list[Any]) -> list[str | bytes | None]:
    found: dict[Any, str | bytes] = {}
    for record in reversed(records):
        wanted = set(sample_ids) - found.keys()
        if wanted and (record.texts or record.images):
            rows = {id_: row for row, id_ in enumerate(read_ids(read, record.sample_ids).tolist()) if id_ in wanted}
            for strings, reader in ((record.texts, read_texts), (record.images, read_strings)):
                items = reader(read, strings, rows.values()) if strings else []
                found |= {id_: item for id_, item in zip(rows, items, strict=False) if item}
    return [found.get(id_) for id_ in sample_ids]


def metadata_table(read: Reader, records: list[Annotations]) -> "pd.DataFrame":
    import pandas as pd

    columns: dict[str, dict[Any, Any]] = {}
    for record in records:
        found = {name: read(array)[:].tolist() for name, array in record.metadata.items()}
        for name, strings in record.text_metadata.items():
            found[name] = [text or None for text in read_texts(read, strings)]
        ids = read_ids(read, record.sample_ids).tolist() if found else []
        for name, values in found.items():
            columns.setdefault(name, {}).update(zip(ids, values, strict=True))
    index = list(dict.fromkeys(id_ for column in columns.values() for id_ in column))
    table = {}
    for name, column in columns.items():
        values = [column.get(id_) for id_ in index]
        # Where some samples lack a value, whole numbers become floats, which would round the largest of them.
        table[name] = pd.Series(values, index, object if None in values and _has_huge(values) else None)
    return pd.DataFrame(table, pd.Index(index, name="sample_id"))


def _has_huge(values: Iterable[Any]) -> bool:
    return any(isinstance(value, int | np.integer) and abs(int(value)) > 2**53 for value in values)
