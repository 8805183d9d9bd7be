"""Records a training by the Hugging Face Trainer."""

import traceback
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset
from transformers import PreTrainedTokenizerBase, Trainer, TrainerCallback

from ...common.errors import InputError
from ..checkpoints.layouts.hugging_face import TRAINER_SETTINGS, supported_transformers
from ..framework_loss import match_loss
from ..model.declared import declared_by
from ..probes.datasets import named_probes
from ..scoring.choice import NO_TASK
from ..scoring.losses import LossFunction
from .base import RecordingCallback

_TIMINGS = ("_runtime", "_per_second", "_preparation_time")


class TrainerRecorder(RecordingCallback, TrainerCallback):
    """A callback that records a Hugging Face Trainer, at the end of each epoch and at each evaluation and save.

    Steps count updates, as `global_step` does. The run also gets the Trainer's log without its timings, which series
    is monitored, and the main training arguments as its settings. What cannot be recorded raises InputError before the
    first update.

    Args:
        address: Where the run goes.
        probes: The trainer, for its "train" and "eval" sets, or data as for `Recorder`, which is collated as the
            training's batches are. By default only "train", since callbacks are not shown the other.
        every: Capture after every so many updates, and at no other time.
        **options: Those of `Recorder`. By default the loss is the Trainer's: the model's own, label smoothing, or the
            loss that `compute_loss` or `compute_loss_func` calls. Give any other as `loss_fn`.

    Attributes:
        address: Where the run is.
        failures: By step, why it was not recorded. Such a failure is logged, and training goes on.

    Example:
        >>> import transformers
        >>> config = transformers.BertConfig(vocab_size=20, hidden_size=12, num_hidden_layers=1, intermediate_size=12)
        >>> texts = [{"input_ids": [1, word, 2], "labels": word % 2} for word in range(4, 20)]
        >>> trainer = transformers.Trainer(
        ...     transformers.BertForSequenceClassification(config),
        ...     transformers.TrainingArguments("outputs", num_train_epochs=2, report_to="none"),
        ...     train_dataset=texts,
        ...     eval_dataset=texts,
        ... )
        >>> trainer.add_callback(TrainerRecorder("new.zarr", trainer))
        >>> trainer.train()
        >>> open_run("new.zarr").steps
        [2, 4]
    """

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        supported_transformers()
        loader, probes = parts["train_dataloader"], self._probes
        if probes is None or hasattr(probes, "eval_dataset"):
            held_out = getattr(probes, "eval_dataset", None)
            sets = (
                {f"eval_{k}": v for k, v in held_out.items()} if isinstance(held_out, Mapping) else {"eval": held_out}
            )
            probes = {"train": loader.dataset} | {name: data for name, data in sets.items() if data is not None}
        probes = {name: _collated_like(loader, data) for name, data in named_probes(probes)[0].items()}
        settings = {name: getattr(value := getattr(args, name), "value", value) for name in TRAINER_SETTINGS}
        model, processor = parts["model"], parts.get("processing_class")
        tokenizer = getattr(processor, "tokenizer", processor)
        self._begin(
            model,
            probes,
            {"framework": "transformers", **settings},
            state.global_step,
            tokenizer=tokenizer if isinstance(tokenizer, PreTrainedTokenizerBase) else None,
            loss_fn=_trainers_loss(args, model, _collated_like(loader, loader.dataset), self._options),
        )
        if self._recorder and (metric := args.metric_for_best_model):
            direction = "higher" if args.greater_is_better else "lower"
            self._recorder.declare(f"eval_{metric.removeprefix('eval_')}", direction=direction, monitored=True)

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if self._is_due(state.global_step, is_milestone=False):
            self._capture(state.global_step, state.epoch, [parts["optimizer"]])

    def on_epoch_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if self._is_due(state.global_step, is_milestone=True):
            self._capture(state.global_step, state.epoch, [parts["optimizer"]])

    on_evaluate = on_epoch_end

    def on_save(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if self._recorder and (not self._every or state.global_step == self._last_step):
            self._capture(state.global_step, state.epoch, [parts["optimizer"]], f"checkpoint-{state.global_step}")

    def on_log(self, args: Any, state: Any, control: Any, logs: Mapping[str, Any], **parts: Any) -> None:
        # The closing summary's `train_loss` is the mean over the whole training.
        if "train_runtime" not in logs:
            self._log(state.global_step, {k: v for k, v in logs.items() if k != "epoch" and not k.endswith(_TIMINGS)})

    def on_train_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self.close()


def _trainers_loss(args: Any, model: nn.Module, data: Any, options: Mapping[str, Any]) -> LossFunction | None:
    """Where the Trainer replaces the model's loss: by label smoothing, `compute_loss` or `compute_loss_func`."""
    is_smoothed = args.label_smoothing_factor and declared_by(model).task in (None, "single-label")
    smoothed = nn.CrossEntropyLoss(label_smoothing=args.label_smoothing_factor) if is_smoothed else None
    # The Trainer shows callbacks its parts and never itself, but it is among our callers.
    callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
    trainer: Any = next((caller for caller in callers if isinstance(caller, Trainer)), None)
    if not trainer or (type(trainer).compute_loss is Trainer.compute_loss and not trainer.compute_loss_func):
        return None if options.get("task") == NO_TASK else smoothed

    def losses_of(batch: Any) -> list[Any]:
        count = trainer.get_batch_samples(iter([batch]), 1, args.device)[1]
        return [trainer.compute_loss(model, batch, num_items_in_batch=count)]

    precision = torch.bfloat16 if args.bf16 or args.fp16 else next(model.parameters()).dtype
    loss_fn, difference = match_loss(model, data, losses_of, precision, options, smoothed)
    if difference:
        raise InputError(
            f"This Trainer computes its own loss, and {difference}: give TrainerRecorder the loss to record as "
            "loss_fn=, a function of logits and labels, or pass task='none' to keep only the Trainer's log."
        )
    return loss_fn


def _collated_like(loader: Any, data: Any) -> Any:
    if not isinstance(data, Dataset | list) and not hasattr(data, "column_names"):
        return data
    data = getattr(data, "dataset", data) if type(data).__name__ == "IterableDatasetShard" else data
    # The Trainer has dropped the columns that the model does not take, such as the raw text.
    used = getattr(loader.dataset, "column_names", None)
    if used and getattr(data, "column_names", None):
        data = data.select_columns([name for name in data.column_names if name in used])
    return DataLoader(data, batch_size=loader.batch_size or 8, collate_fn=loader.collate_fn)
