"""Keeps a run to one history: finds where a restarted training joins it, and refuses one that does not."""

import logging
from collections.abc import Mapping
from typing import Any

from torch import nn
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from ...store import ConflictError, RunWriter, checked_scalar, checked_step
from ..engine import Engine
from ..model.weights import parameters_fingerprint
from .lineage import resembles_run
from .settings import changed_settings

_REMEDY = (
    "Record to a new run or pass overwrite=True; or, if it is the same training, pass resume_from= with the step of "
    "the checkpoint that was loaded."
)

logger = logging.getLogger("penult")


class History:
    def __init__(
        self, model: nn.Module, writer: RunWriter, engine: Engine, settings: Mapping[str, Any], resume_from: int | None
    ) -> None:
        self._model, self._writer, self._engine, self._resume_from = model, writer, engine, resume_from
        self._changed = changed_settings(writer.run.provenance.settings, settings)
        self._position: int | None = None  # the last step that the live weights are known to come from
        self._start = parameters_fingerprint(model)
        self._trained = False  # since the last capture
        self._logged: dict[str, dict[int, Any]] = {}  # since the last capture
        # A checkpoint is often loaded after the Recorder is made, so the first update shows where training starts.
        # The hook is on optimisers, since one on the model would be copied and saved with it.
        self._hook = register_optimizer_step_pre_hook(self._before_update)

    def _before_update(self, optimizer: Optimizer, *details: object) -> None:
        if self._trained:
            return
        updated = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
        self._trained = any(each.requires_grad and id(each) in updated for each in self._model.parameters())
        if self._trained and self._is_newcomer():
            self._start = parameters_fingerprint(self._model)

    def _is_newcomer(self) -> bool:
        return self._position is None and bool(self._writer.steps or self._changed)

    def make_way_for(self, step: int, fingerprint: str) -> None:
        """Supersede whatever the weights to be recorded as `step` do not come from."""
        logged, self._logged = self._logged, {}
        if self._position is not None:  # those beyond this step came before the loop went back
            logged = {name: {n: value for n, value in values.items() if n <= step} for name, values in logged.items()}
        if self._changed and self._is_newcomer():
            self._require_going_on(step, fingerprint)
        if self._trained or not self._is_stored(step, fingerprint):
            if self._is_newcomer():
                self._join(step, fingerprint)
            elif self._position is not None and (self._trained or step in self._writer.steps):
                self._continue(step, fingerprint, self._position)
        self._writer.log_series(logged)  # held back, or just superseded; the rest is stored already

    def recorded(self, step: int) -> None:
        self._position, self._trained = step, False

    def log(self, series: Mapping[str, Mapping[int, Any]]) -> None:
        """A newcomer's values wait for its first capture, which may refuse it."""
        for name, values in series.items():
            given = {checked_step(n): checked_scalar(name, value) for n, value in values.items() if value is not None}
            self._logged.setdefault(name, {}).update(given)
        if not self._is_newcomer():
            self._writer.log_series(series)

    def close(self) -> None:
        self._hook.remove()
        logged, self._logged = self._logged, {}
        if logged and self._is_newcomer():
            # Weights that have moved without a capture are of an unknown training.
            if not self._trained and not self._changed:
                self._writer.log_series(logged)
            else:
                logger.warning("Logged values were left out of %s, since no step was captured.", self._writer.address)

    def _is_stored(self, step: int, fingerprint: str) -> bool:
        return self._weights_at(step) == fingerprint

    def _weights_at(self, step: int) -> str:
        """Their fingerprint, which starts with that of the parameters. Empty if the run lacks the step."""
        run = self._writer.run
        return (step in run.steps and run.step_info(step).fingerprint) or ""

    def _continue(self, step: int, fingerprint: str, position: int) -> None:
        if step > position:
            self._rewind(position)
        elif self._is_stored(step, fingerprint):
            self._rewind(step)
        else:  # the loop went back to an earlier checkpoint
            self._join_by_resemblance(step, fingerprint)

    def _require_going_on(self, step: int, fingerprint: str) -> None:
        """With other settings, the one sure sign of the same training is a start from the last step's weights."""
        last = max(self._writer.steps, default=step)
        weights = self._weights_at(last)
        goes_on = weights.startswith(self._start) if step > last else (step, fingerprint) == (last, weights)
        initial = self._writer.run.provenance.initial_fingerprint
        is_untrained = initial and weights.startswith(initial)
        changed = ", ".join(self._changed)
        if self._resume_from is None and (is_untrained or not goes_on):
            raise ConflictError(f"{self._writer.address} holds a training with another {changed:.200}. {_REMEDY}")
        logger.warning("The run keeps the settings that it began with, though %s changed.", changed)

    def _join(self, step: int, fingerprint: str) -> None:
        """The first capture into a run that another Recorder began."""
        run = self._writer.run
        starts = [n for n in run.steps if (run.step_info(n).fingerprint or "").startswith(self._start)]
        from_scratch = self._start == run.provenance.initial_fingerprint
        if from_scratch and not self._trained and step > min(set(run.steps) - set(starts), default=step):
            # No optimiser showed the start, and so late a step says that a checkpoint was loaded since.
            starts, from_scratch = [], False
        start = max((n for n in starts if n < step), default=None)
        if self._resume_from is not None:
            self._rewind(min(self._resume_from, step - 1))
        elif from_scratch or start is not None:
            self._rewind(start)
        elif starts and self._trained and not self._is_stored(step, fingerprint):
            raise ConflictError(
                f"This training starts from the weights of step {starts[0]} of {run.address}, but calls its "
                f"next step {step}: go on counting from {starts[0]}, or record to a new run."
            )
        else:
            self._join_by_resemblance(step, fingerprint)

    def _join_by_resemblance(self, step: int, fingerprint: str) -> None:
        """For a checkpoint that was saved between captures, whose weights the run never saw."""
        if self._is_stored(step, fingerprint):
            self._rewind(step)
        elif not resembles_run(self._engine, self._model, self._writer.run, step):
            raise ConflictError(
                f"{self._writer.address} holds another training: step {step} of this one does not follow from its "
                f"steps. {_REMEDY}"
            )
        elif self._trained or step in self._writer.steps:
            self._rewind(step - 1)

    def _rewind(self, to: int | None) -> None:
        """Values that were logged past `to` stay unless steps go too, since logs run ahead of captures."""
        if later := [step for step in self._writer.steps if to is None or step > to]:
            self._writer.rewind(to)
            logger.warning(
                "Training went back to %s, which supersedes steps %d to %d of %s. Nothing is deleted.",
                "its start" if to is None else f"step {to}",
                *(later[0], later[-1], self._writer.address),
            )
