"""Checks a sealed file in one download, where reading its chunks and then its checksum would take two."""

from collections import deque
from collections.abc import Callable

import xxhash

from ....common.threads import map_in_order
from ...format import chunks
from ..hdf5_file import USER_BLOCK_BYTES, SealedFile

_PIECES_AT_ONCE = 8


def is_whole(sealed: SealedFile, progress: Callable[[int, int], None] | None) -> bool:
    """Whether every chunk matches the manifest, and the file its checksum. It does not say where they differ."""
    places = [(array, index) for array in sealed.contents.arrays.values() for index in range(len(array.checksums))]
    starts = range(USER_BLOCK_BYTES, sealed.file.size(""), chunks.CHUNK_BYTES)
    pieces = map_in_order(lambda start: sealed.file.read_range("", start, chunks.CHUNK_BYTES), starts, _PIECES_AT_ONCE)
    digest, window, window_start = xxhash.xxh3_64(), bytearray(), USER_BLOCK_BYTES
    try:
        waiting = deque(sorted(((*sealed.address_of(*place), place) for place in places), key=lambda entry: entry[0]))
        for done, piece in enumerate(pieces, 1):
            digest.update(piece)
            window += piece
            end = window_start + len(window)
            while waiting and waiting[0][0] + waiting[0][1] <= end:
                offset, size, place = waiting.popleft()
                chunks.decode(window[offset - window_start : offset - window_start + size], *place, sealed.codec)
            needed_from = min(waiting[0][0], end) if waiting else end
            del window[: needed_from - window_start]
            window_start = needed_from
            if progress:
                progress(done, len(starts))
    except ValueError:
        return False
    return not waiting and digest.hexdigest() == sealed.user_block.checksum
