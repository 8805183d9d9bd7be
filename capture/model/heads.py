"""Finds the linear layer that gives a model's output, and checks that it does."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from ...common.errors import InputError
from .linear import LinearWeights
from .nested import KeyPath, floats_in, leaf_at
from .pooling import Axes, Marks, pool, rows_of
from .tracing import ModuleCall, Side, Trace

# A link is what a classifier does to its head's values before it returns them.
# The loss and every metric are the same with and without these.
LINKS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "identity": lambda values: values,
    "log_softmax": lambda values: values.log_softmax(-1),
    "softmax": lambda values: values.softmax(-1),
    "sigmoid": torch.sigmoid,
}
# How a segmentation model may enlarge its head's values. Each gives what the head makes of the enlarged input.
RESIZES = [
    partial(torch.nn.functional.interpolate, mode=mode, align_corners=corners)
    for mode, corners in [("bilinear", False), ("bilinear", True), ("nearest", None), ("bicubic", False)]
]
_CHECKED_ROWS = 64


@dataclass(frozen=True)
class Output:
    """The model's prediction, among whatever else it returns."""

    path: KeyPath
    axes: Axes
    positions: int
    width: int

    def rows(self, returned: Any, pooling: str, marks: Marks) -> torch.Tensor:
        """As the model shaped it or, where it has positions, rows by outputs."""
        if (tensor := floats_in(returned).get(self.path)) is None:
            raise InputError(
                "The model returns its output in another form for some samples, as it may without labels: give every "
                "probe labels, or say how to get the output with forward= (--forward), a function of model and batch."
            )
        if self.positions > 1:
            return rows_of(tensor, self.axes, pooling, marks)
        return tensor.unsqueeze(0) if tensor.ndim < self.axes.ndim else tensor  # the model squeezed a batch of one


@dataclass(frozen=True)
class HeadCall:
    call: ModuleCall
    output: Output | None  # None where the model returns only its loss
    link: str | None = None  # one of `LINKS`, or None where the output is not the head's values
    pooling: str | None = None  # what the model does between the head's positions and its output
    resize: Callable[..., torch.Tensor] | None = None  # one of `RESIZES`


def outputs_of(trace: Trace) -> Iterator[tuple[Output, torch.Tensor]]:
    """Every way to read something that the model returned as samples by positions by outputs, likeliest first."""
    tensors = floats_in(trace.output).items()
    for path, tensor in [each for each in tensors if each[0][-1:] == ("logits",)] or tensors:
        for unit in (1, -1, None) if tensor.ndim > 3 else (-1, 1, None):
            if axes := Axes.of(tensor, trace.samples, unit):
                values = axes.arranged(tensor, trace.samples)
                yield Output(path, axes, *values.shape[1:]), values


def arranged(call: ModuleCall, side: Side, samples: int) -> torch.Tensor | None:
    """The call's input or output as samples by positions by units. None if it has no row for each sample."""
    axes = Axes.of(call.tensors[side], samples, call.unit_axes[side]) if side in call.tensors else None
    return axes.arranged(call.tensors[side], samples) if axes else None


def find_head(trace: Trace, marks: Marks, least_width: int | None) -> HeadCall | None:
    """`least_width` is the number of outputs that the labels need, which tells a prediction from features."""
    outputs = list(outputs_of(trace))
    heads: dict[KeyPath, tuple[int, HeadCall]] = {}  # with their widths, from the last call to the first
    for call in (call for call in reversed(trace.calls) if call.linear and "input" in call.tensors):
        for output, values in outputs:
            if output.path not in heads and (head := _matching(trace, call, output, values, marks)):
                heads[output.path] = output.width, head
    if not heads:
        return _altered_head(trace, outputs[0][0]) if outputs else None
    if least_width is not None:
        width = min((width for width, _ in heads.values()), key=lambda width: (width < least_width, width))
        heads = {path: found for path, found in heads.items() if found[0] == width}
    main = {path: head for path, (_, head) in heads.items() if "aux" not in f"{path} {head.call.name}".lower()}
    main = main or {path: head for path, (_, head) in heads.items()}
    # The same head may give logits and probabilities, or be called on two views of a sample.
    if least_width is not None and len(names := sorted({head.call.name for head in main.values()})) > 1:
        raise InputError(
            f"The model returns the outputs of several heads that fit the labels ({', '.join(names)}): say which is "
            "its prediction with forward= (--forward), a function of model and batch such as "
            f"`lambda model, batch: model(batch[0]){''.join(f'[{key!r}]' for key in next(iter(main)))}`."
        )
    in_order = (main[output.path] for output, _ in outputs if output.path in main)
    return next(iter(main.values()) if least_width is None else in_order)


