"""Recognises a batch of images, however its axes are arranged."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ...common.errors import InputError

_SMALLEST_SIDE = 8
_MOST_CHANNELS = 4
# Pixels next to each other must differ less than distant ones by this factor for an array to count as images.
_ROUGHNESS_LIMIT = 0.9


@dataclass(frozen=True)
class ImageLayout:
    """How one sample's values form an image."""

    channels: int
    height: int
    width: int
    channels_last: bool = False

    def as_nchw(self, batch: torch.Tensor) -> torch.Tensor:
        if self.channels_last:
            return batch.reshape(-1, self.height, self.width, self.channels).permute(0, 3, 1, 2)
        return batch.reshape(-1, self.channels, self.height, self.width)


def find_layout(examples: torch.Tensor, image_shape: Sequence[int] | None) -> ImageLayout | None:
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


def _layout_of(shape: tuple[int, ...]) -> ImageLayout | None:
    if len(shape) == 2:
        layout = ImageLayout(1, *shape)
    elif len(shape) != 3:
        return None
    elif shape[2] <= _MOST_CHANNELS < shape[0]:
        layout = ImageLayout(shape[2], shape[0], shape[1], channels_last=True)
    else:
        layout = ImageLayout(shape[0], shape[1], shape[2])
    return layout if min(layout.height, layout.width) >= _SMALLEST_SIDE else None


def _roughness(images: torch.Tensor) -> float:
    """How much neighbours differ along the rougher axis, relative to pixels half a row apart. NaN for one image."""
    images = (images - images.mean(0)) / images.std(0, correction=0).clamp(min=1e-12)
    half = images.shape[3] // 2
    distant = (images[..., half:] - images[..., :-half]).square().mean()
    return float(max(images.diff(dim=axis).square().mean() for axis in (2, 3)) / distant)
