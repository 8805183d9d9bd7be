"""What the Lightning and Trainer callbacks share: when to capture, and where the framework's logs go."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn

from ...common.errors import InputError, PenultError
from ...store import Address, shown_address
from ..framework_loss import is_number
from ..recorder import Recorder, settings_of

logger = logging.getLogger("penult")


class RecordingCallback:
    """Steps count updates, as the framework's checkpoints and `penult replay` do.

    What cannot be recorded is refused before training begins. A later failure is logged, and training goes on.
    """

    def __init__(self, address: Address, probes: Any = None, *, every: int | None = None, **options: Any) -> None:
        if every is not None and (not isinstance(every, int) or every < 1):
            raise InputError(f"every must be a number of updates from 1 up, not {every!r}.")
        self.address = shown_address(address)
        self.failures: dict[int, str] = {}  # by step
        self._location, self._probes, self._every, self._options = address, probes, every, options
        self._recorder: Recorder | None = None

    def _begin(self, model: nn.Module, probes: Any, settings: Mapping[str, Any], step: int, **defaults: Any) -> None:
        self.close()
        settings = {**settings, **settings_of(self._options.get("settings"))}
        options: dict[str, Any] = self._options | {"settings": settings}
        options |= {name: value for name, value in defaults.items() if options.get(name) is None}
        with ExitStack() as on_failure:
            recorder = on_failure.enter_context(Recorder(model, self._location, probes, step_unit="update", **options))
            recorder.check(step)
            on_failure.pop_all()
        self._recorder, self._last_step, self.failures = recorder, step, {}
        # A second training with this callback continues the first.
        self._options = self._options | {"overwrite": False, "resume_from": None}

    def _is_due(self, step: int, is_milestone: bool) -> bool:
        """A milestone is the end of an epoch, or an evaluation."""
        if not self._recorder:
            return False
        if self._every:
            return step // self._every > self._last_step // self._every
        return is_milestone and step > self._last_step

    def _capture(
        self, step: int, epoch: float | None, optimizers: Iterable[Any], checkpoint: str | None = None
    ) -> None:
        assert self._recorder
        self._last_step = step
        with self._surviving(step), _averaged_by(optimizers):
            self._recorder.capture(step, epoch=epoch, checkpoint=checkpoint)

    def _log(self, step: int, values: Mapping[str, Any]) -> None:
        if self._recorder:
            with self._surviving(step):
                self._recorder.log(step, **{name: value for name, value in values.items() if is_number(value)})

    @contextmanager
    def _surviving(self, step: int) -> Iterator[None]:
        """Hours of training are worth more than a step of its record."""
        try:
            yield
        except Exception as error:
            reason = str(error) if isinstance(error, PenultError) else f"{type(error).__name__}: {error}"
            if reason not in self.failures.values():
                logger.error("Step %d was not recorded in %s, and training goes on. %s", step, self.address, reason)
            self.failures[step] = reason

    def close(self) -> None:
        """Finish the run, as the end of training does.

        The Trainer tells no callback of an exception, so in a notebook call this before you train again with a new one.

        Example:
            >>> callback = TrainerRecorder("new.zarr")
            >>> callback.close()
        """
        recorder, self._recorder = self._recorder, None
        if recorder:
            with self._surviving(self._last_step):
                recorder.close()
            if self.failures:
                logger.error(
                    "Recording to %s failed at steps %.200s.", self.address, ", ".join(map(str, self.failures))
                )

    def __getstate__(self) -> dict[str, Any]:
        """A trainer is pickled along with its module, and an open run cannot be."""
        return vars(self) | {"_recorder": None}


@contextmanager
def _averaged_by(optimizers: Iterable[Any]) -> Iterator[None]:
    """A schedule-free optimiser trains one set of weights, and `eval` puts in the average that is evaluated."""
    with ExitStack() as restore:
        for optimizer in optimizers:
            if any(group.get("train_mode") for group in getattr(optimizer, "param_groups", ())):
                for parameter in (each for group in optimizer.param_groups for each in group["params"]):
                    # `train` alone would bring them back only to within rounding.
                    restore.callback(parameter.data.copy_, parameter.data.to("cpu", copy=True))
                optimizer.eval()
                restore.callback(optimizer.train)
        yield
