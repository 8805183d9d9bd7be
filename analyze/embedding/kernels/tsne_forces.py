"""The t-SNE gradient: Barnes-Hut over a balanced k-d tree, walked once for each leaf and not for each point.

Points always have three coordinates; a flat picture keeps the third at zero. Node 1 is the root, and node i has
the children 2i and 2i + 1. Of the `width` nodes on a level, the j-th holds order[j n // width : (j + 1) n // width].
"""

import numpy as np

from ...compiled import kernel

# Columns of the table of nodes. CENTRE, LOW and HIGH each start three columns.
CENTRE, LOW, HIGH, MASS, SQUARED_SIZE, NODE_COLUMNS = 0, 3, 6, 9, 10, 11


@kernel(error_model="numpy")
def split(points: np.ndarray, order: np.ndarray, keys: np.ndarray, leaves: int) -> None:
    """Rearrange `order` so that every node is cut at the median of its widest axis. `keys` is scratch space."""
    width = 1
    while width < leaves:
        for node in range(width):
            start, stop = node * len(order) // width, (node + 1) * len(order) // width
            middle = (2 * node + 1) * len(order) // (2 * width)
            widest, widest_extent = 0, np.float32(0)
            for axis in range(3):
                low = high = points[order[start], axis]
                for place in range(start, stop, 1 + (stop - start) // 64):
                    value = points[order[place], axis]
                    low, high = min(low, value), max(high, value)
                if high - low > widest_extent:
                    widest, widest_extent = axis, high - low
            for place in range(start, stop):
                keys[place] = points[order[place], widest]
            first, last = start, stop - 1
            while first < last:  # Hoare's selection
                pivot, left, right = keys[middle], first, last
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
                    first = left
                if left > middle:
                    last = right
        width *= 2


@kernel(error_model="numpy")
def summarise(points: np.ndarray, order: np.ndarray, nodes: np.ndarray) -> None:
    """Fill in each node's centre of mass and bounding box, from the leaves up."""
    leaves = len(nodes) // 2
    for node in range(len(nodes) - 1, 0, -1):
        start, stop = (node - leaves) * len(order) // leaves, (node - leaves + 1) * len(order) // leaves
        left, right = 2 * node, 2 * node + 1
        mass = np.float32(stop - start) if node >= leaves else nodes[left, MASS] + nodes[right, MASS]
        squared_size = np.float32(0)
        for axis in range(3):
            if node >= leaves:
                total = np.float32(0)
                low = high = points[order[start], axis]
                for place in range(start, stop):
                    value = points[order[place], axis]
                    total, low, high = total + value, min(low, value), max(high, value)
            else:
                total = nodes[left, axis] * nodes[left, MASS] + nodes[right, axis] * nodes[right, MASS]
                low = min(nodes[left, LOW + axis], nodes[right, LOW + axis])
                high = max(nodes[left, HIGH + axis], nodes[right, HIGH + axis])
            nodes[node, CENTRE + axis], nodes[node, LOW + axis], nodes[node, HIGH + axis] = total / mass, low, high
            squared_size += (high - low) * (high - low)
        nodes[node, MASS], nodes[node, SQUARED_SIZE] = mass, squared_size


@kernel(error_model="numpy", fastmath=True)
def repel(
    points: np.ndarray,
    order: np.ndarray,
    nodes: np.ndarray,
    first_leaf: int,
    last_leaf: int,
    angle: float,
    sources: np.ndarray,
    forces: np.ndarray,
) -> None:
    """For the points of these leaves, write sum q^2 (y_i - y_j) and then sum q to `forces`, where q = 1 / (1 + d^2).

    `sources` is scratch space, 4 x n, for the coordinates and masses of everything that acts on one leaf.
    """
    leaves = len(nodes) // 2
    zero, one, squared_angle = np.float32(0), np.float32(1), np.float32(angle * angle)
    for leaf in range(first_leaf, last_leaf):
        own, node, count = leaves + leaf, 1, 0
        while node:
            # The kernel is flat within a unit of distance, so a box well under that size never needs opening.
            gap = one
            for axis in range(3):
                centre = nodes[node, CENTRE + axis]
                outside = centre - min(max(centre, nodes[own, LOW + axis]), nodes[own, HIGH + axis])
                gap += outside * outside
            if nodes[node, SQUARED_SIZE] < squared_angle * gap:
                for axis in range(3):
                    sources[axis, count] = nodes[node, CENTRE + axis]
                sources[3, count] = nodes[node, MASS]
                count += 1
            elif node < leaves:
                node *= 2
                continue
            else:
                start = (node - leaves) * len(order) // leaves
                for place in range(start, start + int(nodes[node, MASS])):
                    for axis in range(3):
                        sources[axis, count] = points[order[place], axis]
                    sources[3, count] = one
                    count += 1
            while node & 1:  # climb to the next subtree on the right; past the root, node is 0
                node >>= 1
            node += node > 0
        for place in range(leaf * len(order) // leaves, (leaf + 1) * len(order) // leaves):
            point = order[place]
            x, y, z = points[point, 0], points[point, 1], points[point, 2]
            force_x = force_y = force_z = total = zero
            for source in range(count):
                dx, dy, dz = x - sources[0, source], y - sources[1, source], z - sources[2, source]
                similarity = one / (one + dx * dx + dy * dy + dz * dz)
                weighted = sources[3, source] * similarity
                total += weighted
                weighted *= similarity
                force_x, force_y, force_z = force_x + weighted * dx, force_y + weighted * dy, force_z + weighted * dz
            forces[point, 0], forces[point, 1], forces[point, 2] = force_x, force_y, force_z
            forces[point, 3] = total - one  # less the point's similarity to itself


@kernel(error_model="numpy", fastmath=True)
def attract(
    points: np.ndarray,
    starts: np.ndarray,
    others: np.ndarray,
    affinities: np.ndarray,
    first: int,
    last: int,
    forces: np.ndarray,
) -> None:
    """Write sum p q (y_i - y_j) for these points, given P in compressed rows with unsigned indices."""
    zero, one = np.float32(0), np.float32(1)
    for point in range(first, last):
        x, y, z = points[point, 0], points[point, 1], points[point, 2]
        force_x = force_y = force_z = zero
        for edge in range(starts[point], starts[point + 1]):
            other = others[edge]
            dx, dy, dz = x - points[other, 0], y - points[other, 1], z - points[other, 2]
            pull = affinities[edge] / (one + dx * dx + dy * dy + dz * dz)
            force_x, force_y, force_z = force_x + pull * dx, force_y + pull * dy, force_z + pull * dz
        forces[point, 0], forces[point, 1], forces[point, 2] = force_x, force_y, force_z
