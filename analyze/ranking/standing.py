"""All that the ranking needs to know of one run, in plain values that a batch's workers can send."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, get_args

import numpy as np

from ...store import DamagedRunError, Role, Run
from ..curves.series import AmbiguousSeriesError, Criterion, Kind, choose_series, series_named
from ..curves.signals import depends_on_scale, lower_is_better, series_behind, signal_curves, signal_name
from ..verdict.api import Verdict, best_step
from ..verdict.question import Question
from ..verdict.row_values import row_values
from . import buckets

# The ranking's own columns, with those that a batch adds. A series or a setting of such a name gets a prefix.
OWN_COLUMNS = (
    *("run", "rank", "p_best", "group", "ranked_by", "score", "step", "checkpoint", "state", "confidence"),
    *("since", "first_good", "last_good", "regret", "steps", "status", "problem"),
)
# Logs give these as a share or in percent, like every score where higher is better.
_ERROR_RATES = ("error", "wer", "cer")


@dataclass(frozen=True)
class RunScore:
    """A value by which a run can be ranked, and what another run must have in common with it. None is unknown."""

    measure: str
    value: float
    step: int
    lower_is_better: bool
    is_held_out: bool = True
    is_named: bool = False  # by the user, who thereby says that it compares the runs
    in_percent: bool | None = None
    definition: str | None = None  # the loss function, or the perturbed probes
    network: str | None = None  # for a value that changes with a network's scale or width
    samples: bytes | None = None  # `buckets.signatures`
    inputs: str | None = None  # their fingerprint
    rows: int | None = None
    deviations: bytes | None = None  # `buckets.deviations`
    error: float | None = None  # the standard error, where the rows' own values are not known


@dataclass(frozen=True)
class Standing:
    verdict: Verdict
    kind: Kind  # of the scores among `signals`
    scores: list[RunScore]  # the preferred first
    signals: dict[str, float]  # the finite metrics and series at the verdict's step, to check against the test score
    lower_is_better: dict[str, bool]  # for those signals that have a good direction
    scale_dependent: tuple[str, ...]
    network: str | None
    settings: dict[str, Any]


def standing(run: Run, question: Question, signals: Sequence[str] | None) -> Standing:
    """Judge one run, and measure `signals` at its best step: every metric for None."""
    verdict = best_step(run, **asdict(question))
    step, kind = verdict.step, question.kind
    values: dict[str, float] = {}
    if (signals is None or signals) and run.probes and step in run.steps_with():
        curves = signal_curves(run, signals and [signal_name(run, name) for name in signals], steps=[step])
        values |= zip(map(str, curves), curves.to_numpy(float)[0].tolist(), strict=True)
    directions = {name: lower_is_better(run, name) for name in values}
    # Scores get the same names in every run.
    roles: tuple[Role, ...] = ("train", "validation", "test")
    series = {f"{role}_{kind}": name for role in roles for name in series_named(run, role, kind)[:1]}
    for column, name in (series | {name: name for name in series_named(run, "perturbed", kind)}).items():
        values[column], directions[column] = run.series_values(name).get(step, math.nan), kind == "loss"
    about, scores = run.provenance, (each for each in _scores(run, verdict, question) if math.isfinite(each.value))
    return Standing(
        verdict,
        kind,
        sorted(scores, key=lambda score: not (score.is_held_out and score.measure == verdict.measure)),
        {name: value for name, value in values.items() if math.isfinite(value)},
        {name: lower for name, lower in directions.items() if lower is not None},
        tuple(filter(depends_on_scale, values)),
        _network(run),
        ({"model": about.model} if about.model else {}) | about.settings,
    )


def _network(run: Run) -> str | None:
    """By its size, since the names of a `Sequential`'s weights change with a layer of dropout."""
    return f"{run.provenance.parameters} {run.layers[run.layer_name()].units}" if run.layers else None


