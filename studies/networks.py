"""The papers' networks, rebuilt from their text. Each docstring has what its paper states; the rest is our guess."""

from collections.abc import Callable, Iterable

import torch
from torch import nn

from .settings import Setting

# Narrowing stops here, so that a quick study's networks keep room to memorise.
_FEWEST_CHANNELS, _FEWEST_UNITS = 8, 128


class Centre(nn.Module):
    """Brings pixels from 0..1 to about mean 0 and deviation 1, inside the model so that probes stay images."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return (images - 0.5) * 4


class _Stack:
    """Layers in order, with the shape of what the last one gives."""

    def __init__(self, shape: tuple[int, ...], setting: Setting) -> None:
        self.setting = setting
        self.layers: list[nn.Module] = [Centre()] if setting.centre_inputs else []
        self._size, self._height, self._width = shape
        self._is_flat = False

    def convolutions(self, *widths: int, kernel: int = 3, padded: bool = True, normalised: bool = False) -> None:
        for width in widths:
            channels = self._narrowed(width, _FEWEST_CHANNELS)
            self.layers.append(nn.Conv2d(self._size, channels, kernel, padding=kernel // 2 * padded))
            self.layers += [nn.BatchNorm2d(channels)] * normalised + [nn.ReLU()]
            lost = 0 if padded else kernel - 1
            self._size, self._height, self._width = channels, self._height - lost, self._width - lost

    def pool(self, dropout: float = 0) -> None:
        self.layers += [nn.MaxPool2d(2)] + [nn.Dropout(dropout)] * bool(dropout)
        self._height, self._width = self._height // 2, self._width // 2

    def dense(self, widths: Iterable[int], dropout: float = 0, normalised: bool = False) -> None:
        for width in widths:
            self.linear(units := self._narrowed(width, _FEWEST_UNITS))
            self.layers += [nn.BatchNorm1d(units)] * normalised + [nn.ReLU()] + [nn.Dropout(dropout)] * bool(dropout)

    def linear(self, outputs: int) -> None:
        if not self._is_flat:
            self.layers.append(nn.Flatten())
            self._size, self._is_flat = self._size * self._height * self._width, True
        self.layers.append(nn.Linear(self._size, outputs))
        self._size = outputs

    def _narrowed(self, width: int, fewest: int) -> int:
        return min(width, max(width // self.setting.narrowing, fewest))


def _mlp(stack: _Stack) -> None:
    stack.dense(stack.setting.widths, stack.setting.dropout)


def _quick_cifar(stack: _Stack) -> None:
    """The VOVU paper's CNN: two convolutions, each with pooling, and two dense layers."""
    for _ in range(2):
        stack.convolutions(32, kernel=5)
        stack.pool()
    _mlp(stack)


def _vgg(stack: _Stack) -> None:
    """Dense layers of 512, and no normalisation or dropout."""
    for channels, count in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        stack.convolutions(*[channels] * count)
        stack.pool()
    stack.dense([512, 512])


def _small_net(stack: _Stack) -> None:
    """Four convolutions, one dense layer and three dropouts."""
    for channels in (32, 64):
        stack.convolutions(channels)
        stack.convolutions(channels, padded=False)
        stack.pool(dropout=0.25)
    stack.dense([512], dropout=0.5)


def _tnet(stack: _Stack) -> None:
    """Normalisation in each layer, no dropout or pooling, and 67,716,666 parameters. Ours has 67,699,530."""
    stack.convolutions(32, 64, 64, normalised=True)
    stack.dense([1024, 512], normalised=True)


def _convnet(stack: _Stack) -> None:
    """Batch normalisation, dropout, pooling and small dense layers."""
    for channels, dropout in ((32, 0.2), (64, 0.3), (128, 0.4)):
        stack.convolutions(channels, channels, normalised=True)
        stack.pool(dropout)
    stack.dense([128], dropout=0.5, normalised=True)


NETWORKS: dict[str, Callable[[_Stack], None]] = {
    "mlp": _mlp,
    "quick-cifar": _quick_cifar,
    "vgg": _vgg,
    "small-net": _small_net,
    "tnet": _tnet,
    "convnet": _convnet,
}


@torch.no_grad()
def _draw_cut_normal(weight: torch.Tensor, std: float, random: torch.Generator) -> None:
    """Draws again whatever lies beyond two deviations, as TensorFlow did for the VOVU paper.

    Torch's own `trunc_normal_` gives other numbers for one seed in different releases.
    """
    weight.normal_(0, std, generator=random)
    while (beyond := weight.abs() > 2 * std).any():
        weight[beyond] = torch.empty_like(weight).normal_(0, std, generator=random)[beyond]


def build_network(setting: Setting, shape: tuple[int, ...], classes: int, random: torch.Generator) -> nn.Module:
    """For images of `shape` (channels, height, width). Its weights are drawn from `random`."""
    stack = _Stack(shape, setting)
    NETWORKS[setting.network](stack)
    stack.linear(classes)
    for layer in stack.layers:
        if isinstance(layer, nn.Linear | nn.Conv2d):
            if std := setting.initial_std:
                _draw_cut_normal(layer.weight, std, random)
            else:
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu", generator=random)
            nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
    # With channels last, convolutions and pooling take about two thirds of the time on a CPU.
    return nn.Sequential(*stack.layers).to(memory_format=torch.channels_last)
