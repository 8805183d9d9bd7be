"""Which checkpoint to keep, what state the run is in, and how far to trust that."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args

import pandas as pd

from ...common.display import Displayed
from ...common.errors import InputError
from ...common.wording import listed
from ...store import Address, Role, Run, open_run
from ..curves.head_scores import steps_with_head, underconfidence
from ..curves.series import Kind, off_steps_note, require_steps, series_named
from ..curves.signals import signal_curves
from ..curves.turning import regret
from .evidence import Choice, Confidence, from_held_out, from_signal
from .history import TrainingHistory
from .training_evidence import from_training

Using = Literal["auto", "validation", "train", "activations", "test"]
State = Literal["still improving", "plateaued", "overfitting", "memorising", "diverged", "unknown"]

# Memorising is overfitting in which the network fits its training rows, and either got many of them wrong at its
# best or gets far fewer of any other rows right.
_MEMORISED_ACCURACY = 0.9
_MEMORISED_GAIN = 0.15
_MEMORISED_GAP = 0.5
_OTHER_ROWS: dict[Using, tuple[Role, ...]] = {
    "auto": ("validation", "perturbed"),
    "validation": ("validation",),
    "train": ("perturbed",),
    "activations": (),
    "test": ("test",),
}
_CONFIDENCE_WORDS = {
    "high": "Confidence is high.",
    "medium": "Confidence is medium.",
    "low": "Confidence is low: take this as a rough guide.",
    "none": "",
}


@dataclass(frozen=True)
class Verdict(Displayed):
    """`dataclasses.asdict` gives plain values."""

    step: int
    step_unit: str
    checkpoint: str | None
    objective: Kind
    evidence: str
    confidence: Confidence
    good_steps: tuple[int, int]  # the first and the last step that are about as good
    state: State
    since: int | None  # the step after which it overfits, or at which it diverged
    regret: float | None  # how much worse the test score is at `step` than at its best
    curve: dict[int, float]  # the evidence, by step
    votes: dict[
        str, int
    ]  # from training data: the step that each perturbed probe, and the onset of memorisation, names
    damaged: tuple[int, ...]  # steps whose activations could not be read
    notes: tuple[str, ...]
    summary: str

    def row(self) -> dict[str, Any]:
        """The verdict as one row of a table."""
        names = ("step", "checkpoint", "state", "since", "confidence", "evidence", "regret")
        first, last = self.good_steps
        return {name: getattr(self, name) for name in names} | {"first_good": first, "last_good": last}


def best_step(
    run: Address | Run,
    *,
    using: Using = "auto",
    objective: Kind = "loss",
    signal: str | None = None,
    layer: str | None = None,
    until: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Verdict:
    """The step to keep: by the validation score if the run has one, else from training data alone.

    `using` is "validation", "train" (training data alone), "activations" (the same without perturbed probes) or
    "test". Otherwise test data only scores the choice. `signal` lets one metric of `layer`, or one series, choose
    instead. `until` judges the run as it was at that step.
    """
    history = TrainingHistory(require_steps(open_run(run)), until, progress)
    run = history.run
    _check(history, using, objective, signal, layer)
    choice = from_signal(history, signal, layer) if signal else _choose(history, using, objective)
    notes = [*choice.notes]
    if len(broken := history.all_steps.difference(history.steps)):
        notes.append(f"Steps with NaN or infinity were left out: {listed(map(str, broken))}.".replace("'", ""))
    if not signal:
        notes += _other_objective(history, using, objective, choice)
    state, since = _state(history, choice, using)
    score = _test_regret(history, objective, choice.step)
    checkpoint = run.step_info(choice.step).checkpoint
    return Verdict(
        choice.step,
        run.step_unit,
        checkpoint,
        objective,
        choice.evidence,
        choice.confidence,
        choice.good_steps,
        state,
        since,
        score[1] if score else None,
        dict(zip(choice.curve.index.tolist(), choice.curve.tolist(), strict=True)),
        choice.votes,
        tuple(sorted(history.damaged)),
        tuple(dict.fromkeys([*notes, *history.notes])),
        _summary(run.step_unit, choice, checkpoint, state, since, score),
    )


def read_ahead(run: Address | Run, steps: Iterable[int], *, using: Using = "auto", objective: Kind = "loss") -> None:
    """Put into the result cache what `best_step` reads from these steps' activations, so that workers can share it."""
    history = TrainingHistory(open_run(run))
    held_out = using == "auto" and any(_held_out(history, "validation", kind) for kind in get_args(Kind))
    if held_out or using in ("validation", "test") or not (probe := history.training_probe):
        return
    wanted = history.steps.intersection(list(steps))
    scored = wanted.intersection(steps_with_head(history.run, probe))
    if not len(underconfidence(history.run, probe, scored.tolist())):
        signal_curves(history.run, ["vovu"], wanted.tolist(), probe=probe)


def _check(history: TrainingHistory, using: str, objective: str, signal: str | None, layer: str | None) -> None:
    for name, value, allowed in (("using", using, Using), ("objective", objective, Kind)):
        if value not in get_args(allowed):
            raise InputError(f"{name} must be one of {listed(get_args(allowed))}, not {value!r}.")
    if signal and using != "auto":
        raise InputError("A signal is evidence of its own: give either the signal or the data to use, not both.")
    if layer and not signal:
        raise InputError("A layer matters only to a signal: name one, such as vovu, or leave the layer out.")
    if not len(history.all_steps):
        raise InputError(
            f"{history.run.address} has no step up to {history.until}: its first is {history.run.steps[0]}."
        )
    if not len(history.steps):
        raise InputError(f"Every step of {history.run.address} holds NaN or infinity: it diverged from the start.")


