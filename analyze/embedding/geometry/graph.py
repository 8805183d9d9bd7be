"""The neighbour graph as a sparse matrix, and the links that join its separate parts."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ....common.threads import on_threads
from ...blocks import spans
from ...nearest import as_queries, as_targets
from ..job import Job

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from scipy.sparse import csr_array

_LINK_CANDIDATES = 3_000
_CALIBRATED_AT_ONCE = 1 << 16  # values, which stay in the cache


def sparse_rows(indices: np.ndarray, values: ArrayLike, columns: int | None = None) -> csr_array:
    """The matrix whose row i has `values[i]` in the columns `indices[i]`. Square, unless told otherwise."""
    from scipy.sparse import csr_array

    height, count = indices.shape
    starts = np.arange(0, indices.size + 1, count, dtype=np.int32 if indices.size < 2**31 else np.int64)
    flat = np.broadcast_to(values, indices.shape).flatten()
    return csr_array((flat, indices.flatten(), starts), shape=(height, columns or height))


def joining_links(job: Job, data: np.ndarray, indices: np.ndarray) -> csr_array:
    """The lengths of a spanning tree of links between the parts of the graph; empty if it is in one piece."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    parts, part_of = connected_components(sparse_rows(indices, 1.0), directed=False)
    job.parameters["graph_parts"] = int(parts)
    links = csr_array((len(data), len(data)))
    if parts == 1:
        return links
    job.notes.append(
        f"The neighbour graph fell into {parts:,} parts. They were joined by the shortest links found between them, "
        "so the gaps between parts are not to scale."
    )
    sample = np.random.default_rng(0).permutation(len(data))[:_LINK_CANDIDATES]
    pool = np.union1d(sample, np.unique(part_of, return_index=True)[1])
    candidates, part_of = data[pool].astype(float), part_of[pool]
    queries, targets = as_queries(candidates), as_targets(candidates)
    while parts > 1:  # Boruvka: every part takes its shortest link out, which at least halves their number
        partners = np.concatenate(
            [
                np.where(part_of[span, None] == part_of, np.inf, queries[span] @ targets.T).argmin(axis=1)
                for span in spans(len(pool), 256)
            ]
        )
        lengths = np.linalg.norm(candidates - candidates[partners], axis=1)
        by_length = np.argsort(lengths)
        best = by_length[np.unique(part_of[by_length], return_index=True)[1]]
        links = links.maximum(csr_array((lengths[best], (pool[best], pool[partners[best]])), shape=links.shape))
        merges = csr_array((np.ones(parts), (part_of[best], part_of[partners[best]])), shape=(parts, parts))
        parts, merged = connected_components(merges, directed=False)
        part_of = merged[part_of]
    return links.maximum(links.T)


def calibrate(gaps: np.ndarray, measure: Callable[[np.ndarray, np.ndarray], np.ndarray], target: float) -> np.ndarray:
    """Turn `gaps`, in place, into the weights exp(-gaps / width).

    Each row's width brings `measure(weights, exponents)`, which rises with it, to `target`.
    """

    def settle(span: slice) -> None:
        scaled = gaps[span] / gaps[span].mean(axis=1, keepdims=True).clip(min=1e-30)
        log_sharpness, step = np.zeros((len(scaled), 1), np.float32), np.float32(8)
        for _ in range(16):  # bisection
            exponents = np.minimum(scaled * np.exp(log_sharpness), 40)  # smaller weights would be slow subnormals
            np.exp(-exponents, out=gaps[span])
            log_sharpness[:, 0] += np.where(measure(gaps[span], exponents) > target, step, -step)
            step /= 2

    on_threads(settle, spans(len(gaps), 1 + _CALIBRATED_AT_ONCE // gaps.shape[1]))
    return gaps
