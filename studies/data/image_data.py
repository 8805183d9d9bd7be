"""A labelled set of images in memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import xxhash

from ...common.errors import InputError


@dataclass(frozen=True)
class ImageData:
    """A labelled set of images. Its classes are mixed, so the first rows are a fair sample.

    Args:
        train_images, test_images: float32 from 0 to 1, by sample, channel, height and width.
        train_labels, test_labels: Class numbers.
        class_names: In the order of those numbers.
        source: What the images were read from, in words.

    Example:
        >>> data = image_folder("images", (1, 8, 8))
        >>> data.train_images.shape[1:], data.class_names[data.train_labels.max()]
        ((1, 8, 8), 'zero')
    """

    train_images: np.ndarray
    train_labels: np.ndarray
    test_images: np.ndarray
    test_labels: np.ndarray
    class_names: list[str]
    source: str = "arrays"

    @classmethod
    def from_bytes(
        cls,
        train: tuple[np.ndarray, np.ndarray],
        test: tuple[np.ndarray, np.ndarray],
        class_names: list[str],
        source: str,
    ) -> Self:
        """Internal: `train` and `test` are each images as uint8, and their labels."""
        return cls(
            train[0] / np.float32(255),
            train[1].astype(np.int64),
            test[0] / np.float32(255),
            test[1].astype(np.int64),
            class_names,
            source,
        )

    def subset(
        self, classes: int | None = None, train_per_class: int | None = None, test_per_class: int | None = None
    ) -> Self:
        """A smaller data set. None takes all.

        Args:
            classes: Keep the first so many classes.
            train_per_class, test_per_class: Keep the first so many images of each class.

        Example:
            >>> len(image_folder("images").subset(train_per_class=5).train_labels)
            10
        """
        sizes = {"classes": classes, "train_per_class": train_per_class, "test_per_class": test_per_class}
        for name, size in sizes.items():
            if size is not None and size < 1:
                raise InputError(f"{name} must be 1 or more, or None for all, not {size}.")
        names = self.class_names[:classes]
        train = _first_of_each(self.train_labels, len(names), train_per_class)
        test = _first_of_each(self.test_labels, len(names), test_per_class)
        return replace(
            self,
            train_images=self.train_images[train],
            train_labels=self.train_labels[train],
            test_images=self.test_images[test],
            test_labels=self.test_labels[test],
            class_names=names,
        )

    def transformed(self, transform: Callable[[np.ndarray], np.ndarray]) -> Self:
        """A copy with `transform` applied to each image, of training and test data alike.

        Example:
            >>> control = image_folder("images").transformed(ShuffleBytes())
        """
        train, test = (
            np.stack([transform(image) for image in images]) for images in (self.train_images, self.test_images)
        )
        return replace(self, train_images=train, test_images=test)

    @cached_property
    def fingerprint(self) -> str:
        """A checksum of the images and labels."""
        digest = xxhash.xxh3_64()
        for array in (self.train_images, self.train_labels, self.test_images, self.test_labels):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def _first_of_each(labels: np.ndarray, classes: int, count: int | None) -> np.ndarray:
    return np.sort(np.concatenate([np.flatnonzero(labels == number)[:count] for number in range(classes)]))
