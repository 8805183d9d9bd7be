"""Which checkpoint to keep, what state the run is in, and how far to trust that."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from ...common.errors import InputError
from ...common.wording import listed
from ...store import HELD_OUT_ROLES, Address, Run, open_run
from ..curves.series import Criterion, choose_series, off_steps_note, probe_score, require_steps, series_named
from ..curves.signals import series_behind, signal_name
from ..curves.turning import best_of, regret
from ..display import Displayed
from .calibration import calibration_probe, from_calibrated
from .choice import ACCURACY_TOLERANCE, Choice, Confidence, no_choice
from .encoders import collapsed_at, from_transfer, is_encoder
from .held_out import as_share, from_series
from .history import TrainingHistory
from .question import Objective, Question, Using
from .row_values import row_values
from .signals import from_signal
from .state import State, state_of
from .training import estimator, from_training
from .words import summary


@dataclass(frozen=True)
class Verdict(Displayed):
    """What `best_step` found. `dataclasses.asdict` gives it as plain values.

    Attributes:
        step: The step to keep. Check `confidence` before you use it.
        step_unit: "epoch" or "update".
        checkpoint: That step's file, if the run names one.
        objective: As it was asked, or the kind of the series that was named.
        evidence: What chose the step, or why nothing could.
        confidence: "high", "medium" or "low". With "none", no step can be recommended and `step` is the last sound one.
        good_steps: The first and the last step that may be as good. Steps between them can be worse.
        state: "still improving", "plateaued", "overfitting", "memorising", "diverged", "collapsed" or "unknown".
        since: The step after which the run overfits, or at which it diverged or collapsed.
        regret: How much worse the test score is at `step` than at its best, as a share. None without a test score.
        curve: The values that chose, by step.
        votes: From training data alone: the step that the estimate, and each perturbed probe, would keep.
        damaged: The steps that could not be read.
        notes: What was left out or is in doubt, in sentences.
        summary: The verdict in three or four lines.
        measure: What `curve` is, in the same words for every run, such as "validation_loss".
        lower_is_better: The direction of `curve`.
        probe: The probe whose rows `curve` rests on.
        estimated: Whether `curve` is an estimate of a held-out score, made from training data.
        temperature: For the objective "calibrated": divide the logits by this.
        layer: An encoder's best layer, or the one that the signal was measured on.

    Example:
        >>> verdict = best_step("run.zarr")
        >>> verdict.measure, verdict.curve[verdict.step] == min(verdict.curve.values())
        ('validation_loss', True)
        >>> print(verdict.summary)
        Keep epoch ...
        >>> pd.DataFrame([verdict.row()])
    """

    step: int
    step_unit: str
    checkpoint: str | None
    objective: str
    evidence: str
    confidence: Confidence
    good_steps: tuple[int, int]
    state: State
    since: int | None
    regret: float | None
    curve: dict[int, float]
    votes: dict[str, int]
    damaged: tuple[int, ...]
    notes: tuple[str, ...]
    summary: str
    measure: str | None = None
    lower_is_better: bool = True
    probe: str | None = None
    estimated: bool = False
    temperature: float | None = None
    layer: str | None = None

    def row(self) -> dict[str, Any]:
        """The verdict as one row of a table."""
        names = ("step", "checkpoint", "state", "since", "confidence", "evidence", "regret")
        first, last = self.good_steps
        more = {name: value for name in ("temperature", "layer") if (value := getattr(self, name)) is not None}
        return {name: getattr(self, name) for name in names} | {"first_good": first, "last_good": last} | more


def best_step(
    run: Address | Run,
    *,
    using: Using = "auto",
    objective: Objective = "loss",
    signal: str | None = None,
    layer: str | None = None,
    maximize: str | None = None,
    minimize: str | None = None,
    until: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Verdict:
    """The step to keep: by the validation score if the run has one, else from training data alone.

    Args:
        run: A run, or its address.
        using: "auto", "validation", "train" (training data alone), "activations" (the same, never with perturbed
            probes) or "test". Unless it is "test", test data only checks the choice.
        objective: "loss", "accuracy", or "calibrated", which also fits a temperature to the validation rows.
        signal: A metric, such as "vovu", or a series that chooses instead.
        layer: The layer that the signal is measured on.
        maximize: A series whose highest value chooses, such as "eval_f1".
        minimize: A series whose lowest value chooses.
        until: Judge the run as it was at this step.
        progress: Called with the number of steps read, and their total.

    Example:
        >>> verdict = best_step("run.zarr")
        >>> verdict.step, verdict.checkpoint
        (7, 'epoch_7.pt')
        >>> best_step("run.zarr", using="train").estimated
        True
    """
    question = Question(using, objective, signal, layer, maximize, minimize)
    history = TrainingHistory(require_steps(open_run(run)), until, progress)
    run = history.run
    choice, state, since = judge(history, question)
    if len(broken := history.all_steps.difference(history.steps)):
        history.notes.append(f"Steps with NaN or infinity were left out: {listed(map(str, broken))}.".replace("'", ""))
    if choice.trend == "worse" and choice.step == history.updated_steps[0]:
        history.notes.append("The best step may lie before the first recorded one: record earlier, or more often.")
    chosen_by = run.series_info.get(signal or maximize or minimize or "")
    if choice.confidence != "none" and (using == "test" or (chosen_by and chosen_by.role == "test")):
        history.notes.append("Test data made this choice, so the test score at this step is no longer unbiased.")
    named = maximize or minimize
    score, on_test_data = _on_test_data(history, choice, choice.kind if named else question.kind)
    return Verdict(
        step=choice.step,
        step_unit=run.step_unit,
        checkpoint=run.step_info(choice.step).checkpoint,
        objective=(choice.kind or named) if named else objective,
        evidence=choice.evidence,
        confidence=choice.confidence,
        good_steps=choice.good_steps,
        state=state,
        since=since,
        regret=score,
        curve=dict(zip(choice.curve.index.tolist(), choice.curve.tolist(), strict=True)),
        votes=choice.votes,
        damaged=tuple(sorted(history.damaged)),
        notes=tuple(dict.fromkeys(history.notes)),
        summary=summary(run, choice, state, since, on_test_data),
        measure=choice.measure,
        lower_is_better=choice.lower_is_better,
        probe=choice.probe,
        estimated=choice.estimated,
        temperature=choice.temperature,
        layer=choice.layer,
    )


def judge(history: TrainingHistory, question: Question) -> tuple[Choice, State, int | None]:
    """The choice, the run's state, and the step from which that holds."""
    run = history.run
    if not len(history.all_steps):
        raise InputError(f"{run.address} has no step up to {history.until}: its first is {run.steps[0]}.")
    if not len(history.steps):
        raise InputError(f"Every step of {run.address} holds NaN or infinity: it diverged from the start.")
    if (collapse := collapsed_at(history)) is None:
        choice = _choose(history, question)
        return choice, *state_of(history, choice)
    # Collapse gives many a self-supervised loss its lowest value, so only the steps before it may be chosen.
    before = history.updated_steps[history.updated_steps < collapse]
    if len(before) < 2:
        why = "never beat guessing" if not is_encoder(run) else "collapsed before it had learned anything"
        return no_choice(history, f"the network {why}"), "collapsed", collapse
    return _choose(replace(history, until=int(before[-1])), question), "collapsed", collapse


