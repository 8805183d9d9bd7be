"""Perturbed copies of the training probe: inputs of the same kind that the network has not memorised.

Images get two. A warp is hard for fully connected networks and mild for convolutional ones, and swapped detail is
the other way round, so one of them tends to turn before the test loss does and the other after it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from ...common.errors import InputError
from .images import ImageLayout, find_layout

Perturbation = Callable[[Any], Any]
Perturb = bool | Perturbation | Mapping[str, Perturbation]

PERTURBED_ROWS = 2000
_WARP = 0.05  # the deviation of a point's move, as a share of the image's side
_WARP_POINTS = 4  # along each side
_OUTLINE_VARIANCE = 0.8
_MOST_COMPONENTS = 100
_SAME_IMAGE = 0.01  # a distance between outlines, as a share of the typical one


def perturbations(perturb: Perturb, examples: Any, image_shape: Sequence[int] | None = None) -> dict[str, Perturbation]:
    """The functions that `perturb` stands for, by the prefix of their series.

    `examples` is a sample of the training probe's inputs. True gives the warp and the swap of detail if they are
    images, and nothing if not. This function, and those that it returns, draw from torch's random state.
    """
    if isinstance(perturb, Mapping) and all(map(callable, perturb.values())):
        return {f"perturbed_{name}": function for name, function in perturb.items()}
    if callable(perturb):
        return {"perturbed": perturb}
    if not isinstance(perturb, bool):
        raise InputError(
            "perturb must be True, False, a function from a batch of inputs to another, or a dict of such."
        )
    layout = find_layout(examples, image_shape) if perturb and isinstance(examples, torch.Tensor) else None
    if not layout:
        return {}
    return {"perturbed_warp": partial(_warp, layout=layout), "perturbed_detail": _DetailSwap(examples)}


@torch.autocast("cpu", enabled=False)
def _warp(batch: torch.Tensor, layout: ImageLayout) -> torch.Tensor:
    """Bend each image smoothly, by moving a few points at random. Its edge is repeated into any gap."""
    images = layout.as_nchw(batch).float()
    moves = torch.randn(len(images), 2, _WARP_POINTS, _WARP_POINTS, dtype=images.dtype, device=images.device)
    moves = functional.interpolate(moves, (layout.height, layout.width), mode="bicubic", align_corners=True)
    identity = torch.eye(2, 3, dtype=images.dtype, device=images.device)[None]
    places = functional.affine_grid(identity, [1, *images.shape[1:]], align_corners=False)  # from -1 to 1
    places = places + 2 * _WARP * moves.permute(0, 2, 3, 1)
    # Whole pixels wherever the moves are that large, since interpolation would also blur.
    mode = "nearest" if _WARP * min(layout.height, layout.width) >= 1 else "bilinear"
    warped = functional.grid_sample(images, places, mode, "border", align_corners=False)
    return _shaped_like(batch, warped.permute(0, 2, 3, 1) if layout.channels_last else warped)


def _shaped_like(batch: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(batch).copy_((values if batch.is_floating_point() else values.round()).reshape(batch.shape))


class _DetailSwap:
    """Keeps each image's outline, and gives it the detail of the example whose outline is most like it.

    The outline is what the examples' leading principal components hold, and the detail is the rest.
    """

    @torch.autocast("cpu", enabled=False)
    def __init__(self, examples: torch.Tensor) -> None:
        rows = examples.flatten(1).float().nan_to_num(0, 0, 0)
        self._range = float(rows.min()), float(rows.max())
        self._mean = rows.mean(0)
        rows -= self._mean
        _, sizes, components = torch.svd_lowrank(rows, min(_MOST_COMPONENTS, *rows.shape))
        count = int((sizes.square().cumsum(0) < _OUTLINE_VARIANCE * rows.norm() ** 2).sum()) + 1
        self._components = components[:, :count].contiguous()
        self._outlines = rows @ self._components
        self._details = rows.addmm_(self._outlines, self._components.T, alpha=-1)

    @torch.autocast("cpu", enabled=False)
    def __call__(self, batch: torch.Tensor) -> torch.Tensor:
        outlines = (batch.flatten(1).float() - self._mean) @ self._components
        distances = torch.cdist(outlines, self._outlines)
        distances[distances <= _SAME_IMAGE * self._outlines.norm(dim=1).mean()] = math.inf
        rows = self._details[distances.argmin(1)].addmm_(outlines, self._components.T) + self._mean
        return _shaped_like(batch, rows.clamp_(*self._range))
