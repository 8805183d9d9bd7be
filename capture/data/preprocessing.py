"""How an image becomes a model's input: as the model's own configuration says, or as the user does."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import nn

from ...common.errors import InputError

MAX_SIDE = 2**14

_INTERPOLATIONS = ("bilinear", "bicubic", "nearest", "lanczos", "box", "hamming")

Size = int | str | Sequence[int]


class ImageOptions(NamedTuple):
    resize: Size | None = None
    crop: Size | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    interpolation: str | None = None


class Preprocessing(NamedTuple):
    settings: Mapping[str, Any]  # recorded in the run
    apply: Callable[[Image.Image], torch.Tensor]


def stated_preprocessing(
    model: nn.Module,
    resize: Size,
    crop: Size | None,
    mean: Sequence[float],
    std: Sequence[float],
    interpolation: str,
) -> Preprocessing:
    """torchvision's Resize, CenterCrop, ToTensor and Normalize, to the bit."""
    size, window = _sides(resize, "--resize"), _sides(crop or "none", "--crop")
    if interpolation not in _INTERPOLATIONS:
        raise InputError(f"--interpolation is one of {', '.join(_INTERPOLATIONS)}, not {interpolation!r}.")
    if not {len(mean), len(std)} <= {1, 3} or not np.isfinite([*mean, *std]).all() or min(std) <= 0:
        raise InputError(
            "--mean and --std each take one number or three, such as 0.485,0.456,0.406, and std is over 0."
        )
    if max(*mean, *std) > 1:
        raise InputError("--mean and --std are for pixels scaled from 0 to 1: divide them by 255.")
    first = next((module for module in model.modules() if isinstance(module, nn.Conv2d | nn.Linear)), None)
    mode = "RGB" if 3 in (len(mean), len(std), getattr(first, "in_channels", None)) else "L"
    offsets, scales = (np.array(values, np.float32).reshape(-1, 1, 1) for values in (mean, std))
    resample = Image.Resampling[interpolation.upper()]

    def apply(image: Image.Image) -> torch.Tensor:
        if image.mode.startswith(("I", "F")):
            raise InputError("it has over 8 bits a channel, which would be clipped: load it in a --data function")
        image = image if image.mode == mode else image.convert(mode)
        if size:
            image = image.resize(_resized(image.size, size), resample)
        if window:
            height, width = window[0], window[-1]
            left, top = _margin(image.width - width), _margin(image.height - height)
            image = image.crop((left, top, left + width, top + height))
        pixels = np.asarray(image).reshape(image.height, image.width, -1).transpose(2, 0, 1)
        return torch.from_numpy((pixels.astype(np.float32, order="C") / 255 - offsets) / scales)

    settings = {"from": "options", "mode": mode, "resize": size or None, "crop": window or None}
    return Preprocessing(settings | {"interpolation": interpolation, "mean": list(mean), "std": list(std)}, apply)


def _sides(size: Size, option: str) -> list[int]:
    """No side, one, or the height and width."""
    text = str(size).lower() if isinstance(size, int | str) else "x".join(map(str, size))
    sides = [int(side) for side in re.findall(r"\d+", text)]
    if not re.fullmatch(r"none|\d+([x,]\d+)?", text) or not all(0 < side <= MAX_SIDE for side in sides):
        raise InputError(f"{option} takes a side of 1 to {MAX_SIDE:,} pixels, HEIGHTxWIDTH or none, not {text!r}.")
    return sides


def _resized(size: tuple[int, int], sides: list[int]) -> tuple[int, int]:
    """Width and height. One side alone is that of the shorter edge."""
    if len(sides) == 2:
        return sides[1], sides[0]
    width, height = size
    longer = int(sides[0] * max(size) / min(size))
    return (sides[0], longer) if width <= height else (longer, sides[0])


def _margin(spare: int) -> int:
    """Negative where the image is smaller than the crop, and is padded with black."""
    return round(spare / 2) if spare >= 0 else -(-spare // 2)
