"""Records a training by the Hugging Face Trainer."""

from collections.abc import Mapping
from typing import Any

from torch.utils.data import DataLoader, Dataset
from transformers import TrainerCallback

from ..probes.datasets import named_probes
from .base import RecordingCallback

_SETTINGS = (
    "learning_rate",
    "lr_scheduler_type",
    "warmup_steps",
    "optim",
    "weight_decay",
    "label_smoothing_factor",
    "per_device_train_batch_size",
    "gradient_accumulation_steps",
    "seed",
)
_TIMINGS = ("_runtime", "_per_second", "_preparation_time")


class TrainerRecorder(RecordingCallback, TrainerCallback):
    """`trainer.add_callback(TrainerRecorder("run.zarr", trainer))` records its training and evaluation sets.

    The Trainer does not show callbacks its evaluation set, so without `probes` only the training set is recorded.
    Data sets are collated as the training's batches are. Each saved checkpoint is captured too.
    """

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        loader, probes = parts["train_dataloader"], self._probes
        if probes is None or hasattr(probes, "eval_dataset"):
            held_out = getattr(probes, "eval_dataset", None)
            sets = (
                {f"eval_{k}": v for k, v in held_out.items()} if isinstance(held_out, Mapping) else {"eval": held_out}
            )
            probes = {"train": loader.dataset} | {name: data for name, data in sets.items() if data is not None}
        probes = {name: _collated_like(loader, data) for name, data in named_probes(probes)[0].items()}
        settings = {name: getattr(value := getattr(args, name), "value", value) for name in _SETTINGS}
        self._begin(parts["model"], probes, {"framework": "transformers", **settings}, state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._after_update(state.global_step, state.epoch)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._at_milestone(state.global_step, state.epoch)

    def on_evaluate(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._at_milestone(state.global_step, state.epoch)

    def on_save(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if self._recorder and (not self._every or state.global_step == self._last_step):
            self._capture(state.global_step, state.epoch, f"checkpoint-{state.global_step}")

    def on_log(self, args: Any, state: Any, control: Any, logs: Mapping[str, Any], **parts: Any) -> None:
        # The closing summary's `train_loss` is the mean over the whole training.
        if "train_runtime" not in logs:
            self._log(state.global_step, {k: v for k, v in logs.items() if k != "epoch" and not k.endswith(_TIMINGS)})

    def on_train_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self.close()


def _collated_like(loader: Any, data: Any) -> Any:
    if not isinstance(data, Dataset | list) and not hasattr(data, "column_names"):
        return data
    data = getattr(data, "dataset", data) if type(data).__name__ == "IterableDatasetShard" else data
    # The Trainer has dropped the columns that the model does not take, such as the raw text.
    used = getattr(loader.dataset, "column_names", None)
    if used and getattr(data, "column_names", None):
        data = data.select_columns([name for name in data.column_names if name in used])
    return DataLoader(data, batch_size=loader.batch_size or 8, collate_fn=loader.collate_fn)
