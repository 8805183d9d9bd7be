"""What the Lightning and Trainer callbacks share: when to capture, and where the framework's logs go."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import torch
from torch import nn

from ...common.errors import InputError
from ...store import Address, Container
from ..recorder import Recorder, settings_of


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
        self.close()
        options: dict[str, Any] = self._options | {
            "settings": {**settings, **settings_of(self._options.get("settings"))}
        }
        self._recorder = Recorder(model, self._location, probes, step_unit="update", **options)
        # A second training with this callback continues the first.
        self._options = self._options | {"overwrite": False, "resume_from": None}
        self._last_step = step

    def _after_update(self, step: int, epoch: float | None) -> None:
        if self._recorder and self._every and step // self._every > self._last_step // self._every:
            self._capture(step, epoch)

    def _at_milestone(self, step: int, epoch: float | None) -> None:
        if self._recorder and not self._every and step > self._last_step:
            self._capture(step, epoch)

    def _capture(self, step: int, epoch: float | None, checkpoint: str | None = None) -> None:
        assert self._recorder
        self._recorder.capture(step, epoch=epoch, checkpoint=checkpoint)
        self._last_step = step

    def _log(self, step: int, values: Mapping[str, Any]) -> None:
        if self._recorder:
            self._recorder.log(step, **{name: value for name, value in values.items() if _is_number(value)})

    def close(self) -> None:
        """Finish the run. The end of training does this, but the Trainer tells no callback of an exception."""
        recorder, self._recorder = self._recorder, None
        if recorder:
            recorder.close()

    def __getstate__(self) -> dict[str, Any]:
        """A trainer is pickled along with its module, and an open run cannot be."""
        return vars(self) | {"_recorder": None}


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) or (isinstance(value, torch.Tensor) and value.numel() == 1)
