"""Reads a sealed HDF5 run by byte ranges.

The file's user block says where the manifest and a table of chunk addresses lie. So reading needs no HDF5
library: it takes no global lock, works over HTTP, and cannot be led to other files by a link or a filter.
"""

from itertools import accumulate
from typing import Annotated

import msgspec
import numpy as np
import xxhash

from ..errors import NotARunError
from ..format import chunks
from ..format.contents import Contents
from ..format.manifest import FORMAT_MARK, Manifest, Preamble
from ..format.schema import MAX_MANIFEST_BYTES, Array
from .files import Files

USER_BLOCK_BYTES = 512
_Offset = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class UserBlock(Preamble):
    """Its checksum covers the rest of the file."""

    manifest_offset: _Offset
    manifest_size: Annotated[int, msgspec.Meta(ge=1, le=MAX_MANIFEST_BYTES + 1024)]
    addresses_offset: _Offset


def starts_as_a_run(start: bytes) -> bool:
    """From the user block and four more bytes. One whose block is damaged still has HDF5's signature after it."""
    return start.startswith(b"{" + FORMAT_MARK) or start.endswith(b"\x89HDF")


def read_user_block(file: Files) -> UserBlock:
    if not starts_as_a_run(start := bytes(file.read_range("", 0, USER_BLOCK_BYTES + 4))):
        raise NotARunError
    return msgspec.json.decode(start[:USER_BLOCK_BYTES], type=UserBlock)


def body_checksum(file: Files) -> str:
    digest = xxhash.xxh3_64()
    for start in range(USER_BLOCK_BYTES, file.size(""), chunks.CHUNK_BYTES):
        digest.update(file.read_range("", start, chunks.CHUNK_BYTES))
    return digest.hexdigest()


class SealedFile:
    def __init__(self, file: Files, block: UserBlock | None = None) -> None:
        self.file = file
        self.user_block = block = block or read_user_block(file)
        self.manifest = Manifest.parse(bytes(file.read_range("", block.manifest_offset, block.manifest_size)), file)
        self.contents = Contents(self.manifest.records())
        self.codec: chunks.Codec = "deflate" if self.contents.header.compressed else None
        *firsts, total = accumulate((len(array.checksums) for array in self.contents.arrays.values()), initial=0)
        self._first_chunks = dict(zip(self.contents.arrays, firsts, strict=True))
        table = file.read_range("", block.addresses_offset, 16 * total) if total else b""
        if len(table) != 16 * total:
            raise ValueError("is followed by a truncated table of chunk addresses")
        self._addresses = np.frombuffer(table, "<u8").reshape(total, 2)

    def address_of(self, array: Array, index: int) -> tuple[int, int]:
        """A chunk's offset and size in the file."""
        offset, size = self._addresses[self._first_chunks[array.path] + index].tolist()
        if not 0 < size <= chunks.stored_size_limit(array):
            raise ValueError("has an impossible address")
        return offset, size

    def read_chunk(self, array: Array, index: int) -> np.ndarray:
        return chunks.decode(self.file.read_range("", *self.address_of(array, index)), array, index, self.codec)
