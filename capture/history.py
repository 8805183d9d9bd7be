"""Keeps a run to one history: finds where a restarted training joins it, and refuses one that does not."""

import logging
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ..store.arrays import LazyArray
from ..store.errors import ConflictError
from ..store.schema import Array
from ..store.writer import RunWriter
from .engine import Engine
from .weights import parameters_fingerprint

_COMPARED_ROWS = 256
# A continuation may move this many times as far as the run itself did over as many steps.
_PACE_MARGIN = 3.0
# Units of networks from different seeds are not aligned, and correlate near zero.
_LEAST_CORRELATION = 0.3

logger = logging.getLogger("penult")


class History:
    def __init__(
        self, model: nn.Module, writer: RunWriter, engine: Engine, settings: Mapping[str, Any], resume_from: int | None
    ) -> None:
        self._model, self._writer, self._engine, self._resume_from = model, writer, engine, resume_from
        stored = writer.contents.header.provenance.settings
        self._changed_settings = sorted(name for name in stored.keys() & settings if stored[name] != settings[name])
        self._position: int | None = None  # the last step that the live weights are known to come from
        self._start = parameters_fingerprint(model)
        self._optimised = False  # since the last capture
        # A checkpoint is often loaded after the Recorder is made, so the first update shows where training starts.
        # The hook is on optimisers, since one on the model would be copied and saved with it.
        notice = weakref.WeakMethod(self._before_update)
        self.hook = register_optimizer_step_pre_hook(lambda *_: (method := notice()) and method())

    def _before_update(self) -> None:
        if not self._optimised:
            self._optimised = True
            if self._position is None and self._writer.contents.steps:
                self._start = parameters_fingerprint(self._model)

    def make_way_for(self, step: int, fingerprint: str) -> None:
        """Supersede whatever the weights to be recorded as `step` do not come from."""
        steps = self._writer.contents.steps
        trained = self._optimised or any(parameter.grad is not None for parameter in self._model.parameters())
        if steps and (trained or step not in steps or steps[step].info.fingerprint != fingerprint):
            if self._position is None:
                self._join(step, fingerprint, trained)
            elif trained or step in steps:
                self._continue(step, fingerprint, self._position)

    def recorded(self, step: int) -> None:
        self._position, self._optimised = step, False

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
            self._require_same_settings()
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
            logger.warning("The run keeps the settings that it began with, though %s changed.", self._changed_settings)

    def _join_by_likeness(self, step: int, fingerprint: str, rewind: bool = True) -> None:
        """For a checkpoint that was saved between captures, whose weights the run never saw."""
        if self._is_stored(step, fingerprint):
            self._rewind(step)
            return
        earlier = max((n for n in self._writer.steps if n < step), default=None)
        if not self._resembles_run(step, earlier):
            raise ConflictError(
                f"{self._writer.address} holds another training: step {step} of this one does not follow from its "
                "steps. Record to a new run or pass overwrite=True; or, if it is the same training, pass "
                "resume_from= with the step of the checkpoint that was loaded."
            )
        if rewind:
            if earlier is None:
                self._require_same_settings()
            self._rewind(step - 1)

    def _require_same_settings(self) -> None:
        if self._changed_settings:
            raise ConflictError(
                f"{self._writer.address} holds a training with another {self._changed_settings[0]}, and this one "
                "starts afresh: record to a new run, or pass overwrite=True."
            )

    def _rewind(self, to: int | None) -> None:
        """Values that were logged past `to` stay unless steps go too, since logs run ahead of captures."""
        if later := [step for step in self._writer.steps if to is None or step > to]:
            self._writer.rewind(to)
            logger.warning(
                "Training went back to %s, which supersedes steps %d to %d of %s. Nothing is deleted.",
                "its start" if to is None else f"step {to}",
                *(later[0], later[-1], self._writer.address),
            )

    def _resembles_run(self, step: int, earlier: int | None) -> bool:
        activations, heads = self._engine.preview(self._model, _COMPARED_ROWS)
        steps = self._writer.contents.steps
        tracks: list[tuple[np.ndarray, dict[int, Array]]] = []
        for key, values in activations.items():
            tracks.append((values, {n: s.activations[key].array for n, s in steps.items() if key in s.activations}))
        for layer, values in heads.items():
            stored = {n: s.heads[layer].weight for n, s in steps.items() if layer in s.heads}
            tracks.append((values[:_COMPARED_ROWS], {n: array for n, array in stored.items() if array}))
        nearest = min(steps) if earlier is None else earlier
        verdicts = [
            _follows(values, step, nearest, sorted(arrays), lambda n, arrays=arrays: self._first_rows(arrays[n]))  # type: ignore[misc]
            for values, arrays in tracks
            if nearest in arrays
        ]
        return bool(verdicts) and all(verdicts)

    def _first_rows(self, array: Array) -> np.ndarray:
        return LazyArray(self._writer.container, array, self._writer.contents.places[array.path])[:_COMPARED_ROWS]


@np.errstate(all="ignore")
def _follows(new: np.ndarray, step: int, nearest: int, stored: list[int], read: Callable[[int], np.ndarray]) -> bool:
    """Whether `new` is about as near to the step `nearest` as the run's own steps are, over as long a stretch."""
    base = read(nearest).astype(np.float64)
    if base.shape != new.shape:
        return False
    gap = abs(step - nearest)
    before = max((n for n in stored if n <= nearest - gap), default=stored[0])
    after = min((n for n in stored if n >= step), default=stored[-1])
    others = {n: values for n in {before, after} - {nearest} if np.isfinite(values := read(n)).all()}
    moves = [np.linalg.norm(values - base) * max(1, gap / abs(n - nearest)) for n, values in others.items()]
    if moves and not np.linalg.norm(new - base) <= _PACE_MARGIN * max(moves) + 1e-2 * np.linalg.norm(base):
        return False
    usual = min((_correlation(values, base) for values in others.values()), default=0.0)
    return _correlation(new, base) >= max(_LEAST_CORRELATION, usual / 2)


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """1 where either is constant, such as a head that starts at zero: that is no evidence against."""
    first, second = (each - each.mean(axis=0 if len(each) > 1 else None, dtype=np.float64) for each in (first, second))
    norms = np.linalg.norm(first) * np.linalg.norm(second)
    return 1.0 if norms == 0 else float((first * second).sum() / norms)
