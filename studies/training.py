"""A plain training loop, which can stop after any epoch and go on with the same result."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from .data.image_data import ImageData
from .networks import build_network
from .settings import VOVU_PAPER as VOVU_PAPER
from .settings import Setting as Setting

_SCORING_BATCH = 250


class Training:
    """A ReLU network with its data and optimiser. `epochs` trains it, and pauses after each epoch."""

    def __init__(self, setting: Setting, data: ImageData, device: torch.device | str = "cpu") -> None:
        self.setting, self._device = setting, torch.device(device)
        self.epoch = self._updates = 0
        self._random = torch.Generator().manual_seed(setting.seed)
        classes = len(data.class_names)
        labels = _with_wrong_labels(data.train_labels[: setting.train_samples], classes, setting)
        self.train_set = _tensors(data.train_images[: len(labels)], labels)
        self.validation_set = _tensors(data.train_images[len(labels) :], data.train_labels[len(labels) :])
        self.test_set = _tensors(data.test_images, data.test_labels)
        self.model = build_network(setting, data.train_images.shape[1:], classes, self._random).to(device)
        weights = self.model.parameters()
        self._optimiser = (
            torch.optim.SGD(weights, setting.learning_rate, setting.momentum)
            if setting.optimiser == "sgd"
            else torch.optim.RMSprop(weights, setting.learning_rate, alpha=0.9, eps=1e-7)  # Keras's defaults
        )

    def epochs(self) -> Iterator[int]:
        images, labels = (part.to(self._device) for part in self.train_set)
        while self.epoch < self.setting.epochs:
            self.epoch += 1
            self.model.train()
            # Dropout draws from the global generator. A seed for each epoch leaves no state of it to save.
            with torch.random.fork_rng([self._device] if self._device.type == "cuda" else []):
                torch.manual_seed(self.setting.seed << 16 | self.epoch)
                order = torch.randperm(len(labels), generator=self._random).to(self._device)
                for batch in order.split(self.setting.batch_size):
                    if len(batch) > 1:  # batch normalisation cannot train on a last, single sample
                        self._update(images[batch], labels[batch])
            yield self.epoch

    def _update(self, images: torch.Tensor, labels: torch.Tensor) -> None:
        self._optimiser.param_groups[0]["lr"] = self.setting.learning_rate / (1 + self.setting.decay * self._updates)
        self._optimiser.zero_grad()
        nn.functional.cross_entropy(self.model(images), labels).backward()
        self._optimiser.step()
        self._updates += 1

    @torch.no_grad()
    def test_scores(self) -> dict[str, float]:
        self.model.eval()
        images, labels = self.test_set
        outputs = torch.cat([self.model(batch.to(self._device)) for batch in images.split(_SCORING_BATCH)]).cpu()
        return {
            "test_loss": nn.functional.cross_entropy(outputs, labels).item(),
            "test_accuracy": (outputs.argmax(1) == labels).double().mean().item(),
        }

    def state_dict(self) -> dict[str, Any]:
        return {
            "epoch": self.epoch,
            "updates": self._updates,
            "random": self._random.get_state(),
            "model": self.model.state_dict(),
            "optimiser": self._optimiser.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epoch, self._updates = state["epoch"], state["updates"]
        self._random.set_state(state["random"])
        self.model.load_state_dict(state["model"])
        self._optimiser.load_state_dict(state["optimiser"])


def _tensors(images: np.ndarray, labels: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.from_numpy(images), torch.from_numpy(labels)


def _with_wrong_labels(labels: np.ndarray, classes: int, setting: Setting) -> np.ndarray:
    random = np.random.default_rng(setting.seed)
    wrong = random.random(len(labels)) < setting.wrong_labels
    return np.where(wrong, (labels + random.integers(1, classes, len(labels))) % classes, labels)
