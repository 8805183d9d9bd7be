"""The manifest: a checksummed journal of records. Replacing its head file is what commits a write."""

from collections.abc import Sequence

import msgspec

from ...common.errors import InputError
from ...common.threads import map_in_order
from ..backends.files import FileTree
from .chunks import checksum
from .schema import FORMAT_VERSION, MAX_MANIFEST_BYTES, AnyRecord

HEAD_KEY = "manifest/head.jsonl"
# Near the start of a run's head, of its sealed file and of its root's zarr.json.
FORMAT_MARK = b'"penult_format"'
# Older records move out of the head into fixed segments, so that a commit costs the same at any length.
_SEGMENT_BYTES = 2**16

_RECORDS = msgspec.json.Decoder(AnyRecord)


class Preamble(msgspec.Struct):
    """The first line of a manifest, and the start of an HDF5 run."""

    penult_format: int
    checksum: str

    def __post_init__(self) -> None:
        if self.penult_format > FORMAT_VERSION:
            raise NewerFormatError(self.penult_format)
        if self.penult_format < 1:
            raise ValueError("no such format version")


class NewerFormatError(Exception):
    """Carries the version. It is no ValueError, which would be reported as damage."""


class Manifest:
    """The records of a run. Methods that read raise ValueError on damage."""

    def __init__(self, segments: dict[str, bytes] | None = None, tail: bytes = b"") -> None:
        self._segments = segments or {}
        self._tail = tail
        self._size = sum(map(len, self._segments.values())) + len(tail)

    @classmethod
    def of(cls, records: Sequence[AnyRecord]) -> "Manifest":
        return cls(tail=msgspec.json.Encoder().encode_lines(records))

    @classmethod
    def parse(cls, head: bytes, files: FileTree) -> "Manifest":
        first_line, _, body = _with_line_feeds(head).partition(b"\n")
        if msgspec.json.decode(first_line, type=Preamble).checksum != checksum(body):
            raise ValueError("does not match its checksum")
        listing, _, tail = body.partition(b"\n")
        sizes = msgspec.json.decode(listing, type=dict[str, int])
        if sum(map(abs, sizes.values())) + len(tail) > MAX_MANIFEST_BYTES or not all(map(str.isalnum, sizes)):
            raise ValueError("lists segments beyond the format's limits")

        def read_segment(name: str) -> bytes:
            try:
                segment = _with_line_feeds(bytes(files.read(_segment_key(name), 2 * sizes[name])))
            except FileNotFoundError:
                raise ValueError(f"lacks {_segment_key(name)}") from None
            if checksum(segment) != name or len(segment) != sizes[name]:
                raise ValueError(f"has a segment, {_segment_key(name)}, that does not match its checksum")
            return segment

        return cls(dict(zip(sizes, map_in_order(read_segment, sizes, threads=8), strict=True)), tail)

    def _lines(self) -> bytes:
        return b"".join([*self._segments.values(), self._tail])

    def records(self) -> list[AnyRecord]:
        return _RECORDS.decode_lines(self._lines())

    def digest(self) -> str:
        """Changes whenever the run does, and not with the way that it is stored."""
        return checksum(self._lines())

    def keys(self) -> list[str]:
        return [HEAD_KEY, *map(_segment_key, self._segments)]

    def whole(self) -> bytes:
        """The manifest as one head file that needs no segment."""
        return _head({}, self._lines())

    def append(self, records: Sequence[AnyRecord], files: FileTree) -> None:
        """Commit `records`, all or none."""
        lines = msgspec.json.Encoder().encode_lines(records)
        try:
            _RECORDS.decode_lines(lines)
        except msgspec.ValidationError as error:
            raise InputError(f"The run format cannot hold this: {error}.") from None
        if self._size + len(lines) > MAX_MANIFEST_BYTES:
            raise InputError(
                f"The manifest of {files.address} would pass its limit of {MAX_MANIFEST_BYTES >> 20} MiB: "
                "continue in a new run, or log fewer values."
            )
        segments, tail = self._segments, self._tail + lines
        if len(tail) > _SEGMENT_BYTES and (name := checksum(tail)) not in segments:
            files.write(_segment_key(name), tail)
            segments, tail = {**segments, name: tail}, b""
        files.write(HEAD_KEY, _head(segments, tail), atomic=True)
        self._segments, self._tail, self._size = segments, tail, self._size + len(lines)


def _with_line_feeds(text: bytes) -> bytes:
    """Git on Windows checks text out with CRLF. JSON escapes every carriage return of its own."""
    return text.replace(b"\r\n", b"\n")


def _segment_key(name: str) -> str:
    return f"manifest/{name}.jsonl"


def _head(segments: dict[str, bytes], tail: bytes) -> bytes:
    body = msgspec.json.encode({name: len(segment) for name, segment in segments.items()}) + b"\n" + tail
    return msgspec.json.encode(Preamble(FORMAT_VERSION, checksum(body))) + b"\n" + body
