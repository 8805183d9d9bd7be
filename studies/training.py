"""A plain training loop for multilayer perceptrons, and the settings that the demo runs it with."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from .datasets import ImageData


@dataclass(frozen=True)
class Setting:
    widths: tuple[int, ...]
    epochs: int
    learning_rate: float
    batch_size: int
    initial_std: float
    train_samples: int
    momentum: float = 0.9
    wrong_labels: float = 0.0  # the share of training labels that are replaced by another class
    seed: int = 0


# Wang, Ge, Liu and Li (2021), section 3.1. They give no momentum; 0.9 is the usual one.
VOVU_PAPER = Setting(
    widths=(400, 200, 100), epochs=100, learning_rate=0.01, batch_size=128, initial_std=0.1, train_samples=55_000
)


class Training:
    """A ReLU network with its data and optimiser. `epochs` trains it, and pauses after each epoch."""

    def __init__(self, setting: Setting, data: ImageData) -> None:
        self.setting = setting
        self._random = torch.Generator().manual_seed(setting.seed)
        classes = len(data.class_names)
        labels = _with_wrong_labels(data.train_labels[: setting.train_samples], classes, setting)
        self.train_set = torch.from_numpy(data.train_images[: setting.train_samples]), torch.from_numpy(labels)
        self.test_set = torch.from_numpy(data.test_images), torch.from_numpy(data.test_labels)
        self.model = self._network([data.train_images[0].size, *setting.widths, classes])
        self._optimiser = torch.optim.SGD(self.model.parameters(), setting.learning_rate, setting.momentum)

    def _network(self, sizes: list[int]) -> nn.Module:
        std = self.setting.initial_std
        layers: list[nn.Module] = [nn.Flatten()]
        for inputs, outputs in pairwise(sizes):
            linear = nn.Linear(inputs, outputs)
            # Cut at two standard deviations, as in TensorFlow, which the paper used.
            nn.init.trunc_normal_(linear.weight, std=std, a=-2 * std, b=2 * std, generator=self._random)
            nn.init.zeros_(linear.bias)
            layers += [linear, nn.ReLU()]
        return nn.Sequential(*layers[:-1])

    def epochs(self) -> Iterator[int]:
        images, labels = self.train_set
        for epoch in range(1, self.setting.epochs + 1):
            for batch in torch.randperm(len(labels), generator=self._random).split(self.setting.batch_size):
                self._optimiser.zero_grad()
                nn.functional.cross_entropy(self.model(images[batch]), labels[batch]).backward()
                self._optimiser.step()
            yield epoch


def _with_wrong_labels(labels: np.ndarray, classes: int, setting: Setting) -> np.ndarray:
    random = np.random.default_rng(setting.seed)
    wrong = random.random(len(labels)) < setting.wrong_labels
    return np.where(wrong, (labels + random.integers(1, classes, len(labels))) % classes, labels)