def _held_out(history: TrainingHistory, role: Role, kind: Kind) -> list[str]:
    """The series that can compare steps, which a single evaluation at the end cannot."""
    names = series_named(history.run, role, kind)
    return [name for name in names if len(history.usable(history.run.series(name))) > 1]


def _choose(history: TrainingHistory, using: Using, kind: Kind) -> Choice:
    if using in ("train", "activations"):
        return from_training(history, kind, use_perturbed=using == "train")
    role: Role = "test" if using == "test" else "validation"
    if names := _held_out(history, role, kind):
        choice = from_held_out(history, names[0], kind)
        if names[1:]:
            choice.notes.append(f"The run also has {listed(names[1:])}: name one as the signal to choose by it.")
        return choice
    off_steps = off_steps_note(history.run, role, kind)
    if using != "auto":
        raise InputError(
            off_steps
            or f"{history.run.address} has no {role} {kind} at two or more steps: attach a log that has it, "
            "or use training data alone."
        )
    history.notes += filter(None, [off_steps])
    other: Kind = "accuracy" if kind == "loss" else "loss"
    if names := _held_out(history, role, other):
        choice = from_held_out(history, names[0], other)
        choice.notes.append(f"The run has no validation {kind}, so its validation {other} made the choice.")
        return choice
    return from_training(history, kind)


def _other_objective(history: TrainingHistory, using: Using, kind: Kind, choice: Choice) -> list[str]:
    """A note if loss and accuracy want different steps."""
    other: Kind = "accuracy" if kind == "loss" else "loss"
    if (using == "validation" or using == "test") and not _held_out(history, using, other):
        return []
    rival = _choose(history, using, other)
    if rival.evidence == choice.evidence or "none" in (rival.confidence, choice.confidence):
        return []
    if rival.good_steps[0] <= choice.step <= rival.good_steps[1]:
        return []
    when = "later" if rival.step > choice.step else "earlier"
    return [f"Loss and accuracy disagree: {other} is best {when}, at {history.run.step_unit} {rival.step}."]


def _state(history: TrainingHistory, choice: Choice, using: Using) -> tuple[State, int | None]:
    sound = history.steps[~history.steps.isin(history.unlearned_steps)]
    # A run that never learned has not diverged, unless its values have.
    last_sound = sound[-1] if len(sound) else history.steps[-1]
    if last_sound < history.all_steps[-1]:
        return "diverged", int(history.all_steps[history.all_steps > last_sound][0])
    if choice.confidence == "none":
        return "unknown", None
    if not choice.worsened:
        judged = choice.curve.index
        is_late = (judged > choice.step).sum() <= len(judged) // 5
        return "still improving" if is_late else "plateaued", None
    return "memorising" if _memorises(history, choice.step, using) else "overfitting", choice.step


def _memorises(history: TrainingHistory, step: int, using: Using) -> bool:
    def as_share(accuracy: pd.Series) -> pd.Series:
        return history.usable(accuracy) / (100 if accuracy.max() > 1 else 1)

    accuracy = history.training_score("accuracy")
    if accuracy is None or step not in (accuracy := as_share(accuracy)) or accuracy.iloc[-1] < _MEMORISED_ACCURACY:
        return False
    names = next(filter(None, (_held_out(history, role, "accuracy") for role in _OTHER_ROWS[using])), [])
    elsewhere = max((as_share(history.run.series(name)).iloc[-1] for name in names), default=1)
    return accuracy.iloc[-1] >= min(accuracy[step] + _MEMORISED_GAIN, elsewhere + _MEMORISED_GAP)


def _test_regret(history: TrainingHistory, kind: Kind, step: int) -> tuple[str, float] | None:
    names = _held_out(history, "test", kind)
    value = regret(history.usable(history.run.series(names[0])), step, kind == "loss") if names else math.nan
    return (names[0], value) if math.isfinite(value) else None


def _summary(
    unit: str, choice: Choice, checkpoint: str | None, state: State, since: int | None, score: tuple[str, float] | None
) -> str:
    named = f"{unit} {choice.step}" + (f" ({checkpoint})" if checkpoint else "")
    if choice.confidence == "none":
        sentences = [f"No step can be recommended, because {choice.evidence}. The last sound one is {named}."]
    else:
        sentences = [f"Keep {named}, chosen by {choice.evidence}."]
        if len(choice.votes) > 1:
            cast = ", ".join(f"{step} ({name})" for name, step in choice.votes.items())
            sentences.append(f"The votes are for {cast}.")
        first, last = choice.good_steps
        if first < last:
            sentences.append(f"Steps that look about as good lie between {first} and {last}.")
    run = "It seems that the run" if choice.confidence == "low" else "The run"
    sentences.append(
        {
            "still improving": f"{run} is still improving.",
            "plateaued": f"{run} has plateaued: it is neither improving nor overfitting.",
            "overfitting": f"{run} has been overfitting since {unit} {since}.",
            "memorising": f"{run} has been overfitting since {unit} {since}, and is memorising its training data.",
            "diverged": f"The run diverged at {unit} {since}.",
            "unknown": "",
        }[state]
    )
    sentences.append(_CONFIDENCE_WORDS[choice.confidence])
    if score:
        name, value = score
        sentences.append(f"At that step {name} is " + (f"{value:.1%} off its best." if value else "at its best."))
    return " ".join(filter(None, sentences))