def read_ahead(
    run: Address | Run, steps: Iterable[int], *, using: Using = "auto", objective: Objective = "loss"
) -> None:
    """Put into the result cache the estimates that `best_step` needs of these steps, so that workers can share them."""
    history, question = TrainingHistory(open_run(run)), Question(using, objective)
    if using in HELD_OUT_ROLES or objective == "calibrated" or not (probe := history.training_probe):
        return
    validated = using == "auto" and any(about.role == question.role for about in history.run.series_info.values())
    if not validated and (found := estimator(history, probe)):
        found[0].estimates(history.steps_with_head(probe).intersection(list(steps)), found[1])


def _choose(history: TrainingHistory, question: Question) -> Choice:
    run, kind = history.run, question.kind
    if question.objective == "calibrated":
        return from_calibrated(history, question.role)
    if question.using in ("train", "activations"):
        return from_training(history, kind, use_perturbed=question.using == "train")
    if criterion := _criterion(history, question):
        return from_series(history, criterion)
    if question.signal:
        return from_signal(history, signal_name(run, question.signal), question.layer)
    if choice := from_transfer(history, question.role):
        return choice
    off_steps = off_steps_note(run, question.role, kind)
    if question.using != "auto":
        raise InputError(
            off_steps
            or f"{run.address} has no {question.role} {kind} at two or more steps: attach a log that has it, "
            "or use training data alone."
        )
    history.notes += filter(None, [off_steps])
    return from_training(history, kind)


