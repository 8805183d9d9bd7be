"""Finds the linear layer that gives a model's output, and checks that it does."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from .linear import Weights
from .nested import Path, leaves
from .pooling import Axes, pool
from .tracing import Call, Trace

# What a classifier may do to its head's values. The loss and every metric are the same with and without these.
LINKS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "identity": lambda values: values,
    "log_softmax": lambda values: values.log_softmax(-1),
    "softmax": lambda values: values.softmax(-1),
    "sigmoid": torch.sigmoid,
}
_CHECKED_ROWS = 64


@dataclass(frozen=True)
class Output:
    """The model's prediction, among whatever else it returns."""

    path: Path
    axes: Axes
    positions: int
    width: int

    def of(self, returned: Any) -> torch.Tensor:
        return next(leaf for path, leaf in leaves(returned) if path == self.path)


@dataclass(frozen=True)
class Head:
    call: Call
    output: Output
    pooling: str | None = None  # what the model does between the head's positions and its output
    altered: bool = False  # the output is not the head's values


def outputs_of(trace: Trace) -> Iterator[tuple[Output, torch.Tensor]]:
    """Every way to read something that the model returned as samples by positions by outputs, likeliest first."""
    tensors = [
        (path, leaf) for path, leaf in leaves(trace.output) if torch.is_tensor(leaf) and leaf.is_floating_point()
    ]
    for path, tensor in [each for each in tensors if each[0][-1:] == ("logits",)] or tensors:
        for unit in (1, -1, None) if tensor.ndim > 3 else (-1, 1, None):
            if axes := Axes.of(tensor, trace.samples, unit):
                values = axes.arranged(tensor, trace.samples)
                yield Output(path, axes, *values.shape[1:]), values


def arranged(call: Call, side: Any, samples: int) -> torch.Tensor | None:
    axes = Axes.of(call.tensors[side], samples, call.unit_axes[side]) if side in call.tensors else None
    return axes.arranged(call.tensors[side], samples) if axes else None


def find_head(trace: Trace, real: torch.Tensor | None, least_width: int | None) -> Head | None:
    """`least_width` is the number of outputs that the labels need, which tells a prediction from features."""
    outputs = list(outputs_of(trace))
    linear_calls = [call for call in reversed(trace.calls) if call.linear and "input" in call.tensors]
    heads: dict[Path, Head] = {}
    for call in linear_calls:
        computed = arranged(call, "output", trace.samples)
        for output, values in outputs if computed is not None else ():
            if output.path not in heads and (head := _matching(call, computed, output, values, real)):
                heads[output.path] = head
    if heads and least_width is None:
        return next(iter(heads.values()))
    if heads:
        in_order = [heads[output.path] for output, _ in outputs if output.path in heads]
        return min(in_order, key=lambda head: (head.output.width < (least_width or 0), head.output.width))
    return _altered_head(trace, outputs[0][0]) if outputs else None


def _matching(
    call: Call, computed: Any, output: Output, values: torch.Tensor, real: torch.Tensor | None
) -> Head | None:
    if computed.shape[2] != output.width or output.positions not in (1, computed.shape[1]):
        return None
    if real is not None and real.shape[1] != computed.shape[1]:
        real = None
    if output.positions == computed.shape[1]:
        candidates = {None: computed[:, :_CHECKED_ROWS].flatten(0, 1)}
    else:
        candidates = {rule: pool(computed, rule, real) for rule in ("mean", "last", "first", "max")}  # type: ignore[misc]
    given = values[:, :_CHECKED_ROWS].flatten(0, 1)
    for rule, rows in candidates.items():
        if link_between(rows.float(), given, tolerance(computed.dtype, rows.device) * rows.abs().max()):
            return Head(call, output, rule)
    return None


def _altered_head(trace: Trace, output: Output) -> Head | None:
    """The last layer with weights, if it is linear and has the output's shape: the model rescales its values."""
    for call in reversed(trace.calls):
        if call.linear:
            computed = arranged(call, "output", trace.samples)
            fits = computed is not None and computed.shape[1:] == (output.positions, output.width)
            return Head(call, output, altered=True) if fits and "input" in call.tensors else None
        if call.module._parameters and not call.calls_others and not isinstance(call.module, torch.nn.BatchNorm1d):
            break
    return None


def tolerance(dtype: torch.dtype, device: torch.device) -> float:
    """The relative error of a matrix product. An accelerator may multiply float32 with ten bits."""
    on_cpu = torch.backends.mkldnn.matmul.fp32_precision  # type: ignore[attr-defined]
    if device.type == "cpu" and on_cpu == "bf16" and dtype == torch.float32:
        dtype = torch.bfloat16  # as set_float32_matmul_precision("medium") allows
    reduced = device.type != "cpu" or on_cpu == "tf32"
    return max(3 * torch.finfo(dtype).eps, 3e-3 if reduced else 1e-5)


def link_between(computed: torch.Tensor, given: torch.Tensor, allowed: torch.Tensor | float) -> str | None:
    """Which of the `LINKS` turns a head's values into the model's output. A diverged row fits any."""
    if computed.shape != given.shape:
        return None
    finite = computed.isfinite().all(1, keepdim=True)
    for name, link in LINKS.items():
        expected = link(computed)
        rounding = 2 * torch.finfo(given.dtype).eps * expected.abs() + (1e-6 if name != "identity" else 0)
        if (((expected - given.to(expected)).abs() <= allowed + rounding) | ~finite).all():
            return name
    return None


def check_head(weights: Weights, rows: torch.Tensor, outputs: torch.Tensor, precision: torch.dtype) -> str | None:
    """The link through which the stored activations and head give the model's own output, or None if they do not."""
    every = -(-len(rows) // _CHECKED_ROWS)
    rows, outputs = rows[::every], outputs[::every]
    computed = weights(rows)
    # Rounding errors follow the size of the terms, even where they cancel in the sum.
    terms = rows.norm(dim=1, keepdim=True) * weights.weight.norm(dim=1).max().to(rows) / rows.shape[1] ** 0.5
    scale = terms + computed.abs().amax(1, keepdim=True)
    return link_between(computed, outputs, tolerance(precision, rows.device) * scale)
