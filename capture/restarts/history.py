"""Keeps a run to one history: finds where a restarted training joins it, and refuses one that does not."""

import logging
import re
import weakref
from collections.abc import Mapping
from typing import Any

from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ...store import ConflictError, RunWriter, checked_scalar, checked_step
from ..engine import Engine
from ..model.weights import parameters_fingerprint
from .lineage import resembles_run

# Settings that say where a training is kept or how long it goes on, and not what it learns.
_BOOKKEEPING = re.compile(
    r"resume|ckpt|checkpoint|dir|path|output|epochs|(max|total)_steps|start_|worker|device$", re.I
)

logger = logging.getLogger("penult")


class History:
    def __init__(
        self, model: nn.Module, writer: RunWriter, engine: Engine, settings: Mapping[str, Any], resume_from: int | None
    ) -> None:
        self._model, self._writer, self._engine, self._resume_from = model, writer, engine, resume_from
        stored = writer.contents.header.provenance.settings
        changed = sorted(name for name in stored.keys() & settings if stored[name] != settings[name])
        self._changed_settings = [name for name in changed if not _BOOKKEEPING.search(name)]
        self._position: int | None = None  # the last step that the live weights are known to come from
        self._start = parameters_fingerprint(model)
        self._optimised = False  # since the last capture
        self._gradient = self._first_gradient()
        self._logged: dict[str, dict[int, Any]] = {}  # since the last capture
        # A checkpoint is often loaded after the Recorder is made, so the first update shows where training starts.
        # The hook is on optimisers, since one on the model would be copied and saved with it.
        self._hook = register_optimizer_step_pre_hook(self._before_update)

    def _before_update(self, *details: object) -> None:
        if not self._optimised:
            self._optimised = True
            if self._is_newcomer():
                self._start = parameters_fingerprint(self._model)

    def _is_newcomer(self) -> bool:
        return self._position is None and bool(self._writer.contents.steps)

    def _first_gradient(self) -> tuple[Any, int] | None:
        """Changes with each backward pass, which shows a training that updates its weights by hand."""
        gradient = next((each.grad for each in self._model.parameters() if each.grad is not None), None)
        return None if gradient is None else (weakref.ref(gradient), gradient._version)

    def _has_trained(self) -> bool:
        before, now = self._gradient, self._first_gradient()
        return self._optimised or bool(now and (not before or before[0]() is not now[0]() or before[1] != now[1]))

    def make_way_for(self, step: int, fingerprint: str) -> None:
        """Supersede whatever the weights to be recorded as `step` do not come from."""
        steps, trained = self._writer.contents.steps, self._has_trained()
        logged, self._logged = self._logged, {}
        if self._position is not None:  # those beyond this step came before the loop went back
            logged = {name: {n: value for n, value in values.items() if n <= step} for name, values in logged.items()}
        if steps and (trained or not self._is_stored(step, fingerprint)):
            if self._position is None:
                self._join(step, fingerprint, trained)
            elif trained or step in steps:
                self._continue(step, fingerprint, self._position)
        self._writer.log_series(logged)  # held back, or just superseded; the rest is stored already

    def recorded(self, step: int) -> None:
        self._position, self._optimised, self._gradient = step, False, self._first_gradient()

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
            if not self._has_trained():
                self._writer.log_series(logged)
            else:
                logger.warning("Logged values were left out of %s, since no step was captured.", self._writer.address)

    def _is_stored(self, step: int, fingerprint: str) -> bool:
        stored = self._writer.contents.steps.get(step)
        return stored is not None and stored.info.fingerprint == fingerprint

    def _continue(self, step: int, fingerprint: str, position: int) -> None:
        if step > position:
            self._rewind(position)
        elif self._is_stored(step, fingerprint):
            self._rewind(step)
        else:  # the loop went back to an earlier checkpoint
            self._join_by_likeness(step, fingerprint)

    def _join(self, step: int, fingerprint: str, trained: bool) -> None:
        """The first capture into a run that has steps."""
        contents = self._writer.contents
        starts = [
            n for n in sorted(contents.steps) if (contents.steps[n].info.fingerprint or "").startswith(self._start)
        ]
        from_scratch = self._start == contents.header.provenance.initial_fingerprint
        if from_scratch and not self._optimised and step > min(contents.steps.keys() - starts, default=step):
            # No optimiser showed the start, and so late a step says that a checkpoint was loaded since.
            starts, from_scratch = [], False
        if self._resume_from is not None:
            self._rewind(min(self._resume_from, step - 1))
        elif from_scratch:
            self._rewind(max((n for n in starts if n < step), default=None))
        elif starts and starts[0] < step:
            self._rewind(max(n for n in starts if n < step))
        elif starts and trained and not self._is_stored(step, fingerprint):
            raise ConflictError(
                f"This training starts from the weights of step {starts[0]} of {self._writer.address}, but calls its "
                f"next step {step}: go on counting from {starts[0]}, or record to a new run."
            )
        else:
            self._join_by_likeness(step, fingerprint, rewind=trained or step in contents.steps)
        if self._changed_settings:
            logger.warning(
                "The run keeps the settings that it began with, though %s changed.", ", ".join(self._changed_settings)
            )

    def _join_by_likeness(self, step: int, fingerprint: str, rewind: bool = True) -> None:
        """For a checkpoint that was saved between captures, whose weights the run never saw."""
        if self._is_stored(step, fingerprint):
            self._rewind(step)
            return
        # With other settings, a likeness may be that of a sibling from the same seed.
        is_suspect = self._position is None and self._changed_settings
        if is_suspect or not resembles_run(self._engine, self._model, self._writer, step):
            raise ConflictError(
                f"{self._writer.address} holds another training: step {step} of this one does not follow from its "
                "steps. Record to a new run or pass overwrite=True; or, if it is the same training, pass "
                "resume_from= with the step of the checkpoint that was loaded."
            )
        if rewind:
            self._rewind(step - 1)

    def _require_same_settings_from_start(self, first_superseded: int) -> None:
        """Other hyperparameters from the same seed make another experiment, while a resumed one may change some."""
        contents = self._writer.contents
        initial = contents.header.provenance.initial_fingerprint
        kept = (stored.info.fingerprint or "" for n, stored in contents.steps.items() if n < first_superseded)
        if (
            self._changed_settings
            and self._resume_from is None
            and all(initial and each.startswith(initial) for each in kept)
        ):
            raise ConflictError(
                f"{self._writer.address} holds a training with another {self._changed_settings[0]}, and this one "
                "starts afresh: record to a new run, or pass overwrite=True."
            )

    def _rewind(self, to: int | None) -> None:
        """Values that were logged past `to` stay unless steps go too, since logs run ahead of captures."""
        if later := [step for step in self._writer.steps if to is None or step > to]:
            self._require_same_settings_from_start(later[0])
            self._writer.rewind(to)
            logger.warning(
                "Training went back to %s, which supersedes steps %d to %d of %s. Nothing is deleted.",
                "its start" if to is None else f"step {to}",
                *(later[0], later[-1], self._writer.address),
            )
