"""A matrix's distinct rows, in memory, with their neighbours."""

import math
from functools import partial

import numpy as np

from ...blocks import distinct_rows, take
from ...cache import cached
from ...lazy_property import lazy_property
from ...nearest import Neighbours, find_neighbours, nearest

_SHARED_NEIGHBOURS = 15  # every method's default but t-SNE's is this or fewer
_MOST_CACHED = 1 << 24  # neighbours in all. Writing more would take several times their memory


class Points:
    """Row i of the matrix is `scale * data[point_of_row[i]]`, plus a constant.

    Identical rows become one point, so they share a position and cannot fill each other's neighbourhoods.
    Centring and scaling keep squared distances inside single precision's range.
    """

    def __init__(self, data: np.ndarray, digest: str, narrowed: np.ndarray | None = None) -> None:
        """Takes over `data`, which is float32 and roughly centred. `narrowed` has the same distances."""
        self._digest = digest
        self.scale = 2.0 ** math.frexp(max(data.max(), -data.min(), 1e-37))[1]  # a power of two loses no bits
        data /= self.scale
        self.first_rows, self.point_of_row = distinct_rows(data)
        self.data = self._searched = take(data, self.first_rows)
        if narrowed is not None:
            self._searched = (narrowed[self.first_rows] / self.scale).astype(np.float32)

    def __len__(self) -> int:
        return len(self.data)

    def neighbours(self, count: int) -> Neighbours:
        """Found once for a matrix, whichever methods ask."""
        shared = min(max(count, _SHARED_NEIGHBOURS), len(self) - 1)
        search = partial(find_neighbours, self._searched, shared)
        found = cached(("neighbours", self._digest, shared), search, shared * len(self) <= _MOST_CACHED)
        return Neighbours(*(part[:, :count] for part in found))

    @lazy_property
    def sampled_neighbours(self) -> np.ndarray:
        """The neighbours of a fixed sample of rows, as row numbers, which compare between steps."""
        sample = self.point_of_row[np.random.default_rng(0).permutation(len(self.point_of_row))[:256]]
        count = min(15, len(self) // 2)
        return self.first_rows[nearest(self._searched[sample], self._searched, count, own=sample).indices]
