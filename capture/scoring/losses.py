"""A loss that the user gives: what it declares, how it takes its targets, and what guessing would score."""

import copy
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ...common.errors import InputError
from ...store import IGNORED_LABEL
from ...store.tasks import TASKS, task_named
from ..model.heads import LINKS
from .rows import ProbeRows

LossFunction = Callable[[Any, Any], Any]
MODEL_LOSS = "model"  # stands for the loss that the model itself returns

_TRIAL_ROWS = 7
_MOST_VALUES = 2**23  # in an array of all rows by outputs


class _TorchLoss(NamedTuple):
    task: str
    default_after: str | None = None  # the link after which it is the task's own loss


_TORCH_LOSSES = {
    name: loss
    for names, loss in {
        ("CrossEntropyLoss", "cross_entropy"): _TorchLoss("single-label", "identity"),
        ("NLLLoss", "nll_loss"): _TorchLoss("single-label", "log_softmax"),
        ("BCEWithLogitsLoss", "binary_cross_entropy_with_logits"): _TorchLoss("multi-label", "identity"),
        ("BCELoss", "binary_cross_entropy"): _TorchLoss("multi-label", "sigmoid"),
        ("MSELoss", "mse_loss"): _TorchLoss("regression", "identity"),
        ("L1Loss", "l1_loss", "SmoothL1Loss", "smooth_l1_loss", "HuberLoss", "huber_loss"): _TorchLoss("regression"),
    }.items()
    for name in names
}


def function_name(loss_fn: LossFunction) -> str:
    function = getattr(loss_fn, "func", loss_fn)
    return getattr(function, "__name__", type(function).__name__).strip("<>")


def loss_name(loss_fn: LossFunction) -> str:
    """What a run calls a given loss. Analysis knows a task's own loss by its name, so no other may have that."""
    name = function_name(loss_fn)
    return f"given {name}" if any(name in (task.loss_name(1), task.loss_name(2)) for task in TASKS.values()) else name


def torch_loss(loss_fn: Any) -> _TorchLoss | None:
    is_torch = str(getattr(getattr(loss_fn, "func", loss_fn), "__module__", "")).startswith("torch.")
    return _TORCH_LOSSES.get(function_name(loss_fn)) if is_torch else None


def _setting(loss_fn: Any, name: str) -> Any:
    return loss_fn.keywords.get(name) if isinstance(loss_fn, partial) else getattr(loss_fn, name, None)


def task_of_loss(loss_fn: LossFunction, outputs: int) -> str | None:
    known = torch_loss(loss_fn)
    if known and known.task == "multi-label" and outputs == 1:
        return "single-label"  # of two classes
    return known.task if known else None


def ignored_by(loss_fn: LossFunction, labels: Any, outputs: int) -> tuple[int, ...]:
    """The loss's `ignore_index`. Of a function, the lowest or highest label if its rows do not change the loss."""
    if (index := _setting(loss_fn, "ignore_index")) is not None:
        return (index,)
    if torch_loss(loss_fn) or outputs == 1 or not torch.is_tensor(labels) or labels.is_floating_point():
        return ()
    trials = _trial_outputs((3, outputs))

    def is_ignored(label: int) -> bool:
        targets = torch.tensor([label, 0 if label else 1], device="cpu")
        return tried_loss(loss_fn, trials[[0, 2]], targets) == tried_loss(loss_fn, trials[[1, 2]], targets)

    return tuple(filter(is_ignored, {int(labels.min()), int(labels.max())}))


def is_task_loss(loss_fn: LossFunction, task: str, outputs: int, link: str | None) -> bool:
    """Whether it is the loss that would be computed without it."""
    known = torch_loss(loss_fn)
    if not known or not link or known.default_after != link or _setting(loss_fn, "reduction") == "sum":
        return False
    is_plain = _setting(loss_fn, "weight") is None and _setting(loss_fn, "pos_weight") is None
    same = task_named(known.task).loss_name(2) == task_named(task).loss_name(outputs)
    return same and is_plain and not _setting(loss_fn, "label_smoothing")


class BatchLoss(NamedTuple):
    """A loss that is taken of each batch as a whole: the model's own, or a `function` of whole images."""

    function: LossFunction | None = None
    is_sum: bool = False  # over the batch, where most give a mean


