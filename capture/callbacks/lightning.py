"""Records a Lightning training."""

import importlib
import importlib.util
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

from torch.utils.data import DataLoader

from ...common.errors import InputError
from ..model.isolation import evaluating, seeded
from ..probes.datasets import Prepared, named_probes
from .base import RecordingCallback

_TRANSFER_HOOKS = ("on_before_batch_transfer", "on_after_batch_transfer")


def _callback_classes() -> list[type]:
    """Lightning comes under two names, and each accepts only its own callbacks."""
    packages = {"lightning": "lightning.pytorch", "pytorch_lightning": "pytorch_lightning"}
    found = [name for name in packages if name in sys.modules] or list(filter(importlib.util.find_spec, packages))
    if not found:
        raise ModuleNotFoundError("LightningRecorder needs Lightning: pip install lightning.", name="lightning")
    return [importlib.import_module(packages[name]).Callback for name in found]


class LightningRecorder(RecordingCallback, *_callback_classes()):  # type: ignore[misc]
    """Records a Lightning training, at the end of each epoch and at each validation.

    Args:
        address: Where the run goes.
        probes: As for `Recorder`. By default, the trainer's own training and validation data.
        every: Capture after so many updates, and at no other time.
        **options: Those of `Recorder`.

    Example:
        >>> trainer = lightning.Trainer(callbacks=[LightningRecorder("run.zarr")])
    """

    _validated: int | None = None  # the last step at which a validation was logged
    _epoch: int | None = None  # completed by the last batch, if it ended one

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if trainer.fast_dev_run:
            return
        probes = _own_data(trainer) if self._probes is None else self._probes
        owners = (pl_module, trainer.datamodule)
        if any(_overrides(owner, hook) for owner in owners for hook in _TRANSFER_HOOKS):
            prepare = partial(_as_in_validation, trainer, pl_module)
            probes = {name: Prepared(data, prepare) for name, data in named_probes(probes)[0].items()}
        self._begin(pl_module, probes, {"framework": "lightning", **pl_module.hparams}, trainer.global_step)
        self._validated, self._epoch = None, None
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
        self.close()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self.close()


def _own_data(trainer: Any) -> dict[str, Any]:
    train, validation = trainer.train_dataloader, trainer.val_dataloaders
    if not isinstance(train, DataLoader):
        raise InputError("The trainer has no single DataLoader to take a probe from: give the callback probes=.")
    if validation is None and trainer.enable_validation:
        with seeded(0):  # Lightning has not asked for them yet, and offers no public way to
            validation = trainer.fit_loop.epoch_loop.val_loop._data_source.dataloader()
    validation = getattr(validation, "iterables", validation)
    if isinstance(validation, list | tuple):
        validation = validation[0] if len(validation) == 1 else dict(enumerate(validation))
    loaders = {f"val_{k}": v for k, v in validation.items()} if isinstance(validation, Mapping) else {"val": validation}
    return {"train": train} | {name: loader for name, loader in loaders.items() if isinstance(loader, DataLoader)}


def _overrides(owner: Any, hook: str) -> bool:
    return owner is not None and not getattr(owner, hook).__qualname__.startswith("DataHooks.")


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
