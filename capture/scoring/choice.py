"""Chooses a model's task and rows: from the user, else from what model or loss declares, else from the labels.

Where the model computes its own loss, only a choice that gives the same loss is taken.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch

from ...common.errors import InputError
from ...store import IGNORED_LABEL
from ...store.tasks import TASKS, Score, prepare_labels, task_named
from ..model.declared import Declared
from ..model.heads import RESIZES, HeadCall, Output, tolerance
from ..model.inputs import Feeder
from ..model.linear import widened
from ..model.padding import are_next_tokens, are_token_ids
from ..model.pooling import EACH_POSITION
from ..probes.datasets import Chunk
from .losses import MODEL_LOSS, LossFunction, ignored_by, task_of_loss
from .rows import RowRule

NO_TASK, NEXT_TOKEN = "none", "next-token"
_FORWARD = "forward= (--forward), a function of model and batch"
_UNDONE_LINKS = {"softmax": torch.log, "sigmoid": torch.logit}


@dataclass(frozen=True)
class Evidence:
    """What is known of a model once it has run on a few samples."""

    declared: Declared
    feeder: Feeder
    batch: Any  # the probe's first samples
    traced: Chunk  # the few of them that the model ran on
    own_loss: torch.Tensor | None  # that the model returned for those few
    returned: Any = None
    head: HeadCall | None = None
    output: Output | None = None

    @property
    def link(self) -> str | None:
        return self.head.link if self.head else None

    def output_rows(self, rule: RowRule, chunk: Chunk, returned: Any) -> torch.Tensor:
        """The prediction in what the model `returned` for `chunk`, as rows by outputs on the CPU."""
        assert self.output
        rows = self.output.rows(returned, EACH_POSITION, rule.of(self.feeder, chunk).marks)
        return widened(rows).reshape(-1, self.output.width).cpu()


def choose_rule(seen: Evidence, given_task: str | None, loss_fn: LossFunction | str | None) -> RowRule | None:
    """None where the labels belong to no row of the model's output. A rule without a task leaves that to the labels."""
    labels, output = seen.feeder.labels(seen.batch), seen.output
    if loss_fn == MODEL_LOSS and seen.own_loss is None:
        raise InputError("loss_fn='model' needs a model that returns its loss when it is given the labels.")
    makes_labels = seen.declared.is_causal or given_task == NEXT_TOKEN
    if output is None or (labels is None and seen.own_loss is not None and not makes_labels):
        return None
    is_checked = seen.own_loss is not None and not callable(loss_fn) and given_task != NO_TASK  # against that loss
    layouts = _layouts(seen, output, labels, given_task, is_checked)
    if not layouts:
        if seen.head and seen.own_loss is None and given_task != NO_TASK:
            is_sequence = are_token_ids(labels) and labels.shape[1] not in (1, output.width)
            example = "" if is_sequence else " that returns, say, model(batch[0])[:, -1]"
            raise InputError(
                f"The model gives {output.positions} positions a sample, but the labels have shape "
                f"{tuple(labels.shape[1:])} a sample: say which outputs they belong to with {_FORWARD}{example}. "
                "If they belong to no position, as with CTC, pass task='none' to record no loss."
            )
        return None
    declared_task = seen.declared.task
    ignored: tuple[int, ...] = () if seen.declared.ignored_label is None else (seen.declared.ignored_label,)
    if callable(loss_fn):
        declared_task, ignored = (
            task_of_loss(loss_fn, output.width) or declared_task,
            ignored_by(loss_fn, labels, output.width),
        )
    layouts = [replace(rule, task=rule.task or declared_task, ignored=rule.ignored + ignored) for rule in layouts]
    # A loop that shifts the labels itself computes its own loss, since the model would shift them again.
    if is_checked and not (seen.declared.is_causal and len(layouts) == 1 and layouts[0].by_position):
        layouts = [_matching_own_loss(seen, output, layouts, must_match=loss_fn != MODEL_LOSS)]
    return replace(layouts[0], task=given_task or layouts[0].task)


def _layouts(seen: Evidence, output: Output, labels: Any, given_task: str | None, is_checked: bool) -> list[RowRule]:
    """The ways in which the labels may belong to the output, likeliest first."""
    padding, prefix = seen.feeder.padding, seen.declared.virtual_tokens
    ids = padding.output_tokens(seen.batch)
    has_tokens = ids is not None and are_token_ids(labels) and labels.shape == ids.shape
    if output.positions == 1:
        if has_tokens and labels.shape[1] > 1 and labels.max() > 1 and given_task != NO_TASK:
            raise InputError(
                "There is a label for each token, but the model's output has one position a sample: say how to get "
                f"the outputs at all positions with {_FORWARD}."
            )
        is_next = ids is not None and output.width == padding.vocabulary and getattr(labels, "ndim", 0) == 1
        return [RowRule(NEXT_TOKEN if is_next else None)]
    is_text = ids is not None and ids.shape[1] + prefix == output.positions
    rule = RowRule(by_position=True, prefix=prefix if is_text else 0, resize=seen.head.resize if seen.head else None)
    if labels is None:
        if is_text and (given_task == NEXT_TOKEN or (given_task is None and seen.head and seen.declared.is_causal)):
            return [replace(rule, task=NEXT_TOKEN, shifted=True)]
        return [RowRule(by_position=is_text and seen.head is not None)]
    if ids is not None and is_text and has_tokens and output.width > ids.max():
        return _token_layouts(seen, rule, labels, ids, given_task, is_checked)
    if not torch.is_tensor(labels):
        return []
    if (values := math.prod(labels.shape[1:])) + rule.prefix == output.positions:
        return [replace(rule, task=NEXT_TOKEN if seen.declared.generates and seen.declared.has_decoder else None)]
    if values == output.positions * output.width and labels.ndim > 2:
        return [replace(rule, target_axis=1 if output.axes.unit == 1 and output.axes.ndim == labels.ndim else -1)]
    if seen.declared.is_transformers and output.axes.ndim == 4 and labels.ndim == 3:
        return [replace(rule, resize=RESIZES[0])]  # it enlarges the logits in its loss
    return []


