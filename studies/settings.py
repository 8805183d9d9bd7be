"""What defines one training."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Setting:
    epochs: int
    learning_rate: float
    batch_size: int
    train_samples: int | None = None  # the first so many, or all
    network: str = "mlp"  # one of networks.NETWORKS
    widths: tuple[int, ...] = ()  # of the dense layers, in the networks that leave them open
    dropout: float = 0.0  # after each of those
    narrowing: int = 1  # divides the width of every layer
    centre_inputs: bool = False
    initial_std: float | None = None  # None is He's rule
    optimiser: Literal["sgd", "rmsprop"] = "sgd"
    momentum: float = 0.9  # of SGD
    decay: float = 0.0  # the learning rate is divided by 1 + decay * updates, as in Keras
    wrong_labels: float = 0.0  # the share of training labels that are replaced by another class
    seed: int = 0


# Wang, Ge, Liu and Li (2021), section 3.1. They give no momentum; 0.9 is the usual one. They call the initial
# scale both "variance" and "standard variance", which we read as a standard deviation.
VOVU_PAPER = Setting(
    widths=(400, 200, 100), epochs=100, learning_rate=0.01, batch_size=128, initial_std=0.1, train_samples=55_000
)