def last_linear(trace: Trace) -> HeadCall | None:
    """Stands in for the head of a model that is known by its loss alone."""
    calls = (call for call in reversed(trace.calls) if call.linear)
    return next((HeadCall(call, None) for call in calls if arranged(call, "input", trace.samples) is not None), None)


def _matching(trace: Trace, call: ModuleCall, output: Output, values: torch.Tensor, marks: Marks) -> HeadCall | None:
    """This call as the head, if its values give the output: as they are, pooled or enlarged, and through a link."""
    computed = arranged(call, "output", trace.samples)
    if computed is None or computed.shape[2] != output.width:
        return None
    candidates: list[tuple[torch.Tensor, dict[str, Any]]] = []
    if output.positions == computed.shape[1]:
        candidates = [(computed, {})]
    elif output.positions == 1:
        for rule in ("mean", "last", "first", "max"):
            real = marks.pooled_by_model if rule == "last" and marks.pooled_by_model is not None else marks.real
            fits = real is not None and real.shape[1] == computed.shape[1]
            candidates.append((pool(computed, rule, real if fits else None)[:, None], {"pooling": rule}))
    elif output.axes == Axes(4, 0, 1) and call.tensors["output"].ndim == 4 and call.unit_axes["output"] == 1:
        size = leaf_at(trace.output, output.path).shape[2:]
        for resize in RESIZES:
            enlarged = resize(call.tensors["output"].float(), size)
            candidates.append((output.axes.arranged(enlarged, trace.samples), {"resize": resize}))
    given = values[:, :_CHECKED_ROWS].flatten(0, 1)
    for candidate, way in candidates:
        rows = candidate[:, :_CHECKED_ROWS].flatten(0, 1).float()
        if link := link_between(rows, given, tolerance(computed.dtype, rows.device) * rows.abs().max()):
            return HeadCall(call, output, link, **way)
    return None


def _altered_head(trace: Trace, output: Output) -> HeadCall | None:
    """The last layer with weights, if it is linear and has the output's shape: the model rescales its values."""
    for call in reversed(trace.calls):
        if call.linear:
            computed = arranged(call, "output", trace.samples)
            fits = computed is not None and computed.shape[1:] == (output.positions, output.width)
            return HeadCall(call, output) if fits and "input" in call.tensors else None
        if call.module._parameters and not call.calls_others and not isinstance(call.module, torch.nn.BatchNorm1d):
            break
    return None


def tolerance(dtype: torch.dtype, device: torch.device) -> float:
    """The relative error of a matrix product. An accelerator may multiply float32 with ten bits."""
    matmul = getattr(torch.backends.mkldnn, "matmul", None)  # older releases have one setting for every device
    on_cpu = matmul.fp32_precision if matmul else {"medium": "bf16"}.get(torch.get_float32_matmul_precision())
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


def check_head(weights: LinearWeights, rows: torch.Tensor, outputs: torch.Tensor, precision: torch.dtype) -> str | None:
    """The link through which the stored activations and head give the model's own output, or None if they do not."""
    every = -(-len(rows) // _CHECKED_ROWS)
    rows, outputs = rows[::every], outputs[::every]
    computed = weights(rows)
    # Rounding errors follow the size of the terms, even where they cancel in the sum.
    terms = rows.norm(dim=1, keepdim=True) * weights.weight.norm(dim=1).max().to(rows) / rows.shape[1] ** 0.5
    scale = terms + computed.abs().amax(1, keepdim=True)
    return link_between(computed, outputs, tolerance(precision, rows.device) * scale)
