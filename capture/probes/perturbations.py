"""Perturbed copies of the training probe: inputs of the same kind that the network has not memorised.

Images get two. A warp is hard for fully connected networks and mild for convolutional ones, and swapped detail is
the other way round, so one of them tends to turn before the test loss does and the other after it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from ...common.errors import InputError

Perturbation = Callable[[Any], Any]
Perturb = bool | Perturbation | Mapping[str, Perturbation]

PERTURBED_ROWS = 2000
_WARP = 0.05  # the deviation of a point's move, as a share of the image's side
_WARP_POINTS = 4  # along each side
_OUTLINE_VARIANCE = 0.8
_MOST_COMPONENTS = 100
_SAME_IMAGE = 0.01  # a distance between outlines, as a share of the typical one
_SMALLEST_SIDE = 8
_MOST_CHANNELS = 4
# Pixels next to each other must differ less than distant ones by this factor for an array to count as images.
_ROUGHNESS_LIMIT = 0.9


@dataclass(frozen=True)
class _Layout:
    """How one sample's values form an image."""

    channels: int
    height: int
    width: int
    channels_last: bool = False

    def as_nchw(self, batch: torch.Tensor) -> torch.Tensor:
        if self.channels_last:
            return batch.reshape(-1, self.height, self.width, self.channels).permute(0, 3, 1, 2)
        return batch.reshape(-1, self.channels, self.height, self.width)

    def like(self, images: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        values = images.permute(0, 2, 3, 1) if self.channels_last else images
        return _like(values, batch)


def _like(values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(batch).copy_((values if batch.is_floating_point() else values.round()).reshape(batch.shape))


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
    layout = _find_layout(examples, image_shape) if perturb and isinstance(examples, torch.Tensor) else None
    if not layout:
        return {}
    return {"perturbed_warp": partial(_warp, layout=layout), "perturbed_detail": _DetailSwap(examples)}


@torch.autocast("cpu", enabled=False)
def _warp(batch: torch.Tensor, layout: _Layout) -> torch.Tensor:
    """Bend each image smoothly, by moving a few points at random. Its edge is repeated into any gap."""
    images = layout.as_nchw(batch).float()
    moves = torch.randn(len(images), 2, _WARP_POINTS, _WARP_POINTS, dtype=images.dtype, device=images.device)
    moves = functional.interpolate(moves, (layout.height, layout.width), mode="bicubic", align_corners=True)
    identity = torch.eye(2, 3).to(images)[None]
    places = functional.affine_grid(identity, [1, *images.shape[1:]], align_corners=False)  # from -1 to 1
    places = places + 2 * _WARP * moves.permute(0, 2, 3, 1)
    # Whole pixels wherever the moves are that large, since interpolation would also blur.
    mode = "nearest" if _WARP * min(layout.height, layout.width) >= 1 else "bilinear"
    return layout.like(functional.grid_sample(images, places, mode, "border", align_corners=False), batch)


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
        return _like(rows.clamp_(*self._range), batch)


def _find_layout(examples: torch.Tensor, image_shape: Sequence[int] | None) -> _Layout | None:
    shape = tuple(examples.shape[1:])
    if image_shape is not None:
        layout = _layout_of(tuple(image_shape))
        if not layout or math.prod(image_shape) != math.prod(shape):
            raise InputError(
                f"image_shape {tuple(image_shape)} does not describe inputs of shape {shape}: give (height, width), "
                f"(channels, height, width) or (height, width, channels), with sides of {_SMALLEST_SIDE} or more."
            )
        return layout
    if not (examples.is_floating_point() or examples.dtype == torch.uint8):
        return None  # token numbers
    if len(shape) == 3:
        return _layout_of(shape)
    # Tables and sequences have these shapes too, so only the values can tell.
    shapes = [shape]
    if len(shape) == 1:
        grey, colour = math.isqrt(shape[0]), math.isqrt(shape[0] // 3)
        shapes = [(grey, grey), (3, colour, colour), (colour, colour, 3)]
    layouts = [_layout_of(candidate) for candidate in shapes if math.prod(candidate) == math.prod(shape)]
    roughness = {layout: _roughness(layout.as_nchw(examples[:256]).float()) for layout in layouts if layout}
    smooth = [layout for layout, value in roughness.items() if value < _ROUGHNESS_LIMIT]
    return min(smooth, key=roughness.__getitem__, default=None)


def _layout_of(shape: tuple[int, ...]) -> _Layout | None:
    if len(shape) == 2:
        layout = _Layout(1, *shape)
    elif len(shape) != 3:
        return None
    elif shape[2] <= _MOST_CHANNELS < shape[0]:
        layout = _Layout(shape[2], shape[0], shape[1], channels_last=True)
    else:
        layout = _Layout(shape[0], shape[1], shape[2])
    return layout if min(layout.height, layout.width) >= _SMALLEST_SIDE else None


def _roughness(images: torch.Tensor) -> float:
    """How much neighbours differ along the rougher axis, relative to pixels half a row apart. NaN for one image."""
    images = (images - images.mean(0)) / images.std(0, correction=0).clamp(min=1e-12)
    half = images.shape[3] // 2
    distant = (images[..., half:] - images[..., :-half]).square().mean()
    return float(max(images.diff(dim=axis).square().mean() for axis in (2, 3)) / distant)
