"""Images as a data set: files in a folder for each class, or an array of pixels."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import Dataset

from ...common.errors import InputError
from ...common.threads import map_in_order
from ...common.thumbnails import THUMBNAIL_PIXELS
from ...store.series import role_from_name
from .base import ProbeFile, class_numbers
from .preprocessing import Preprocessing

_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".ppm", ".pgm", ".tif", ".tiff", ".webp", ".avif")
# Below this many pixels, decoding is mostly Python, and threads would only wait for each other.
_WORTH_THREADS = 96 * 96


def _listing(folder: str) -> tuple[list[str], list[str]]:
    """The names of the subfolders and of the images. What editors and archivers hide there is neither."""
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if not entry.name.startswith(".") and entry.name != "__MACOSX"]
    folders = sorted(entry.name for entry in visible if entry.is_dir())
    return folders, sorted(e.name for e in visible if e.name.lower().endswith(_SUFFIXES) and not e.is_dir())


def split_folders(root: Path, is_split: bool) -> dict[str, Path]:
    """The subfolders such as `train` and `val`, if `root` is divided so. `is_split`: its own name is such."""
    folders, _ = _listing(str(root))
    splits = {name: root / name for name in folders if role_from_name(name)}
    # One class may be called "train", as in Pascal VOC, but a class holds images where a split holds folders.
    holds_classes = any(not _listing(str(path))[1] for path in splits.values())
    divided = holds_classes or (len(splits) == len(folders) and not is_split)
    return splits if divided else {}


def images_by_class(root: Path) -> dict[str | None, list[str]]:
    """Internal: paths relative to `root`, in torchvision's order. Images with no class folder come under None."""
    folders, loose = _listing(str(root))
    visited: set[str] = set()

    def below(relative: str) -> list[str]:
        if (real := os.path.realpath(root / relative)) in visited:
            return []
        visited.add(real)
        inner, images = _listing(real)
        return [f"{relative}/{name}" for name in images] + [p for name in inner for p in below(f"{relative}/{name}")]

    found: dict[str | None, list[str]] = {name: below(name) for name in folders}
    if any(found.values()) and loose:
        raise InputError(f"{root} holds both class folders and loose images, such as {loose[0]}: move those out.")
    if not any(found.values()) and not loose:
        raise InputError(f"{root} holds no images: expected {root / 'CLASS' / 'NAME.jpg'} and the like.")
    return {None: loose} if loose else found


class _Originals:
    """The images as they were before any preparation, each opened when it is asked for."""

    def __init__(self, open_image: Callable[[int], Image.Image]) -> None:
        self._open_image = open_image

    def __getitem__(self, index: int) -> Image.Image:
        with self._open_image(index) as image:
            image.draft("RGB", (THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))  # a JPEG is then decoded small
            return image.copy()


class Images(Dataset):
    """Gives (input, label), or the input alone. `open_image` takes a row number."""

    def __init__(
        self,
        open_image: Callable[[int], Image.Image],
        sample_ids: Sequence[str] | np.ndarray,
        labels: np.ndarray | None,
        preprocessing: Preprocessing,
        source: Path,
    ) -> None:
        self.sample_ids, self.previews = sample_ids, _Originals(open_image)
        self._open_image, self._labels, self._apply, self._source = open_image, labels, preprocessing.apply, source
        self._first: tuple[int, torch.Size] | None = None
        self._pixels = 0

    def __len__(self) -> int:
        return len(self.sample_ids)

    def __getitem__(self, index: int) -> Any:
        try:
            with self._open_image(index) as image:
                self._pixels = image.width * image.height
                inputs = self._apply(image)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise InputError(f"Cannot use the image {self.sample_ids[index]} of {self._source} ({error}).") from error
        other, shape = self._first = self._first or (index, inputs.shape)
        if inputs.shape != shape:
            raise InputError(
                f"The images {self.sample_ids[other]} and {self.sample_ids[index]} of {self._source} differ in size: "
                "give --resize HEIGHTxWIDTH, or --crop, as in training."
            )
        return inputs if self._labels is None else (inputs, self._labels[index])

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        first = self[indices[0]]
        threads = None if max(self._pixels, self._first[1][1:].numel()) >= _WORTH_THREADS else 1  # type: ignore[index]
        return [first, *map_in_order(self.__getitem__, indices[1:], threads)]


class ImageFolder(ProbeFile):
    holds_images = True

    def __init__(self, root: Path) -> None:
        self._root, self._found = root, images_by_class(root)
        self.named_labels = [name for name in self._found if name is not None]

    def data_set(self, model: nn.Module, classes: list[str] | None, images: Preprocessing | None) -> Images:
        assert images
        paths = [path for group in self._found.values() for path in group]
        labels = [name for name in self.named_labels for _ in self._found[name]]
        numbers = np.array(class_numbers(labels, classes)) if labels else None
        return Images(lambda row: Image.open(os.path.join(self._root, paths[row])), paths, numbers, images, self._root)
