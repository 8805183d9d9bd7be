"""Reads every scalar of TensorBoard's event files, without TensorBoard.

A file is a series of records: a length, its checksum, an `Event` protocol buffer, and its checksum.
"""

import os
import struct
from array import array
from collections.abc import Iterator
from pathlib import Path

import google_crc32c
import numpy as np

from ...common.errors import InputError
from ...common.wording import counted
from .table import STEP, Column, Table, check_series_count

_HEADER = struct.Struct("<QI")
_FLOAT = struct.Struct("<f")
_LARGEST_SCALAR_RECORD = 2**22  # larger ones hold pictures or graphs, and are passed over unread

# Field numbers in event.proto, summary.proto and tensor.proto.
_EVENT_STEP, _EVENT_SUMMARY, _EVENT_SESSION = 2, 5, 7
_SESSION_START = b"\x08\x01"  # status: START
_SUMMARY_VALUE = 1
_VALUE_TAG, _VALUE_SIMPLE, _VALUE_TENSOR = 1, 2, 8
_TENSOR_DTYPE, _TENSOR_SHAPE, _TENSOR_CONTENT, _TENSOR_FLOATS, _TENSOR_DOUBLES = 1, 2, 4, 5, 6
_FORMAT_BY_DTYPE = {1: "<f", 2: "<d", 3: "<i", 9: "<q", 19: "<e"}


def is_event_file(path: Path) -> bool:
    if "tfevents" in path.name:
        return True
    with open(path, "rb") as file:
        start = file.read(_HEADER.size)
    return len(start) == _HEADER.size and _masked_checksum(start[:8]) == _HEADER.unpack(start)[1]


def event_files(folder: Path) -> list[Path]:
    """Those in a folder and below it, each folder's in the order in which they were begun."""
    found = [path for path in folder.rglob("*tfevents*") if path.is_file() and not path.name.startswith(".")]
    return sorted(found, key=lambda path: (path.parent, _start_time(path), path.name))


def _start_time(path: Path) -> float:
    with open(path, "rb") as file:
        start = file.read(_HEADER.size + 9)
    return struct.unpack("<d", start[-8:])[0] if len(start) == _HEADER.size + 9 else 0.0


def read_events(path: Path) -> Table:
    """One file, or a folder of them. Series from different subfolders get the subfolder before their names."""
    files = event_files(path) if path.is_dir() else [path]
    shared = os.path.commonpath([file.parent.absolute() for file in files])
    notes: list[str] = []
    series: dict[str, int] = {}
    indices, steps, values = array("q"), array("d"), array("d")
    folder_starts: dict[Path, int] = {}
    purges: list[tuple[slice, int]] = []
    for file in files:
        start = folder_starts.setdefault(file.parent, len(steps))
        prefix = "".join(f"{part}/" for part in file.parent.absolute().relative_to(shared).parts)
        known: dict[bytes, int] = {}
        for step, tag, value in _scalars(file, notes):
            if tag is None:
                purges.append((slice(start, len(steps)), step))
                continue
            if tag not in known:
                name = prefix + tag.decode(errors="replace")
                known[tag] = series.setdefault(f"{name} (tag)" if name == STEP else name, len(series))
                check_series_count(path, len(series))
            indices.append(known[tag])
            steps.append(step)
            values.append(value)
    kept = np.ones(len(steps), bool)
    for earlier, step in purges:
        kept[earlier] &= np.asarray(steps)[earlier] < step
    if abandoned := np.count_nonzero(~kept):
        notes.append(f"Left out, as abandoned by a later purge_step: {counted(int(abandoned), 'value')}.")
    tags, at, numbers = (np.asarray(column)[kept] for column in (indices, steps, values))
    groups = np.split(np.argsort(tags, kind="stable"), np.cumsum(np.bincount(tags, minlength=len(series))))
    columns = {name: Column(rows, numbers[rows]) for name, rows in zip(series, groups, strict=False) if len(rows)}
    columns[STEP] = Column(np.arange(len(at)), at)
    return Table(path, len(at), columns, names=list(columns), notes=notes, from_events=True)


