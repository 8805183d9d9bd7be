"""A balanced k-d tree over the points of a picture, whose leaves each fill one block of lanes."""

from typing import NamedTuple

import numpy as np

from ...compiled import kernel
from .lanes import WIDTH


class Shape(NamedTuple):
    """The nodes in depth-first order. Node i holds `leaves[i]` leaves from `first_leaf[i]` on.

    Its children are i + 1 and i + 2 `leaves[i + 1]`, and the next node outside it is i + 2 `leaves[i]` - 1.
    """

    first_leaf: np.ndarray
    leaves: np.ndarray

    @classmethod
    def for_points(cls, count: int) -> "Shape":
        nodes, waiting = [], [(0, -(-count // WIDTH))]
        while waiting:
            nodes.append(waiting.pop())
            first, leaves = nodes[-1]
            if left := leaves // 2:
                waiting += [(first + left, leaves - left), (first, left)]
        return cls(*np.array(nodes).T.copy())

    def branches(self, most_leaves: int) -> np.ndarray:
        """The highest nodes that hold at most so many leaves. Together they hold every leaf once."""
        found, node = [], 0
        while node < len(self.leaves):
            if self.leaves[node] <= most_leaves:
                found.append(node)
                node += 2 * self.leaves[node] - 2
            node += 1
        return np.array(found)


@kernel(error_model="numpy")
def split(points: np.ndarray, order: np.ndarray, shape: Shape) -> None:
    """Rearrange `order` so that every node is cut across its widest axis. `points` is axes x points."""
    keys = np.empty(len(order), np.float32)
    for node in range(len(shape.leaves)):
        if shape.leaves[node] == 1:
            continue
        start = WIDTH * shape.first_leaf[node]
        middle, stop = start + WIDTH * shape.leaves[node + 1], min(start + WIDTH * shape.leaves[node], len(order))
        widest, widest_extent = 0, np.float32(0)
        for axis in range(len(points)):
            low = high = points[axis, order[start]]
            for place in range(start, stop, 1 + (stop - start) // 64):
                low, high = min(low, points[axis, order[place]]), max(high, points[axis, order[place]])
            if high - low > widest_extent:
                widest, widest_extent = axis, high - low
        for place in range(start, stop):
            keys[place] = points[widest, order[place]]
        stop -= 1
        while start < stop:  # Hoare's selection
            pivot, left, right = keys[middle], start, stop
            while left <= right:
                while keys[left] < pivot:
                    left += 1
                while keys[right] > pivot:
                    right -= 1
                if left <= right:
                    keys[left], keys[right] = keys[right], keys[left]
                    order[left], order[right] = order[right], order[left]
                    left, right = left + 1, right - 1
            if right < middle:
                start = left
            if left > middle:
                stop = right


def nearby_together(points: np.ndarray) -> np.ndarray:
    """An order of the columns of `points` in which each is near the next."""
    order = np.arange(points.shape[1], dtype=np.uint32)
    split(points, order, Shape.for_points(len(order)))
    return order
