"""What every kind of data file has in common."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

from torch import nn

from .preprocessing import Preprocessing


class ProbeFile(ABC):
    """One probe's data on disk. It becomes a data set once all probes have settled the order of the classes."""

    named_labels: Collection[str] = ()  # those that are names and not yet numbers
    class_names: list[str] | None = None  # in order, where the file lists them
    holds_images = False

    @abstractmethod
    def data_set(self, model: nn.Module, classes: list[str] | None, images: Preprocessing | None) -> Any: ...


def class_numbers(names: list[str], classes: list[str] | None) -> list[int]:
    numbers = {name: number for number, name in enumerate(classes or ())}
    return [numbers[name] for name in names]
