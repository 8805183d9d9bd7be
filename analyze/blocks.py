"""Pieces of a matrix of rows."""

import numpy as np
import xxhash


def spans(count: int, size: int) -> list[slice]:
    """Slices of at most `size` that cover `count` rows."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def take(rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`rows[places]` for distinct, rising places, with no copy where that is all of them."""
    return rows if len(places) == len(rows) else rows[places]


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The place of each distinct row's first copy, and for every row which of those it equals."""

    def bits(places: slice | np.ndarray) -> np.ndarray:
        values = np.add(rows[places], 0.0, order="C")  # which makes -0.0 and 0.0 the same bytes
        return values.view(f"u{values.itemsize}")

    # Hashing a row is slow, and only rows that share a quick checksum can be equal.
    checksums = np.concatenate([bits(span).sum(axis=1, dtype=np.uint64) for span in spans(len(rows), 1_024)])
    _, group, sizes = np.unique(checksums, return_inverse=True, return_counts=True)
    doubtful, originals, seen = np.flatnonzero(sizes[group] > 1), np.arange(len(rows)), dict[bytes, int]()
    for places in (doubtful[span] for span in spans(len(doubtful), 1_024)):
        originals[places] = list(map(seen.setdefault, map(xxhash.xxh3_128_digest, bits(places)), places.tolist()))
    return np.unique(originals, return_inverse=True)


def centred(rows: np.ndarray, dtype: type | np.dtype = np.float32) -> np.ndarray:
    """A copy with zero mean and no value beyond 1, so that products neither cancel nor overflow."""
    wide = np.result_type(rows, np.float32, dtype)
    values = np.subtract(rows, rows.mean(axis=0, dtype=np.float64).astype(wide), dtype=wide)
    values -= values.mean(axis=0, dtype=np.float64).astype(wide)  # what the first mean lost to rounding
    scale = max(values.max(), -values.min())
    values /= scale or 1
    return values.astype(dtype, copy=False)


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Rows of length 1, whose squared distance is twice their cosine distance. An added column marks rows of zeros."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))[:, None]
    scaled = np.empty((len(rows), rows.shape[1] + 1), np.result_type(rows, np.float32))
    np.divide(rows, np.where(lengths, lengths, 1), out=scaled[:, :-1], casting="same_kind")
    scaled[:, -1:] = lengths == 0
    return scaled
