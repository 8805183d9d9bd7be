"""A probe's samples in a few hundred buckets: enough to compare runs row by row, in 3 kB that name no sample.

A sample's id decides its bucket. So runs on the same samples can be resampled together, in whichever order they hold
them, and also where they share only some.
"""

import numpy as np
import pandas as pd

from ...store import Run

BUCKETS = 512
# Signatures are one byte, so one bucket in 255 agrees by chance.
_FEWEST_SHARED = 0.1
_MOST_RELABELLED = 0.02


def _hashes(run: Run, probe: str) -> tuple[np.ndarray, np.ndarray]:
    """Of each sample's id, in the order of the ids, and each row's sample."""
    ids, sample_of_row = np.unique(run.sample_ids(probe), return_inverse=True)
    return pd.util.hash_array(ids if ids.dtype.kind == "i" else ids.astype(object)), sample_of_row


def signatures(run: Run, probe: str) -> bytes:
    """For each bucket, a byte of its first sample's id and a byte of that sample's labels. 0 stands for none."""
    hashes, sample_of_row = _hashes(run, probe)
    first = np.argsort(hashes)
    buckets, places = np.unique(hashes[first] % BUCKETS, return_index=True)
    found = np.zeros((2, BUCKETS), np.uint8)
    found[0, buckets] = hashes[first[places]] // BUCKETS % 255 + 1
    if (labels := run.labels(probe)) is not None:
        of_samples = hashes.copy()  # so that the byte says nothing without the id
        of_rows = pd.util.hash_pandas_object(pd.DataFrame(labels.astype(np.float32)), index=False)
        np.add.at(of_samples, sample_of_row, of_rows.to_numpy())
        found[1, buckets] = of_samples[first[places]] % 255 + 1
    return found.tobytes()


def share_samples(one: bytes, other: bytes) -> bool:
    """Whether two probes have a tenth of their samples in common, under the same labels.

    Ids that only count the rows of two different data sets agree too, but their labels do not.
    """
    (ids, labels), (other_ids, other_labels) = (np.frombuffer(each, np.uint8).reshape(2, -1) for each in (one, other))
    filled = (ids > 0) & (other_ids > 0)
    shared = filled & (ids == other_ids)
    relabelled = np.sum(shared & (labels > 0) & (other_labels > 0) & (labels != other_labels))
    by_chance = 3 * np.sum(filled & ~shared) / 255
    return shared.sum() > _FEWEST_SHARED * filled.sum() and relabelled <= _MOST_RELABELLED * shared.sum() + by_chance


def deviations(run: Run, probe: str, sums: np.ndarray, weights: np.ndarray) -> bytes:
    """How far each bucket moves the mean of these samples. Their squares add up to the mean's variance."""
    moved = (sums - weights * sums.sum() / weights.sum()) / weights.sum()
    buckets = (_hashes(run, probe)[0] % BUCKETS).astype(np.intp)
    return np.bincount(buckets, moved, BUCKETS).astype("<f4").tobytes()