def _criterion(history: TrainingHistory, question: Question) -> Criterion | None:
    """The series that the question names, or else the run's main held-out one."""
    run, steps = history.run, history.steps.tolist()
    if question.signal:
        signal = series_behind(run, signal_name(run, question.signal))
        about = run.series_info[signal] if signal else None
        if not about or not about.direction or about.role not in HELD_OUT_ROLES:
            return None
        lower = about.direction == "lower"
        return choose_series(run, maximize=None if lower else signal, minimize=signal if lower else None, steps=steps)
    if question.maximize or question.minimize:
        return choose_series(run, maximize=question.maximize, minimize=question.minimize, steps=steps)
    criterion = choose_series(run, question.role, question.kind, steps=steps)
    if not criterion or (not criterion.probe and history.never_beat_guessing(history.training_probe)):
        return criterion and replace(criterion, probe=history.training_probe)
    if criterion.kind != question.kind:
        history.notes.append(f"The run has no main {question.role} {question.kind}, so {criterion.name} chose.")
    return criterion


def _on_test_data(history: TrainingHistory, choice: Choice, kind: str | None) -> tuple[float | None, str]:
    """The choice's regret, and that in words."""
    run, step = history.run, choice.step
    scores = [(name, about) for name, about in run.series_info.items() if (about.role, about.kind) == ("test", kind)]
    scores.sort(key=lambda score: (not score[1].is_whole, len(score[0]), score[0]))
    curves = ((history.usable(run.series(name)), about.direction == "lower") for name, about in scores)
    curve, lower = next((each for each in curves if len(each[0]) > 1), (None, True))
    if choice.temperature:
        return _calibrated_on_test_data(history, step, choice.temperature)
    if curve is None or not math.isfinite(value := regret(curve, step, lower)):
        return None, ""
    side, extreme = ("above", "lowest") if lower else ("below", "highest")
    words = f"On test data its {kind} is {f'{value:.1%} {side} ' if value else ''}the {extreme} of any step"
    if kind == "loss" and (names := series_named(run, "test", "accuracy")):
        accuracy = as_share(history.usable(run.series(names[0])))
        if (lost := accuracy.max() - accuracy.get(step, math.nan)) >= ACCURACY_TOLERANCE:
            words += f", and its accuracy {100 * lost:.1f} points below {run.step_unit} {best_of(accuracy, False)}'s"
    return value, f"{words}."


def _calibrated_on_test_data(history: TrainingHistory, step: int, temperature: float) -> tuple[float | None, str]:
    """Against the lowest test loss that any step has without a temperature, so it is often negative."""
    run, probe = history.run, calibration_probe(history, "test")
    if not probe or (plain := probe_score(run, "loss", probe)) is None:
        return None, ""

    def mean(step: int) -> float:
        values = row_values(run, step, probe, "loss", temperature)
        return float(values[0].sum() / values[1].sum()) if values else math.nan

    loss, lowest = history.by_step(temperature, probe, [step], mean).get(step, math.nan), history.usable(plain).min()
    if not (lowest > 0 and math.isfinite(value := float(loss / lowest - 1))):
        return None, ""
    return (
        value,
        f"On test data its loss is {abs(value):.1%} {'above' if value > 0 else 'below'} the lowest uncalibrated.",
    )
