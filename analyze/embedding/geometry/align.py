"""Keeps a frame of a trajectory from flipping, spinning or swapping axes against the one before."""

import numpy as np

from ..job import Layout

# Movement is Procrustes disparity. The best axes may exceed the calmest ones' by this factor, and by this amount.
_MOVEMENT_FACTOR, _MOVEMENT_EXCESS = 100, 0.02


def rotation_towards(coords: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """The rotation or mirroring about the origin by which `coords` fit `previous` best."""
    left, _, right = np.linalg.svd(coords.T.astype(float) @ (previous - previous.mean(axis=0, dtype=float)))
    return left @ right


def steady_axes(layout: Layout, previous: np.ndarray) -> tuple[np.ndarray, float]:
    """The picture's axes as mixtures of the layout's, and the share of the best axes' strength that they hold.

    When the last axis shown and the first one hidden are nearly equally strong, a slight change in the data swaps
    them and redraws the picture. So the choice leans towards the previous frame, as little as avoids that.
    """
    assert layout.strengths is not None
    dims = previous.shape[1]
    centred = layout.coords - layout.coords.mean(axis=0, dtype=float)
    previous = previous - previous.mean(axis=0, dtype=float)
    gram, overlap = centred.T @ centred, centred.T @ (previous / np.linalg.norm(previous))
    calmest = np.linalg.qr(np.linalg.lstsq(gram, overlap, rcond=1e-6)[0]).Q
    strengths = layout.strengths / layout.strengths[:dims].sum()

    leanings = np.concatenate([[0], np.geomspace(1e-4, 1e4, 97)])[:, None, None]
    planes = np.linalg.eigh(np.diag(strengths) + leanings * (calmest @ calmest.T)).eigenvectors[:, :, -dims:]
    kept = (planes**2).sum(axis=2) @ strengths
    fit = np.linalg.svd(planes.mT @ overlap, compute_uv=False).sum(axis=1)
    movement = (1 - fit**2 / np.linalg.trace(planes.mT @ gram @ planes)).clip(min=1e-9)
    movement[kept < layout.least_strength] = np.inf
    chosen = np.argmax(movement <= min(_MOVEMENT_FACTOR * movement.min(), movement.min() + _MOVEMENT_EXCESS))
    return planes[chosen], float(kept[chosen])
