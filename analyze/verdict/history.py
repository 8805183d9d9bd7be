"""What a run can tell about its training, at the steps that may be chosen."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from ...common.errors import InputError
from ...common.threads import on_threads
from ...store import DamagedRunError, Run
from ...store.tasks import has_own_loss, task_of
from ..cache import cached
from ..curves.series import Kind, finite, probe_score, series_named
from ..curves.signals import series_behind, signal_curves

# A loss above this share of the loss of guessing shows next to nothing learned, and one below the other shows a lot.
_NOTHING_LEARNED, _CLEARLY_LEARNED = 0.97, 0.9
_BLOWN_UP = 10  # times the first training loss
_TRAINED = 0.25  # of the way from the loss of guessing to the lowest


def is_above_chance(accuracy: float, chance: float, rows: int) -> bool:
    """By three standard errors, since it is the best of many steps that is asked about."""
    return bool(accuracy > chance + 3 * math.sqrt(chance * (1 - chance) / rows))


@dataclass
class TrainingHistory:
    run: Run
    until: int | None = None
    progress: Callable[[int, int], None] | None = None
    notes: list[str] = field(default_factory=list)
    damaged: set[int] = field(default_factory=set)
    _chances: dict[str, tuple[float, float]] = field(default_factory=dict)

    @cached_property
    def all_steps(self) -> pd.Index:
        return pd.Index([step for step in self.run.steps if self.until is None or step <= self.until], name="step")

    @cached_property
    def steps(self) -> pd.Index:
        """The steps that may be chosen: those with no NaN or infinity in their activations or training loss."""
        loss = self.training_score("loss")
        broken = [*self.run.diverged_steps, *(() if loss is None else loss.index[~np.isfinite(loss)])]
        return self.all_steps[~self.all_steps.isin(broken)]

    def usable(self, curve: pd.Series) -> pd.Series:
        return finite(curve[curve.index.isin(self.steps)])

    def column(self, table: pd.DataFrame) -> pd.Series:
        """The first column of an analysis, whose notes and damaged steps become the verdict's."""
        self.notes += table.attrs["notes"]
        self.damaged.update(table.attrs["damaged"])
        return self.usable(table.iloc[:, 0])

    def signal(self, name: str, layer: str | None = None) -> pd.Series:
        """A metric of the training probe, or a series. It is empty where the run cannot give it."""
        if not series_behind(self.run, name) and not self.training_probe:
            raise InputError(f"{self.run.address} has no training probe to compute {name!r} on.")
        options: dict[str, Any] = {"probe": self.training_probe, "layer": layer, "progress": self.progress}
        return self.column(signal_curves(self.run, [name], self.steps.tolist(), **options))

    def by_step(self, key: Any, probe: str, steps: Iterable[int], compute: Callable[[int], Any]) -> dict[int, Any]:
        """`compute` at each step, cached by what the step holds of the probe. A damaged step is noted and left out.

        Results travel with a batch's cache, so they must be totals and never a value for each row.
        """
        run, steps = self.run, [int(step) for step in steps]
        shared = key, run.probes[probe].task, run.labels_digest(probe)
        with_activations = set(run.steps_with(probe))

        @np.errstate(all="ignore")  # a diverged head scores NaN
        def work(step: int) -> Any:
            arrays = run.row_scores(step, probe), run.activations(step, probe) if step in with_activations else None
            content = [array.digest for array in arrays if array is not None], run.head_digest(step)
            try:
                return cached((shared, content), partial(compute, step))
            except DamagedRunError as damage:
                return damage

        results = dict(zip(steps, on_threads(work, steps, progress=self.progress), strict=True))
        for step in steps:
            if isinstance(results[step], DamagedRunError):
                self.notes.append(str(results.pop(step)))
                self.damaged.add(step)
        return results

    def steps_with_head(self, probe: str) -> pd.Index:
        """The steps at which the probe's labelled rows can be sent through the model's own last layer."""
        run, record = self.run, self.run.probes[probe]
        if not (record.labels and task_of(record).has_loss and run.layers and run.layers[run.layer_name()].last):
            return self.steps[:0]
        return self.steps[self.steps.isin([step for step in run.steps_with(probe) if run.head_digest(step)])]

    @cached_property
    def training_probe(self) -> str | None:
        name = self.run.probe_name() if self.run.probes else None
        return name if name and self.run.probes[name].role == "train" else None

    def training_score(self, kind: Kind) -> pd.Series | None:
        """The training probe's loss or accuracy, else the logged one."""
        score = probe_score(self.run, kind, self.training_probe) if self.training_probe else None
        if score is None and (names := series_named(self.run, "train", kind)):
            score = self.run.series(names[0])
        return None if score is None else score[score.index.isin(self.all_steps)]

    @cached_property
    def training_loss(self) -> pd.Series:
        loss = self.training_score("loss")
        return pd.Series(index=self.steps[:0], dtype=float) if loss is None else self.usable(loss)

    @cached_property
    def loss_of_guessing(self) -> float:
        """The training loss of the best prediction that ignores the input. NaN if it is not known."""
        probe = self.training_probe
        return self._chance(probe)[0] if probe and probe_score(self.run, "loss", probe) is not None else math.nan

    def _chance(self, probe: str) -> tuple[float, float]:
        """The loss and accuracy of guessing. The labels may be remote, so they are read once."""
        if probe not in self._chances:
            self._chances[probe] = self._read_chance(probe)
        return self._chances[probe]

    def _read_chance(self, probe: str) -> tuple[float, float]:
        record, labels = self.run.probes[probe], self.run.labels(probe)
        if labels is None:
            return math.nan, math.nan
        task = task_of(record)
        loss = task.chance_loss(labels) if has_own_loss(record) else record.chance_loss or math.nan
        return loss, task.chance_accuracy(labels)

    def is_guessing(self, probe: str, loss: float, accuracy: float, rows: int) -> bool:
        """Whether neither score is better than that of ignoring the input, on so many of the probe's rows.

        Either alone would mislead: an overconfident network has a poor loss, and with a rare class even a good one
        is no more accurate than guessing.
        """
        chance_loss, chance = self._chance(probe)
        return loss > chance_loss * max(_NOTHING_LEARNED, 1 - 30 / rows) and not is_above_chance(accuracy, chance, rows)

    def never_beat_guessing(self, probe: str | None) -> bool:
        """Whether the probe's computed scores are at chance at every step."""
        if not probe or (loss := probe_score(self.run, "loss", probe)) is None:
            return False
        accuracy = probe_score(self.run, "accuracy", probe)
        highest = math.nan if accuracy is None else self.usable(accuracy).max()
        return self.is_guessing(probe, self.usable(loss).min(), highest, self.run.probes[probe].rows)

    @cached_property
    def diverged_at(self) -> int | None:
        """The step from which every one holds NaN or infinity, or has a training loss that came apart."""
        loss, chance = self.training_loss, self.loss_of_guessing
        limit = _BLOWN_UP * abs(loss.iloc[0]) if len(loss) else math.nan
        if loss.min() < _CLEARLY_LEARNED * chance:
            limit = _NOTHING_LEARNED * chance
        sound = self.steps[~self.steps.isin(loss.index[loss > limit])]
        after = self.all_steps[self.all_steps > sound.max()]
        return int(after[0]) if len(after) else None

    @cached_property
    def updated_steps(self) -> pd.Index:
        """The steps after the initial weights, or all if there is no other."""
        initial = [step for step in self.steps if step <= 0 and not self.run.step_info(step).epoch]
        return self.steps.drop(initial) if len(initial) < len(self.steps) else self.steps

    @cached_property
    def trained_steps(self) -> pd.Index:
        """The steps after the network's first learning. Where no loss shows that, `updated_steps`."""
        loss, chance = self.training_loss, self.loss_of_guessing
        if not loss.min() < _CLEARLY_LEARNED * chance:
            return self.updated_steps
        return self.steps.drop(loss.index[loss > chance - _TRAINED * (chance - loss.min())])
