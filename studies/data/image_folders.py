"""A data set from image files, in a folder for each split and class."""

import math
import os
from pathlib import Path

import numpy as np
from PIL import Image

from ...common.errors import InputError
from .image_data import ImageData

_TEST_FOLDERS = ("test", "val", "valid", "validation")
_MOST_VALUES = 2**31  # 8 GB as float32


def is_image_folder(folder: Path) -> bool:
    return (folder / "train").is_dir()


def image_folder(folder: Path | str, shape: tuple[int, int, int] = (3, 32, 32)) -> ImageData:
    """Your own images as a data set, in memory: up to 2^31 values, or 699,050 colour images of 32 by 32.

    Args:
        folder: Holds train/CLASS/ and test/CLASS/ (or val/CLASS/), with the same classes. Images of more than 8 bits
            a channel are refused.
        shape: The channels (1 or 3), height and width that every image is brought to.

    Example:
        >>> data = image_folder("images", (1, 16, 16))
        >>> data.class_names, data.source
        (['one', 'zero'], 'an image folder, resized to 16 x 16')
    """
    from ...capture import images_by_class

    folder = Path(os.path.expanduser(folder))
    test = next(filter(Path.is_dir, (folder / name for name in _TEST_FOLDERS)), None)
    if not is_image_folder(folder) or not test:
        raise InputError(f"{folder} is not an image folder: it needs train/CLASS/ and test/CLASS/ folders of images.")
    if len(shape) != 3 or shape[0] not in (1, 3) or min(shape) < 1:
        raise InputError(f"shape must be (1 or 3 channels, height, width), not {shape}.")
    found = {
        root: {name: paths for name, paths in images_by_class(root).items() if paths}
        for root in (folder / "train", test)
    }
    classes = list(found[folder / "train"])
    if len(classes) < 2 or list(found[test]) != classes:
        raise InputError(f"{folder / 'train'} and {test} must hold images in the same two or more class folders.")
    count = sum(len(paths) for by_class in found.values() for paths in by_class.values())
    if count * math.prod(shape) > _MOST_VALUES:
        raise InputError(
            f"{folder} holds {count:,} images: give at most {_MOST_VALUES // math.prod(shape):,} of this size."
        )
    remarks: set[str] = set()
    splits = []
    for root, by_class in found.items():
        files = [(root / path, label) for label, paths in enumerate(by_class.values()) for path in paths]
        files = [files[index] for index in np.random.default_rng(0).permutation(len(files))]
        splits.append(
            (np.stack([_pixels(path, shape, remarks) for path, _ in files]), np.array([label for _, label in files]))
        )
    return ImageData.from_bytes(
        splits[0], splits[1], list(map(str, classes)), ", ".join(["an image folder", *sorted(remarks)])
    )


def _pixels(path: Path, shape: tuple[int, int, int], remarks: set[str]) -> np.ndarray:
    channels, height, width = shape
    try:
        with Image.open(path) as opened:
            if opened.mode.startswith(("I", "F")):  # Pillow would clip these to white
                raise ValueError("it has more than 8 bits a channel")
            if opened.format == "JPEG":
                remarks.add("a lossy JPEG copy")
            image = opened.convert("L" if channels == 1 else "RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot use the image {path} ({error}): replace or remove it.") from error
    if image.size != (width, height):
        remarks.add(f"resized to {height} x {width}")
        image = image.resize((width, height))
    return np.ascontiguousarray(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1))
