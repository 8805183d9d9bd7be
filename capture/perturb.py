"""Perturbed copies of the training probe: inputs of the same kind that the network has not memorised.

How strong a change is needed depends on the network and on its augmentation, so images get a ladder of four
shifts, and the analysis picks the strength afterwards.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from ..store.errors import InputError

Perturbation = Callable[[Any], Any]
Perturb = bool | Perturbation | Mapping[str, Perturbation]

PERTURBED_ROWS = 2000
_SHIFTS = (1 / 32, 1 / 16, 1 / 8, 1 / 4)  # as shares of the image's shorter side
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
        return torch.empty_like(batch).copy_(values.reshape(batch.shape))


def perturbations(perturb: Perturb, examples: Any, image_shape: Sequence[int] | None = None) -> dict[str, Perturbation]:
    """The functions that `perturb` stands for, by the prefix of their series.

    `examples` is a batch of the training probe's inputs, a few hundred where there are so many. True gives the
    ladder of shifts if they are images, and nothing if not. Each function draws from torch's random state.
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
    distances = [share * min(layout.height, layout.width) for share in _SHIFTS]
    distances = [round(distance) if distance >= 0.75 else round(distance, 2) for distance in distances]
    return {f"perturbed_{distance:g}px": partial(_shift, layout=layout, distance=distance) for distance in distances}


def _shift(batch: torch.Tensor, layout: _Layout, distance: float) -> torch.Tensor:
    """Move each image by `distance` pixels in a random direction, repeating its edge into the gap."""
    angles = torch.rand(len(batch), device="cpu") * math.tau
    offsets = torch.stack([angles.sin(), angles.cos()]).to(batch.device) * distance
    images = layout.as_nchw(batch)
    for axis, offset in zip((2, 3), offsets, strict=True):
        if distance >= 1:  # whole pixels, since interpolation would also blur
            images = _move(images, axis, offset.round())
        else:
            moved = _move(images, axis, offset.sign())
            images = torch.lerp(images.float(), moved.float(), offset.abs().float().view(-1, 1, 1, 1))
    return layout.like(images if batch.is_floating_point() or distance >= 1 else images.round(), batch)


def _move(images: torch.Tensor, axis: int, offsets: torch.Tensor) -> torch.Tensor:
    size = images.shape[axis]
    sources = (torch.arange(size, device=images.device) - offsets.long()[:, None]).clamp(0, size - 1)
    shape = (-1, 1, size, 1) if axis == 2 else (-1, 1, 1, size)
    return images.gather(axis, sources.view(shape).expand(images.shape))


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
