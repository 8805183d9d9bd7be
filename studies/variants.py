"""Transforms that take the meaning out of images, as a control for memorisation (Pandey and Kumar, 2023).

Their randomness is seeded by the image itself. So an image becomes the same thing in every epoch and loader process,
which a network needs to memorise it, while training and test images get unrelated draws under one seed.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import torch
import xxhash
from PIL import Image

from ..common.errors import InputError


@dataclass(frozen=True)
class Variant(ABC):
    """Takes one image, as an array, a tensor or a Pillow image, and gives one of the same type and shape."""

    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise InputError(
                f"seed must be a whole number from 0 up, not {self.seed!r}: "
                f"make the transform first, as in {type(self).__name__}()(image)."
            )

    def __call__(self, image: Any) -> Any:
        if isinstance(image, Image.Image):
            return Image.frombytes(image.mode, image.size, self(np.asarray(_with_plain_bytes(image))).tobytes())
        if isinstance(image, torch.Tensor):
            plain = image.float() if image.dtype == torch.bfloat16 else image  # NumPy has no bfloat16
            return torch.from_numpy(self(plain.numpy(force=True))).to(image)
        if not isinstance(image, np.ndarray) or not 1 <= image.ndim <= 3 or image.dtype.kind not in "uif":
            raise InputError(
                f"{type(self).__name__} takes one image, as an array, a tensor or a Pillow image: "
                "for a batch, call it on each."
            )
        return self._change(image.ravel()).reshape(image.shape)

    def _own_random(self, values: np.ndarray) -> np.random.Generator:
        return np.random.default_rng([self.seed, xxhash.xxh3_64_intdigest(values.tobytes())])

    @abstractmethod
    def _change(self, values: np.ndarray) -> np.ndarray: ...


class ShuffleBytes(Variant):
    """Each image's values in an order of its own, across channels too. Only their histogram is left.

    It takes one image, as a Pillow image, an array or a tensor, and keeps its type and shape.

    Args:
        seed: With the image's own bytes, seeds the draw. So an image becomes the same in every epoch.

    Example:
        >>> shuffled = ShuffleBytes()(np.arange(6).reshape(2, 3))
        >>> shuffled.shape, sorted(shuffled.ravel().tolist())
        ((2, 3), [0, 1, 2, 3, 4, 5])
    """

    def _change(self, values: np.ndarray) -> np.ndarray:
        return self._own_random(values).permutation(values)


class PermuteBytes(Variant):
    """Every image's values in one and the same new order. Nothing is lost but which pixels are neighbours.

    It takes one image, as a Pillow image, an array or a tensor, and keeps its type and shape.

    Args:
        seed: Chooses the order.

    Example:
        >>> permute, image = PermuteBytes(), np.arange(6).reshape(2, 3)
        >>> np.array_equal(permute(image + 10), permute(image) + 10)
        True
    """

    def _change(self, values: np.ndarray) -> np.ndarray:
        return np.random.default_rng(self.seed).permutation(values)


class Noise(Variant):
    """Uniform random bytes in place of the image: 0 to 255 for integers, and 0 to 1 for floats.

    It takes one image, as a Pillow image, an array or a tensor, and keeps its type and shape.

    Args:
        seed: With the image's own bytes, seeds the draw. So an image becomes the same in every epoch.

    Example:
        >>> image = torch.zeros(3, 32, 32)
        >>> round(Noise()(image).mean().item(), 1), Noise()(image).equal(Noise()(image))
        (0.5, True)
    """

    def _change(self, values: np.ndarray) -> np.ndarray:
        noise = self._own_random(values).integers(0, 256, len(values))
        return (noise / 255 if values.dtype.kind == "f" else noise).astype(values.dtype)


def _with_plain_bytes(image: Image.Image) -> Image.Image:
    if image.mode in ("1", "P", "PA"):
        raise InputError(f"An image of mode {image.mode} has no plain bytes to change: convert it to RGB or L first.")
    return image
