"""A labelled set of images in memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import xxhash


@dataclass(frozen=True)
class ImageData:
    """Images as float32 (samples, channels, height, width) from 0 to 1, and labels as class numbers.

    Classes are mixed, so the first rows are a fair sample. `source` says what the images were read from.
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
        """`train` and `test` are each images as uint8, and their labels."""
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
        """The first so many classes, with at most so many images of each. None takes all."""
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
        """With `transform` applied to each image, of training and test data alike."""
        train, test = (
            np.stack([transform(image) for image in images]) for images in (self.train_images, self.test_images)
        )
        return replace(self, train_images=train, test_images=test)

    @cached_property
    def fingerprint(self) -> str:
        digest = xxhash.xxh3_64()
        for array in (self.train_images, self.train_labels, self.test_images, self.test_labels):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def _first_of_each(labels: np.ndarray, classes: int, count: int | None) -> np.ndarray:
    return np.sort(np.concatenate([np.flatnonzero(labels == number)[:count] for number in range(classes)]))
