"""Keeps a run to one history: finds where a restarted training joins it, and refuses one that does not."""

import logging
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace
from torch import nn
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from ...store import MAX_STEP, ConflictError, RunWriter, checked_scalar, checked_step
from ..engine import Engine
from ..model.weights import parameters_fingerprint
from .lineage import resembles_run
from .settings import changed_settings, structure_of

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
        self._settings, self._changed = settings, changed_settings(writer.run.provenance.settings, settings)
        self._is_other_model = writer.run.provenance.capture.get("structure") not in (None, structure_of(model))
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

    def check_start(self, step: int) -> None:
        """Refuse now what the first capture would. The live weights are those of `step`, and nothing is written."""
        if self._is_newcomer():
            self._start = parameters_fingerprint(self._model)
            self._require_going_on(step + 1, "", trained=True)
            self._origin(step + 1, "", trained=True)

    def make_way_for(self, step: int, fingerprint: str) -> None:
        """Supersede whatever the weights to be recorded as `step` do not come from."""
        logged, self._logged = self._logged, {}
        if self._position is not None:  # those beyond this step came before the loop went back
            logged = {name: {n: value for n, value in values.items() if n <= step} for name, values in logged.items()}
        if self._is_newcomer():
            self._join(step, fingerprint)
        elif self._position is not None and step > self._position:
            if self._trained or (step in self._writer.steps and not self._is_stored(step, fingerprint)):
                self._rewind(self._position)
        elif self._position is not None and (self._trained or step in self._writer.steps):
            self._rewind(self._origin_by_resemblance(step, fingerprint, self._trained))  # the loop went back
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

    def _join(self, step: int, fingerprint: str) -> None:
        """The first capture into a run that another Recorder began."""
        self._require_going_on(step, fingerprint, self._trained)
        self._rewind(self._origin(step, fingerprint, self._trained))
        stored = self._writer.run.provenance
        if self._settings and self._settings != stored.settings and all(map(self._is_untrained, self._writer.steps)):
            self._writer.set_provenance(replace(stored, settings=dict(self._settings)))
        elif self._changed:
            logger.warning(
                "The run keeps the settings that it began with, though %s changed.", ", ".join(self._changed)
            )

    def _is_untrained(self, step: int) -> bool:
        return self._is_initial(self._weights_at(step))

    def _is_initial(self, fingerprint: str) -> bool:
        initial = self._writer.run.provenance.initial_fingerprint
        return bool(initial and fingerprint.startswith(initial))

    def _require_going_on(self, step: int, fingerprint: str, trained: bool) -> None:
        """With other settings, the one sure sign of the same training is a start from the last step's weights."""
        last = max(self._writer.steps, default=step)
        goes_on = self._weights_at(last).startswith(self._start) if step > last else self._is_stored(last, fingerprint)
        # A model's own description changes with PyTorch's version, so it counts only where all would be superseded.
        is_afresh = self._is_initial(self._start) and (trained or self._is_untrained(step))
        changed = ", ".join(self._changed) or ("model definition" if self._is_other_model and is_afresh else "")
        if changed and self._resume_from is None and (not goes_on or self._is_untrained(last)):
            raise ConflictError(f"{self._writer.address} holds a training with another {changed:.200}. {_REMEDY}")

    def _origin(self, step: int, fingerprint: str, trained: bool) -> int | None:
        """The last of the run's steps that stays, or None if the training starts afresh."""
        run = self._writer.run
        if not trained and self._is_stored(step, fingerprint):
            return MAX_STEP
        if not trained and self._resume_from is None and step < max(run.steps, default=step) and step not in run.steps:
            return self._origin_by_resemblance(step, fingerprint, trained)  # it fills a gap, wherever the model began
        starts = [n for n in run.steps if (run.step_info(n).fingerprint or "").startswith(self._start)]
        from_scratch = self._is_initial(self._start)
        if from_scratch and not trained and step > min(set(run.steps) - set(starts), default=step):
            # No optimiser showed the start, and so late a step says that a checkpoint was loaded since.
            starts, from_scratch = [], False
        start = max((n for n in starts if n < step), default=None)
        if self._resume_from is not None:
            return min(self._resume_from, step - 1)
        if from_scratch or start is not None:
            return start
        if starts and trained and not self._is_stored(step, fingerprint):
            raise ConflictError(
                f"This training starts from the weights of step {starts[0]} of {run.address}, but calls its "
                f"next step {step}: go on counting from {starts[0]}, or record to a new run."
            )
        return self._origin_by_resemblance(step, fingerprint, trained)

    def _origin_by_resemblance(self, step: int, fingerprint: str, trained: bool) -> int:
        """For a checkpoint that was saved between captures, whose weights the run never saw."""
        if self._is_stored(step, fingerprint):
            return step if trained else MAX_STEP
        if not self._is_initial(fingerprint) and not resembles_run(self._engine, self._model, self._writer.run, step):
            raise ConflictError(
                f"{self._writer.address} holds another training: step {step} of this one does not follow from its "
                f"steps. {_REMEDY}"
            )
        return step - 1 if trained or step in self._writer.steps else MAX_STEP

    def _rewind(self, to: int | None) -> None:
        """Values that were logged past `to` stay unless steps go too, since logs run ahead of captures."""
        if later := [step for step in self._writer.steps if to is None or step > to]:
            self._writer.rewind(to)
            logger.warning(
                "Training went back to %s, which supersedes steps %d to %d of %s. Nothing is deleted.",
                "its start" if to is None else f"step {to}",
                *(later[0], later[-1], self._writer.address),
            )