def _token_layouts(
    seen: Evidence, rule: RowRule, labels: torch.Tensor, ids: torch.Tensor, given_task: str | None, is_checked: bool
) -> list[RowRule]:
    """Where the labels could be the input's own tokens."""
    token = seen.feeder.padding.token
    as_given, shifted = replace(rule, task=NEXT_TOKEN), replace(rule, task=NEXT_TOKEN, shifted=True)
    same = (labels == ids)[labels != IGNORED_LABEL].double().mean()
    if same < 1 and are_next_tokens(labels, ids, token):
        is_models = seen.declared.is_causal and is_checked and seen.feeder.label_path == ("labels",)
        return [shifted, as_given] if is_models else [replace(as_given, ignored=() if token is None else (token,))]
    if (
        seen.declared.is_causal
        or (same == 1 and given_task in (None, NEXT_TOKEN))
        or (same > 0.5 and given_task == NEXT_TOKEN)
    ):
        return [shifted, as_given]
    if same > 0.5 and given_task is None and not is_checked:
        raise InputError(
            "Most labels are the input's own tokens, which fits two tasks: pass task='next-token' if each position "
            "predicts the label of the next, or task='single-label' if it predicts its own."
        )
    return [rule, shifted]


def _matching_own_loss(seen: Evidence, output: Output, layouts: list[RowRule], must_match: bool) -> RowRule:
    """The layout and task under which our loss of the traced samples is the model's own."""
    assert seen.own_loss is not None
    own, ours = seen.own_loss.item(), []
    head_output = seen.head.call.tensors.get("output") if seen.head else None
    precisions = {seen.own_loss.dtype, seen.own_loss.dtype if head_output is None else head_output.dtype}
    allowed = max(1e-4, *(tolerance(dtype, seen.own_loss.device) for dtype in precisions)) * abs(own) + 1e-6
    for rule in _variants(seen, layouts) if math.isfinite(own) else ():
        losses = dict(_losses_by_task(seen, output, rule))
        ours += [mean for mean, _ in losses.values()]
        gaps = {task: min(abs(value - own) for value in values) for task, values in losses.items()}
        if gaps and min(gaps.values()) <= allowed:
            return replace(rule, task=min(gaps, key=gaps.__getitem__))
    if ours and must_match:
        raise InputError(
            f"The model's own loss on {seen.traced.samples} samples is {own:.6g}, but its outputs and labels give "
            f"{ours[0]:.6g}, and no other task fits: pass loss_fn='model' (--loss model) to record the model's own "
            "value, or give the loss as a function, or pass task='none' to record no loss."
        )
    return replace(layouts[0], counts_padding=True)


def _variants(seen: Evidence, layouts: list[RowRule]) -> Iterator[RowRule]:
    """A model's loss may count padding or not, and may ignore a label other than -100."""
    labels = seen.feeder.labels(seen.traced.batch)
    is_whole = torch.is_tensor(labels) and not labels.is_floating_point()
    for ignored in [(), *([(int(labels.min()),), (int(labels.max()),)] if is_whole else [])]:
        for rule in layouts:
            for counts_padding in (True, False) if rule.by_position else (False,):
                yield replace(rule, ignored=rule.ignored + ignored, counts_padding=counts_padding)


def _losses_by_task(seen: Evidence, output: Output, rule: RowRule) -> Iterator[tuple[str, tuple[float, float]]]:
    """The mean and the summed loss of the traced samples under each task that their labels fit, likeliest first."""
    given, outputs = rule.of(seen.feeder, seen.traced).labels, seen.output_rows(rule, seen.traced, seen.returned)
    logits = _UNDONE_LINKS.get(seen.link or "", torch.clone)(outputs)
    tried = set()
    for name in (rule.task, None, *TASKS):
        with suppress(InputError):
            labels = prepare_labels(given, output.width, name)
            task = task_named(labels.task)
            if (kind := task.loss_name(output.width)) and kind not in tried:
                tried.add(kind)
                (score := Score(task)).add((logits if task.has_accuracy else outputs).numpy(), labels.values)
                if (mean := score.result().get("loss")) is not None:
                    yield task.name, (mean, mean * task.known(labels.values).sum())
