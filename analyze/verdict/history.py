"""What a run can tell about its training, at the steps that may be chosen."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from ...common.errors import InputError
from ...store import Run
from ..curves.head_scores import steps_with_head, underconfidence
from ..curves.series import Kind, finite, probe_score, series_named
from ..curves.signals import signal_curves
from .training_rule import trained_steps

# A training loss above this share of the loss of guessing has learned next to nothing.
_NOTHING_LEARNED = 0.97
# Where that loss is unknown, this multiple of the first training loss marks a run that has come apart.
_BLOWN_UP = 10


@dataclass
class TrainingHistory:
    run: Run
    until: int | None = None
    progress: Callable[[int, int], None] | None = None
    notes: list[str] = field(default_factory=list)
    damaged: set[int] = field(default_factory=set)

    @cached_property
    def all_steps(self) -> pd.Index:
        return pd.Index([step for step in self.run.steps if self.until is None or step <= self.until], name="step")

    @cached_property
    def steps(self) -> pd.Index:
        """The steps that may be chosen: those with no NaN or infinity in their activations or training loss."""
        loss = self.training_score("loss")
        broken = set() if loss is None else set(loss.index[~np.isfinite(loss)])
        stored = self.run.contents.steps
        return self.all_steps[
            [
                step not in broken and all(entry.finite for entry in stored[step].activations.values())
                for step in self.all_steps
            ]
        ]

    def usable(self, curve: pd.Series) -> pd.Series:
        return finite(curve[curve.index.isin(self.steps)])

    def signal(self, name: str, layer: str | None = None) -> pd.Series:
        """A metric of the training probe, or a series. It is empty where the run cannot give it."""
        if name not in self.run.series_info and not self.training_probe:
            raise InputError(f"{self.run.address} has no training probe to compute {name!r} on.")
        table = signal_curves(self.run, [name], probe=self.training_probe, layer=layer, progress=self.progress)
        return self._column(table)

    @cached_property
    def underconfidence(self) -> pd.Series:
        """On the training probe. It is empty without class labels and a head."""
        assert self.training_probe
        steps = [step for step in steps_with_head(self.run, self.training_probe) if step in self.steps]
        return self._column(underconfidence(self.run, self.training_probe, steps, self.progress))

    def _column(self, table: pd.DataFrame) -> pd.Series:
        self.notes += table.attrs["notes"]
        self.damaged.update(table.attrs["damaged"])
        return self.usable(table.iloc[:, 0])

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
    def loss_of_guessing(self) -> float | None:
        """The cross-entropy of predicting each class at its frequency, if that is the training probe's loss."""
        probe = self.training_probe
        if not probe or self.run.probes[probe].loss != "cross_entropy":
            return None
        labels = self.run.labels(probe)
        if labels is None or labels.ndim != 1:
            return None
        counts = np.unique(labels[labels >= 0], return_counts=True)[1]
        return float(-(counts / counts.sum()) @ np.log(counts / counts.sum())) if len(counts) > 1 else None

    @cached_property
    def unlearned_steps(self) -> pd.Index:
        """The steps at which the training loss is no better than guessing."""
        loss = self.training_score("loss")
        if loss is None or not len(loss := self.usable(loss)):
            return self.steps[:0]
        if self.loss_of_guessing is None:
            return loss.index[loss > _BLOWN_UP * abs(loss.iloc[0])]
        return loss.index[loss > _NOTHING_LEARNED * self.loss_of_guessing]

    @cached_property
    def trained_steps(self) -> pd.Index:
        """The steps after the network's first learning. Where no loss shows that, those after step 0."""
        loss = self.training_score("loss")
        if loss is not None and self.loss_of_guessing is not None and len(loss := self.usable(loss)):
            untrained = loss.index.difference(trained_steps(loss, self.loss_of_guessing))
        else:
            untrained = pd.Index([step for step in self.steps if step <= 0 and not self.run.step_info(step).epoch])
        return trained if len(trained := self.steps[~self.steps.isin(untrained)]) else self.steps
