"""The t-SNE gradient, with q = 1 / (1 + d^2). Repulsion is by Barnes-Hut, with one walk for a branch of leaves."""

from typing import NamedTuple

import numpy as np

from ...compiled import kernel
from .edges import Edges, follow
from .lanes import WIDTH, Axes, load, repeat, squared_length, store
from .tree import Shape


class Bodies(NamedTuple):
    """The tree's nodes, and after them the points in its order. Any of them can act as one mass."""

    centres: Axes
    masses: np.ndarray
    lows: Axes  # of the nodes' bounding boxes
    highs: Axes
    squared_sizes: np.ndarray


@kernel(error_model="numpy", fastmath=True)
def summarise(points: Axes, order: np.ndarray, shape: Shape, bodies: Bodies) -> None:
    """Fill in `bodies` from the leaves up."""
    nodes, masses = len(shape.leaves), bodies.masses
    bodies.squared_sizes[:] = 0
    for axis in range(len(points)):
        values, centres, lows, highs = points[axis], bodies.centres[axis], bodies.lows[axis], bodies.highs[axis]
        for node in range(nodes - 1, -1, -1):
            if shape.leaves[node] == 1:
                start = WIDTH * shape.first_leaf[node]
                total = np.float32(0)
                low = high = values[order[start]]
                for place in range(start, min(start + WIDTH, len(order))):
                    value = centres[nodes + place] = values[order[place]]
                    total, low, high = total + value, min(low, value), max(high, value)
            else:
                left, right = node + 1, node + 2 * shape.leaves[node + 1]
                total = centres[left] * masses[left] + centres[right] * masses[right]
                low, high = min(lows[left], lows[right]), max(highs[left], highs[right])
            centres[node], lows[node], highs[node] = total / masses[node], low, high
            bodies.squared_sizes[node] += (high - low) * (high - low)


@kernel(error_model="numpy", fastmath=True, inline="always")
def _is_far(bodies: Bodies, node: int, target: int, squared_angle: float) -> bool:
    """Whether `node` may act on all of `target` as one mass."""
    # The kernel is flat within a unit of distance, so a box well under that size never needs opening.
    gap = np.float32(1)
    for axis in range(len(bodies.centres)):
        centre = bodies.centres[axis][node]
        outside = centre - min(max(centre, bodies.lows[axis][target]), bodies.highs[axis][target])
        gap += outside * outside
    return bodies.squared_sizes[node] < squared_angle * gap


@kernel(error_model="numpy", fastmath=True)
def repel(
    bodies: Bodies,
    shape: Shape,
    branches: np.ndarray,
    angle: float,
    scratch: np.ndarray,
    forces: Axes,
    totals: np.ndarray,
) -> int:
    """Write sum q^2 (y_i - y_j) and sum q for the points of these branches, in the tree's order.

    `scratch` has two rows as long as `bodies`. Returns the work: the bodies that were tested or acted, over all leaves.
    """
    nodes, squared_angle, sources, near = len(shape.leaves), np.float32(angle * angle), scratch[0], scratch[1]
    work = 0
    for branch in branches:
        node = far_count = near_count = 0
        while node < nodes:
            if _is_far(bodies, node, branch, squared_angle):
                sources[far_count] = node
                far_count += 1
                node += 2 * shape.leaves[node] - 1
            else:
                near[near_count] = node
                near_count += shape.leaves[node] == 1
                node += 1
        for leaf in range(branch, branch + 2 * shape.leaves[branch] - 1):
            if shape.leaves[leaf] > 1:
                continue
            count = far_count
            for index in range(near_count):  # with no branch, which would be mispredicted
                node = near[index]
                is_far = _is_far(bodies, node, leaf, squared_angle)
                first = node if is_far else nodes + WIDTH * shape.first_leaf[node]
                for lane in range(WIDTH):
                    sources[np.uint64(count + lane)] = first + lane
                count += 1 if is_far else WIDTH
            start = WIDTH * shape.first_leaf[leaf]
            here = load(bodies.centres, nodes + start)
            force = 0 * here
            total = squared_length(force)
            for index in range(count):
                offset = here - repeat(bodies.centres, sources[index])
                similarity = 1 / (1 + squared_length(offset))
                weighted = repeat(bodies.masses, sources[index]) * similarity
                total += weighted
                force += weighted * similarity * offset
            store(forces, start, force)
            store(totals, start, total - 1)  # less each point's similarity to itself
            work += count + near_count
    return work


@kernel(error_model="numpy", fastmath=True)
def attract(points: Axes, edges: Edges, first_block: int, last_block: int, forces: Axes) -> None:
    """Write sum p q (y_i - y_j) for the points of these blocks."""
    for block in range(first_block, last_block):
        here = load(points, WIDTH * block)
        force = 0 * here
        for edge in range(edges.starts[block], edges.starts[block + 1], WIDTH):
            there, affinity = follow(edges, edge, points)
            offset = here - there
            force += affinity / (1 + squared_length(offset)) * offset
        store(forces, WIDTH * block, force)


@kernel(error_model="numpy", fastmath=True)
def advance(points: np.ndarray, gradient: np.ndarray, velocity: np.ndarray, gains: np.ndarray, rate: float) -> None:
    """One step of descent with momentum. A coordinate's gain grows for as long as it keeps its direction."""
    momentum, longest = np.float32(0.8), np.float32(5)
    for each in range(len(points)):
        is_onward = velocity[each] * gradient[each] < 0
        gain = gains[each] + np.float32(0.2) if is_onward else np.float32(0.8) * gains[each] + np.float32(0.01)
        step = min(max(momentum * velocity[each] - np.float32(rate) * gain * gradient[each], -longest), longest)
        gains[each], velocity[each] = gain, step
        points[each] += step


@kernel(error_model="numpy", fastmath=True)
def combine(gradient: Axes, exaggeration: float, repulsion: Axes, totals: np.ndarray, order: np.ndarray) -> None:
    """Turn the attraction in `gradient` into a quarter of the gradient."""
    total = 0.0
    for place in range(len(order)):
        total += totals[place]
    scale = np.float32(1 / max(total, 1e-12))
    for axis in range(len(gradient)):
        forces, pushes = gradient[axis], repulsion[axis]
        for place, point in enumerate(order):
            forces[point] = np.float32(exaggeration) * forces[point] - scale * pushes[place]