def _masked_checksum(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def _damage(path: Path, offset: int) -> InputError:
    return InputError(f"{path} is damaged at byte {offset:,}, or is not a TensorBoard event file: copy it again.")


def _records(path: Path, notes: list[str]) -> Iterator[tuple[int, bytes]]:
    lengths: dict[bytes, int] = {}  # by header, for those that were checked
    with open(path, "rb") as file:
        offset, size = 0, os.fstat(file.fileno()).st_size
        while offset + _HEADER.size <= size:
            header = file.read(_HEADER.size)
            if (length := lengths.get(header)) is None:
                length, checksum = _HEADER.unpack(header)
                if _masked_checksum(header[:8]) != checksum:
                    raise _damage(path, offset)
                lengths[header] = length
            end = offset + _HEADER.size + length + 4
            if end > size:
                break
            if length > _LARGEST_SCALAR_RECORD:
                file.seek(end)
            else:
                record = file.read(length)
                if _masked_checksum(record) != int.from_bytes(file.read(4), "little"):
                    raise _damage(path, offset)
                yield offset, record
            offset = end
    if offset < size:
        notes.append(f"The last event of {path.name} is unfinished, and was left out.")


def _scalars(path: Path, notes: list[str]) -> Iterator[tuple[int, bytes | None, float]]:
    """Each scalar's step, tag and value. No tag marks a restart, which abandons the events from its step on."""
    # Nearly every event is a time, a step, and bytes that repeat for each tag, ending in one float.
    tags: dict[bytes, bytes] = {}
    for offset, record in _records(path, notes):
        try:
            step, at = _varint(record, 10) if record[9:10] == b"\x10" and record[0] == 9 else (0, 0)
            if at and (tag := tags.get(record[at:-4])):
                yield _signed(step), tag, _FLOAT.unpack(record[-4:])[0]
                continue
            event = dict(_fields(record))
            found = [
                dict(_fields(value)) for n, value in _fields(event.get(_EVENT_SUMMARY, b"")) if n == _SUMMARY_VALUE
            ]
            step = _signed(int.from_bytes(event.get(_EVENT_STEP, b""), "little"))
            if event.get(_EVENT_SESSION, b"").startswith(_SESSION_START):
                yield step, None, 0.0
            for value in found:
                if (tag := value.get(_VALUE_TAG)) and (number := _number(value)) is not None:
                    yield step, tag, number
                    if at and len(found) == 1 and record[:-4].endswith(tag + b"\x15"):
                        tags[record[at:-4]] = tag
        except (IndexError, ValueError, OverflowError, struct.error):
            raise _damage(path, offset) from None


def _number(value: dict[int, bytes]) -> float | None:
    if _VALUE_SIMPLE in value:
        return _FLOAT.unpack(value[_VALUE_SIMPLE])[0]
    tensor = dict(_fields(value.get(_VALUE_TENSOR, b"")))
    layout = _FORMAT_BY_DTYPE.get(int.from_bytes(tensor.get(_TENSOR_DTYPE, b""), "little"))
    data = tensor.get(_TENSOR_CONTENT) or tensor.get(_TENSOR_FLOATS) or tensor.get(_TENSOR_DOUBLES)
    return struct.unpack(layout, data)[0] if layout and data and not tensor.get(_TENSOR_SHAPE) else None


def _signed(number: int) -> int:
    return number - 2**64 if number >= 2**63 else number


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        number |= (byte & 127) << shift
        if byte < 128:
            return number, at
    raise ValueError("an endless number")


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """A protocol buffer's fields by number. Whole numbers come as eight little-endian bytes."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        match key & 7:
            case 0:
                number, at = _varint(message, at)
                yield key >> 3, number.to_bytes(8, "little")
                continue
            case 1 | 5 as wire:
                length = 8 if wire == 1 else 4
            case 2:
                length, at = _varint(message, at)
            case _:
                raise ValueError("an unknown kind of field")
        yield key >> 3, message[at : at + length]
        at += length
