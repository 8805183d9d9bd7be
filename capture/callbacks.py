"""What the Lightning and Trainer callbacks share: when to capture, and where the framework's logs go."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import torch
from torch import nn

from ..store.container import Address, Container
from ..store.errors import InputError
from .recorder import Recorder, settings_of


class RecordingCallback:
    """Steps count updates, as the framework's checkpoints and `penult replay` do.

    A step is captured at the end of each epoch and at each evaluation or, if `every` is given, after so many
    updates. `options` are those of `Recorder`.
    """

    def __init__(self, address: Address, probes: Any = None, *, every: int | None = None, **options: Any) -> None:
        if every is not None and (not isinstance(every, int) or every < 1):
            raise InputError(f"every must be a number of updates from 1 up, not {every!r}.")
        self.address = Container(address).address
        self._location, self._probes, self._every, self._options = address, probes, every, options
        self._recorder: Recorder | None = None

    def _begin(self, model: nn.Module, probes: Any, settings: Mapping[str, Any], step: int) -> None:
        self._end()
        options = self._options | {"settings": {**settings, **settings_of(self._options.get("settings"))}}
        self._recorder = Recorder(model, self._location, probes, step_unit="update", **options)
        # A second training with this callback continues the first.
        self._options = self._options | {"overwrite": False, "resume_from": None}
        self._last_step = step
        self._has_captured = False
        self._unwritten: dict[str, dict[int, Any]] = {}

    def _after_update(self, step: int, epoch: float | None) -> None:
        if self._recorder and self._every and step // self._every > self._last_step // self._every:
            self._capture(step, epoch)

    def _at_milestone(self, step: int, epoch: float | None) -> None:
        if self._recorder and not self._every and step > self._last_step:
            self._capture(step, epoch)

    def _capture(self, step: int, epoch: float | None, checkpoint: str | None = None) -> None:
        assert self._recorder
        self._recorder.capture(step, epoch=epoch, checkpoint=checkpoint)
        self._last_step, self._has_captured = step, True
        self._log(step, {})

    def _log(self, step: int, values: Mapping[str, Any]) -> None:
        """Held back until the first capture, which may rewind the run or refuse this training."""
        if not self._recorder:
            return
        for name, value in values.items():
            if isinstance(value, Real) or (isinstance(value, torch.Tensor) and value.numel() == 1):
                self._unwritten.setdefault(name, {})[step] = float(value)
        if self._has_captured:
            self._recorder.log_series(self._unwritten)
            self._unwritten = {}

    def _end(self) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder:
            recorder.close()

    def __getstate__(self) -> dict[str, Any]:
        """A trainer is pickled along with its module, and an open run cannot be."""
        return vars(self) | {"_recorder": None}
