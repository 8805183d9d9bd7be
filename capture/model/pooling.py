"""Turns a layer's tensor of any layout into rows by units."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from ...common.errors import InputError
from .linear import widened

POOLINGS = ("mean", "last", "first", "max", "flatten")
EACH_POSITION = "positions"


class Axes(NamedTuple):
    """Where a tensor keeps its samples and its units. Any other axis counts positions."""

    ndim: int
    sample: int
    unit: int | None  # None for a single unit that has no axis

    @classmethod
    def of(cls, tensor: torch.Tensor, samples: int, unit: int | None) -> "Axes | None":
        """None if no axis counts the samples."""
        unit = None if unit is None or tensor.ndim < 2 else unit % tensor.ndim
        others = [axis for axis in range(tensor.ndim) if axis != unit][:2]
        for axis in others:
            if tensor.shape[axis] == samples:
                return cls(tensor.ndim, axis, unit)
        # Sequences laid end to end, sample by sample.
        return cls(tensor.ndim, 0, unit) if others == [0] and len(tensor) % samples == 0 else None

    def arranged(self, tensor: torch.Tensor, samples: int) -> torch.Tensor:
        """Samples by positions by units."""
        if samples == 1 and tensor.ndim < self.ndim:
            tensor = tensor.unsqueeze(self.sample)  # the model squeezed a batch of one
        if self.unit is None:
            return tensor.movedim(self.sample, 0).reshape(samples, -1, 1)
        tensor = tensor.movedim((self.sample, self.unit), (0, -1))
        return tensor.reshape(samples, -1, tensor.shape[-1])


class Marks(NamedTuple):
    """Which positions of a batch count."""

    samples: int
    real: torch.Tensor | None  # samples by positions: those to pool over or, where rows are positions, the rows
    pooled_by_model: torch.Tensor | None = None  # those of which a decoder classifier reads the last
    resize: Callable[[torch.Tensor], torch.Tensor] | None = None  # brings feature maps to the size of the labels


def rows_of(tensor: torch.Tensor, axes: Axes, rule: str | None, marks: Marks, feeds_head: bool = False) -> torch.Tensor:
    """New rows of floats from a layer's tensor."""
    if marks.resize and axes.unit is not None and tensor.ndim == 4:
        tensor = marks.resize(widened(tensor).movedim(axes.unit, 1)).movedim(1, axes.unit)
    real = marks.pooled_by_model if feeds_head and rule == "last" and marks.pooled_by_model is not None else marks.real
    # The padding of a text says nothing about the feature maps of an image beside it.
    return pool(axes.arranged(tensor, marks.samples), rule, real if axes.ndim <= 3 or rule == EACH_POSITION else None)


def pool(values: torch.Tensor, rule: str | None, real: torch.Tensor | None) -> torch.Tensor:
    """New rows of floats from samples by positions by units. `real` is false for positions that do not count."""
    samples, positions, _ = values.shape
    if positions == 1 and rule != EACH_POSITION:
        return widened(values[:, 0]).clone()
    if real is not None and real.shape[1] != positions:
        if rule != "first" and (rule == EACH_POSITION or not real.all()):
            raise InputError(
                f"A layer has {positions} positions where the input has {real.shape[1]}, so its padding is unknown: "
                "record another layer, or use pooling='first'."
            )
        real = None
    real = None if real is None else real.to(values.device)
    if rule == EACH_POSITION:
        assert real is not None
        return widened(values[real])
    if rule in ("first", "last"):
        marks = values.new_ones((samples, positions), dtype=torch.int32) if real is None else real.int()
        chosen = marks.argmax(1) if rule == "first" else positions - 1 - marks.flip(1).argmax(1)
        return widened(values[torch.arange(samples, device=values.device), chosen])
    values = widened(values)
    if real is not None:
        values = values.masked_fill(~real[:, :, None], -torch.inf if rule == "max" else 0)
    if rule == "max":
        return values.amax(1)
    if rule == "flatten":
        return values.flatten(1).clone()
    return values.sum(1) / (positions if real is None else real.sum(1, keepdim=True).clamp(min=1))