def _scores(run: Run, verdict: Verdict, question: Question) -> Iterator[RunScore]:
    signal = question.signal and signal_name(run, question.signal)
    if named := question.maximize or question.minimize or (signal and series_behind(run, signal)):
        criterion = _named(run, named, lower_is_better(run, signal) if signal else bool(question.minimize))
        column = f"series:{named}" if named in OWN_COLUMNS else named
        yield replace(_of_series(run, verdict.step, criterion), measure=column, is_named=True)
        return
    from_training = question.using in ("train", "activations")
    held_out = [] if signal or from_training else [_of_series(run, verdict.step, x) for x in _held_out(run, question)]
    yield from held_out
    # A network that learned nothing is flat under every perturbation, and must not win by that.
    if verdict.confidence == "none" or not (measure := verdict.measure):
        return
    perturbed = [*_perturbed(run, verdict.step, question)] if question.using in ("auto", "train") and not signal else []
    yield from perturbed  # before the estimated loss, which finds a run's step better but orders runs worse
    # VOVU orders runs little better than chance, and rewards collapse.
    if any(score.measure == measure for score in held_out + perturbed) or (measure == "vovu" and not signal):
        return
    probe = run.probes.get(verdict.probe or "")
    is_held_out = bool(probe and probe.role == question.role)
    own = RunScore(measure, verdict.curve[verdict.step], verdict.step, verdict.lower_is_better, is_held_out)
    if probe and is_held_out:
        yield _with_rows(run, own, probe.name, verdict.temperature and "loss", verdict.temperature or 1.0)
    else:
        yield replace(own, network=_network(run) if depends_on_scale(measure) else None)


def _named(run: Run, series: str, lower: bool | None) -> Criterion:
    criterion = choose_series(run, minimize=series) if lower else choose_series(run, maximize=series)
    assert criterion
    return criterion


def _held_out(run: Run, question: Question) -> list[Criterion]:
    """The main series of each kind. A single value, which can choose no step, can still rank a run."""
    found: dict[str | None, Criterion] = {}
    with suppress(AmbiguousSeriesError):  # which the verdict has raised, if it matters
        if main := choose_series(run, question.role, question.kind):
            found[main.kind] = main
    kinds: list[Any] = [about.kind for about in run.series_info.values() if about.role == question.role and about.kind]
    for kind in dict.fromkeys([question.kind, *kinds]):
        whole = [name for name in series_named(run, question.role, kind) if run.series_info[name].is_whole]
        if whole and kind not in found:
            found[kind] = _named(run, whole[0], run.series_info[whole[0]].direction == "lower")
    return list(found.values())


def _perturbed(run: Run, step: int, question: Question) -> Iterator[RunScore]:
    if names := sorted(series_named(run, "perturbed", question.kind)):
        value = float(np.mean([run.series_values(name).get(step, math.nan) for name in names]))
        measure = f"mean_perturbed_{question.kind}" if names[1:] else names[0]
        # The same perturbations for all, or the run with the weakest would win.
        yield RunScore(measure, value, step, question.kind == "loss", is_held_out=False, definition=" ".join(names))


def _of_series(run: Run, kept: int, criterion: Criterion) -> RunScore:
    """Its value at the step to keep or, where it has none there, at the nearest step that has one."""
    logged = run.series_values(criterion.name)
    values = {step: logged[step] for step in run.steps if math.isfinite(logged.get(step, math.nan))}
    step, kind = min(values, key=lambda step: abs(step - kept)), criterion.kind
    in_percent = None
    if kind and (kind in _ERROR_RATES or not criterion.lower):
        in_percent = (min if criterion.lower else max)(values.values()) > 1
    measure = f"{criterion.role}_{kind}" if kind and run.series_info[criterion.name].is_whole else criterion.name
    score = RunScore(measure, values[step], step, criterion.lower, in_percent=in_percent, rows=criterion.rows)
    if criterion.probe:
        score = _with_rows(run, score, criterion.probe, kind)
    elif probe := next((name for name, about in run.probes.items() if about.role == criterion.role), None):
        score = replace(score, samples=buckets.signatures(run, probe))
    if kind == "accuracy" and score.rows and not score.deviations:
        whole = 100 if in_percent else 1
        score = replace(score, error=math.sqrt(max(0, score.value * (whole - score.value)) / score.rows))
    return score


def _with_rows(run: Run, score: RunScore, probe: str, kind: Any, temperature: float = 1.0) -> RunScore:
    """With what the probe that it was measured on can tell."""
    record, deviations = run.probes[probe], None
    with suppress(DamagedRunError):  # the score itself is known, and only its spread is not
        if kind in get_args(Kind) and (values := row_values(run, score.step, probe, kind, temperature)):
            deviations = buckets.deviations(run, probe, values[0] * (100 if score.in_percent else 1), values[1])
    return replace(
        score,
        definition=record.loss if kind == "loss" else None,
        samples=buckets.signatures(run, probe),
        inputs=record.fingerprint,
        rows=score.rows or record.rows,
        deviations=deviations,
    )
