"""Records a Lightning training."""

import importlib
import importlib.util
import os
import sys
from contextlib import ExitStack
from functools import partial
from typing import Any

from torch.utils.data import DataLoader

from ...common.errors import InputError
from ..lightning_modules import transfer_hook, validation_loss, validation_probes
from ..model.isolation import evaluating, seeded
from ..probes.datasets import Prepared, named_probes
from .base import RecordingCallback


def _callback_classes() -> list[type]:
    """Lightning comes under two names, and each accepts only its own callbacks."""
    packages = {"lightning": "lightning.pytorch", "pytorch_lightning": "pytorch_lightning"}
    found = [name for name in packages if name in sys.modules] or list(filter(importlib.util.find_spec, packages))
    if not found:
        raise ModuleNotFoundError("LightningRecorder needs Lightning: pip install lightning.", name="lightning")
    return [importlib.import_module(packages[name]).Callback for name in found]


class LightningRecorder(RecordingCallback, *_callback_classes()):  # type: ignore[misc]
    """A callback that records a Lightning training, at the end of each epoch and at each validation.

    Steps count updates, as `global_step` does. The run also gets what validation logs, which series is monitored, the
    names of the checkpoints, and the `hparams` of module and data module as its settings. What cannot be recorded
    raises InputError before the first update.

    Args:
        address: Where the run goes.
        probes: As for `Recorder`. By default "train" and "val", the trainer's own data after the batch transfer hooks.
        every: Capture after every so many updates, and at no other time.
        **options: Those of `Recorder`. By default the loss is the one that `validation_step` computes: a loss of
            PyTorch's, a module of your own, or a mean or root mean error. Give any other as `loss_fn`.

    Attributes:
        address: Where the run is.
        failures: By step, why it was not recorded. Such a failure is logged, and training goes on.

    Example:
        >>> import lightning
        >>> class Classifier(lightning.LightningModule):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.net = build()
        ...     def training_step(self, batch):
        ...         return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        ...     def validation_step(self, batch):
        ...         self.log("val_loss", self.training_step(batch))
        ...     def configure_optimizers(self):
        ...         return torch.optim.Adam(self.parameters())
        >>> trainer = lightning.Trainer(max_epochs=2, callbacks=[LightningRecorder("new.zarr")])
        >>> trainer.fit(Classifier(), train_loader, val_loader)
        >>> list(open_run("new.zarr").probes)
        ['train', 'val']
    """

    _validated: int | None = None  # the last step at which a validation was logged
    _epoch: int | None = None  # completed by the last batch, if it ended one
    _saved_at: int | None = None  # the step of a checkpoint whose file is not known yet

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if trainer.fast_dev_run:
            return
        held_out = _validation_data(trainer)
        if self._probes is None and not isinstance(trainer.train_dataloader, DataLoader):
            raise InputError("The trainer has no single DataLoader to take a probe from: give the callback probes=.")
        probes = {"train": trainer.train_dataloader, **held_out} if self._probes is None else self._probes
        if transfer_hook(pl_module, trainer.datamodule):
            prepare = partial(_as_in_validation, trainer, pl_module)
            probes = {name: Prepared(data, prepare) for name, data in named_probes(probes)[0].items()}
            held_out = {name: Prepared(data, prepare) for name, data in held_out.items()}
        loss_fn = validation_loss(pl_module, next(iter(held_out.values())), self._options) if held_out else None
        settings = {"framework": "lightning", **getattr(trainer.datamodule, "hparams", {}), **pl_module.hparams}
        self._begin(pl_module, probes, settings, trainer.global_step, loss_fn=loss_fn)
        self._validated, self._epoch, self._saved_at, self._files = None, None, None, _saved_files(trainer)
        watchers = (*trainer.checkpoint_callbacks, *trainer.early_stopping_callbacks)
        if self._recorder and (watcher := next((each for each in watchers if getattr(each, "monitor", None)), None)):
            self._recorder.declare(
                watcher.monitor, direction="lower" if watcher.mode == "min" else "higher", monitored=True
            )

    def on_train_batch_end(self, trainer: Any, pl_module: Any, *details: Any, **more: Any) -> None:
        # The capture waits for the next hook, by when every other callback has seen this update.
        self._epoch = trainer.current_epoch + 1 if trainer.is_last_batch else None

    def on_train_batch_start(self, trainer: Any, pl_module: Any, *details: Any, **more: Any) -> None:
        self._capture_if_due(trainer, pl_module, is_milestone=False)
        self._name_checkpoint(trainer)

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: Any) -> None:
        self._saved_at = trainer.global_step

    def _name_checkpoint(self, trainer: Any) -> None:
        """Lightning tells a callback that it saves, and not where. Its savers know that afterwards."""
        step, self._saved_at = self._saved_at, None
        if step is None or not self._recorder:
            return
        before, self._files = self._files, _saved_files(trainer)
        if new := self._files - before:
            with self._surviving(step):
                self._recorder.name_checkpoint(step, os.path.basename(min(new)))

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        # Read in every process, since reading may gather the values from all of them.
        self._metrics_before = dict(trainer.callback_metrics)

    def on_validation_batch_start(self, trainer: Any, pl_module: Any, *details: Any, **more: Any) -> None:
        # Only now are the evaluated weights in place: a callback may swap an average in for the validation.
        if self._is_due(trainer.global_step, is_milestone=True):
            self._capture(trainer.global_step, self._epoch, trainer.optimizers)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        # The dictionary also keeps the last training batch's values, and those of earlier epochs.
        new = {
            name: value
            for name, value in trainer.callback_metrics.items()
            if value is not self._metrics_before.get(name)
        }
        # While gradients accumulate, a step may be validated again. Its capture was at the first time.
        if trainer.global_step != self._validated:
            self._log(trainer.global_step, {name: new[name] for name in new if name not in ("step", "epoch")})
        self._validated = trainer.global_step

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._capture_if_due(trainer, pl_module, is_milestone=True)

    def _capture_if_due(self, trainer: Any, module: Any, is_milestone: bool) -> None:
        """Outside a validation, with the averaged weights that one would use."""
        if self._is_due(trainer.global_step, is_milestone):
            with ExitStack() as restore:
                for callback in trainer.callbacks:
                    if any(kind.__name__ == "WeightAveraging" for kind in type(callback).__mro__):
                        callback.on_validation_epoch_start(trainer, module)
                        restore.callback(callback.on_validation_epoch_end, trainer, module)
                self._capture(trainer.global_step, self._epoch, trainer.optimizers)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._name_checkpoint(trainer)
        self.close()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self.close()


def _validation_data(trainer: Any) -> dict[str, Any]:
    validation = trainer.val_dataloaders
    if validation is None and trainer.enable_validation:
        with seeded(0):  # Lightning has not asked for them yet, and offers no public way to
            validation = trainer.fit_loop.epoch_loop.val_loop._data_source.dataloader()
    return validation_probes(validation)


def _saved_files(trainer: Any) -> set[str]:
    """Those that keep their weights, as `last.ckpt` does not."""
    savers = trainer.checkpoint_callbacks
    paths = (
        path for each in savers for path in (*getattr(each, "best_k_models", ()), getattr(each, "best_model_path", ""))
    )
    return set(filter(None, paths))


def _as_in_validation(trainer: Any, module: Any, batch: Any) -> Any:
    """The batch after the hooks in which Lightning users normalise it on the device."""
    stage = trainer.state.stage
    trainer.validating = True
    try:
        with evaluating(module, 0):
            batch = module._on_before_batch_transfer(batch)
            return module._apply_batch_transfer_handler(batch)
    finally:
        trainer.state.stage = stage