def mean_loss(loss_fn: LossFunction, outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Whether the function returns a mean or a value for each row."""
    labels = labels.to(outputs.device, outputs.dtype if labels.is_floating_point() else None)
    with torch.autocast(outputs.device.type, enabled=False):
        return torch.as_tensor(_moved_to(outputs, loss_fn)(outputs, labels), device=outputs.device).float().mean()


def tried_loss(loss_fn: LossFunction, outputs: torch.Tensor, labels: torch.Tensor) -> float:
    """NaN where the function does not take these, as with a label that is no class."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return mean_loss(loss_fn, outputs, labels).item()
    except Exception:
        return math.nan


def takes_images(loss_fn: LossFunction, output: torch.Tensor, labels: torch.Tensor) -> bool:
    """Whether a loss of the user's own, such as Dice's, works on these images and pairs each with its own mask."""
    if torch_loss(loss_fn):
        return False  # it gives the same for pixels as rows
    output, others = _trial_outputs(output.shape).to(output), labels.roll(1, 0)
    paired, mixed = tried_loss(loss_fn, output, labels), tried_loss(loss_fn, output, others)
    return math.isfinite(paired) and (labels.equal(others) or not math.isclose(paired, mixed, rel_tol=1e-6))


@dataclass(frozen=True)
class GivenLoss:
    """A loss function of rows, with a probe's labels in the form that it takes."""

    function: LossFunction
    targets: torch.Tensor
    known: torch.Tensor  # rows by targets
    output_shape: tuple[int, ...]  # of one row

    @classmethod
    def fitted(cls, function: LossFunction, rows: ProbeRows, output: torch.Tensor) -> "GivenLoss":
        """Tries the labels as given, as class numbers, and shaped like `output`, which holds some rows."""
        assert rows.labels and rows.given_labels is not None
        stored, shape = rows.labels.values, tuple(output.shape[1:])
        known = (~np.isnan(stored) & (stored != IGNORED_LABEL)).reshape(len(stored), -1)
        # As many rows as outputs would hide a loss that pairs the labels with the wrong axis.
        trial, faults = _varied_rows(stored, known, _TRIAL_ROWS + (_TRIAL_ROWS in shape)), []
        outputs = _trial_outputs((len(trial), *shape)).to(output)
        for form in _label_forms(rows.given_labels, stored, shape):
            loss = cls(function, torch.from_numpy(form), torch.from_numpy(known), shape)
            try:
                with warnings.catch_warnings(action="ignore"):  # of the broadcasting that is looked for here
                    fault = loss._fault(outputs, trial) if len(trial) else None
            except Exception as error:
                fault = f"{type(error).__name__}: {error}"
            if not fault:
                return loss
            faults.append(fault)
        raise InputError(
            f"The loss {function_name(function)} does not work on outputs of shape {tuple(outputs.shape)} and labels "
            f"of shape {rows.given_labels[trial].shape} ({faults[0]}): give a function of both that does."
        )

    def _fault(self, outputs: torch.Tensor, rows: np.ndarray) -> str | None:
        """What is wrong with the loss of these trial outputs, if anything."""

        def is_unchanged(other_outputs: torch.Tensor, other_rows: np.ndarray) -> bool:
            return math.isclose(self.total(other_outputs, other_rows)[0], value, rel_tol=1e-6)

        value, known = self.total(outputs, rows)[0], self.known[rows].to(outputs.device)
        if not known.all() and not is_unchanged(outputs.where(known.reshape(outputs.shape), 0.5), rows):
            return "it does not leave out the unknown labels"
        # A loss that broadcasts compares every output with every label, so the labels' order means nothing to it.
        if outputs[0].numel() == 1 and len(set(rows)) > 1 and is_unchanged(outputs, np.roll(rows, 1)):
            return "it compares every output with every label"
        return None if math.isfinite(value) else f"it gives {value}"

    def total(self, outputs: torch.Tensor, rows: np.ndarray) -> tuple[float, float]:
        """The loss of these rows times its weight in the probe's mean, and that weight."""
        loss, weight = self._mean(outputs, rows)
        return loss.item() * weight, weight

    def _mean(self, outputs: torch.Tensor, rows: np.ndarray) -> tuple[torch.Tensor, float]:
        """With what it is a mean over: rows, known targets, or the class weights of the labels."""
        known = self.known[rows].to(outputs.device)
        targets = self.targets[rows].to(outputs.device, outputs.dtype if self.targets.is_floating_point() else None)
        labelled = known.any(1)
        outputs, targets, known = outputs[labelled], targets[labelled], known[labelled]
        if not len(targets):
            return outputs.new_zeros(()), 0.0
        function, weight = _moved_to(outputs, self.function), float(len(targets))
        is_sum, standard = _setting(function, "reduction") == "sum", torch_loss(function)
        if standard and not known.all():
            known = known.reshape(targets.shape)
            losses = _unreduced(function)(outputs, targets.masked_fill(~known, 0))[known]
            return (losses.sum() / weight, weight) if is_sum else (losses.mean(), float(len(losses)))
        loss = mean_loss(function, outputs, targets)
        if is_sum:
            return loss / weight, weight
        if standard and standard.task == "single-label" and not targets.is_floating_point():
            by_class = _setting(function, "weight") if _setting(function, "reduction") != "none" else None
            return loss, weight if by_class is None else by_class[targets].sum().item()
        return loss, weight * known.shape[1] if standard else weight

    def chance(self, link: str | None) -> float | None:
        """Its value for the best output that ignores the input. None where that cannot be searched for."""
        from scipy.optimize import minimize

        rows, width = np.arange(len(self.targets)), int(np.prod(self.output_shape))
        if link is None or len(rows) * width > _MOST_VALUES:
            return None

        @torch.enable_grad()
        def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
            logits = torch.from_numpy(values).float().requires_grad_()
            outputs = LINKS[link](logits).reshape(self.output_shape).expand(len(rows), *self.output_shape)
            loss = self._mean(outputs.contiguous(), rows)[0]
            return loss.item(), torch.autograd.grad(loss, logits)[0].double().numpy()

        try:
            with torch.autocast("cpu", enabled=False):
                return minimize(
                    loss_and_gradient, np.zeros(width), jac=True, method="L-BFGS-B", options={"maxiter": 30}
                ).fun
        except RuntimeError:  # it has no gradient, or holds tensors on another device
            return None


def _label_forms(given: np.ndarray, stored: np.ndarray, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """`shape` is that of a row's output."""
    if given.dtype.kind in "biuf":
        yield given
    yield stored
    if stored[0].size == (width := math.prod(shape)):
        yield stored.reshape(-1, *shape).astype(np.float64)
    elif stored.ndim == 1 and len(stored) * width <= _MOST_VALUES:  # one-hot, for a loss that is made for mixup
        yield (stored[:, None] == np.arange(width)).astype(np.float32).reshape(-1, *shape)


def _varied_rows(stored: np.ndarray, known: np.ndarray, count: int) -> np.ndarray:
    """A few labelled rows with different labels, and first among them one that lacks some of its targets."""
    labelled = np.flatnonzero(known.any(axis=1))
    different = labelled[np.unique(stored[labelled].reshape(len(labelled), known.shape[1])[:, 0], return_index=True)[1]]
    spread = different[:: max(1, len(different) // count)]
    return np.resize([*labelled[~known[labelled].all(axis=1)][:1], *spread], count if len(labelled) else 0)


def _trial_outputs(shape: Iterable[int]) -> torch.Tensor:
    """Valid as logits and as probabilities."""
    return torch.from_numpy(np.random.default_rng(0).uniform(0.05, 0.95, tuple(shape))).float()


def _moved_to(outputs: torch.Tensor, loss_fn: Any) -> LossFunction:
    """With its class weights on the outputs' device, and in their precision. The user's own stays where it is."""

    def is_apart(value: Any) -> bool:
        is_weight = torch.is_tensor(value) and value.is_floating_point()
        return is_weight and (value.device, value.dtype) != (outputs.device, outputs.dtype)

    if isinstance(loss_fn, nn.Module) and any(map(is_apart, (*loss_fn.buffers(), *loss_fn.parameters()))):
        return copy.deepcopy(loss_fn).to(outputs)
    if isinstance(loss_fn, partial):
        return partial(
            loss_fn, **{name: value.to(outputs) for name, value in loss_fn.keywords.items() if is_apart(value)}
        )
    return loss_fn


def _unreduced(loss_fn: Any) -> LossFunction:
    if not isinstance(loss_fn, nn.Module):
        return partial(loss_fn, reduction="none")
    copied: Any = copy.copy(loss_fn)
    copied.reduction = "none"
    return copied
