"""Ranks runs, each at its own best step, and shows which signals would have ranked them rightly."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ...common.display import Displayed
from ...common.errors import InputError
from ...common.wording import listed
from ...store import Address, Role, Run, open_run
from ..correlation.significance import holm
from ..curves.series import Kind, series_named
from ..curves.signals import depends_on_scale, lower_is_better, signal_curves
from ..verdict.api import Using, Verdict, best_step
from ..verdict.history import TrainingHistory

_FEWEST_RUNS_FOR_TAU = 3


@dataclass(frozen=True)
class Standing:
    """All that ranking needs to know of one run, in plain values."""

    verdict: Verdict
    values: dict[str, float]  # the finite signals and scores at the verdict's step
    lower_is_better: dict[str, bool]  # for those values that have a good direction
    scale_dependent: tuple[str, ...]
    perturbed: tuple[str, ...]  # the values that are scores of perturbed probes
    signature: str | None  # of the network's shape
    units: int | None
    labels: dict[str, str]  # a digest for each role


@dataclass(frozen=True)
class Comparison(Displayed):
    ranking: pd.DataFrame  # a row for each run, the best first
    agreement: pd.DataFrame  # a row for each signal; empty without test scores
    best: str | None  # None if nothing makes the runs comparable
    ranked_by: str | None
    notes: tuple[str, ...]
    summary: str
    damaged: tuple[str, ...] = ()  # runs with steps that could not be read


def compare(
    runs: Sequence[Address | Run] | Mapping[str, Address | Run],
    *,
    using: Using = "auto",
    objective: Kind = "loss",
    signals: Sequence[str] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Comparison:
    """Rank runs by the validation score if all have one, else from training data alone.

    A mapping gives the runs their names. `using` and `objective` are those of `best_step`. `signals` limits the
    metrics whose ranking is checked against the test score.
    """
    given = _by_name(runs)
    opened = {name: run for name, run in given.items() if len(TrainingHistory(run).steps)}
    if not opened:
        raise InputError("None of these runs has a step without NaN or infinity, so there is nothing to rank.")
    notes = []
    if lost := [name for name in given if name not in opened]:
        notes.append(f"Left out, for having no step, or NaN or infinity at every step: {listed(lost)}.")
    if using == "auto":
        lacking = [name for name, run in opened.items() if not series_named(run, "validation", objective)]
        using = "train" if lacking else using  # the same kind of evidence for every run
        if 0 < len(lacking) < len(opened):
            notes.append(
                f"Training data judges every run, since validation {objective} is missing in {listed(lacking)}."
            )
    if sum(bool(series_named(run, "test", objective)) for run in opened.values()) < _FEWEST_RUNS_FOR_TAU:
        signals = ["vovu"]  # the only metric that may rank
    standings = {}
    for done, (name, run) in enumerate(opened.items(), 1):
        standings[name] = standing(run, using=using, objective=objective, signals=signals)
        if progress:
            progress(done, len(opened))
    return rank(standings, using=using, objective=objective, notes=notes)


def _by_name(runs: Sequence[Address | Run] | Mapping[str, Address | Run]) -> dict[str, Run]:
    if isinstance(runs, Mapping) and len(runs) > 1:
        return {name: open_run(run) for name, run in runs.items()}
    opened = (
        {} if isinstance(runs, str | os.PathLike | Run | Mapping) else {run.address: run for run in map(open_run, runs)}
    )
    if len(opened) < 2:
        raise InputError("A comparison needs two or more different runs.")
    # Runs that are all called run.zarr go by as much of their addresses as tells them apart.
    parts = [address.replace("\\", "/").rstrip("/").split("/") for address in opened]
    for length in range(1, max(map(len, parts))):
        names = ["/".join(each[-length:]) for each in parts]
        if len(set(names)) == len(names):
            return dict(zip(names, opened.values(), strict=True))
    return opened


def standing(
    run: Address | Run, *, using: Using = "auto", objective: Kind = "loss", signals: Sequence[str] | None = None
) -> Standing:
    """Judge one run, and measure `signals` at its best step: by default every metric."""
    run = open_run(run)
    verdict = best_step(run, using=using, objective=objective)
    step = verdict.step
    values: dict[Any, float] = {}
    if TrainingHistory(run).training_probe and step in run.steps_with():
        curves = signal_curves(run, signals, steps=[step])
        values |= zip(curves, curves.to_numpy(float)[0], strict=True)
    directions = {name: lower_is_better(run, name) for name in values}
    # Scores get the same names in every run.
    roles: tuple[Role, ...] = ("train", "validation", "test")
    scores = {f"{role}_{objective}": name for role in roles for name in series_named(run, role, objective)[:1]}
    perturbed = series_named(run, "perturbed", objective)
    for column, name in (scores | {name: name for name in perturbed}).items():
        values[column], directions[column] = run.series_values(name).get(step, math.nan), objective == "loss"
    digests = {probe.role: run.labels_digest(name) for name, probe in reversed(run.probes.items())}
    return Standing(
        verdict,
        {name: float(value) for name, value in values.items() if math.isfinite(value)},
        {name: lower for name, lower in directions.items() if lower is not None},
        tuple(filter(depends_on_scale, values)),
        tuple(perturbed),
        run.provenance.signature,
        run.layers[run.layer_name()].units if run.layers else None,
        {role: digest for role, digest in digests.items() if digest},
    )


def rank(
    standings: Mapping[str, Standing], *, using: Using = "auto", objective: Kind = "loss", notes: Sequence[str] = ()
) -> Comparison:
    """Rank one or more standings that were made with this `using` and `objective`. It reads no run."""
    notes, everyone = [*notes], standings.values()
    values = pd.DataFrame([each.values for each in everyone], list(standings), dtype=float)
    lower = {name: direction for each in everyone for name, direction in each.lower_is_better.items()}
    if _differ([each.signature for each in everyone]) or _differ([each.units for each in everyone]):
        unfair = values.columns.intersection(list({name for each in everyone for name in each.scale_dependent}))
        values = values.drop(columns=unfair)
        if len(unfair):
            notes.append(f"The networks differ, so what depends on scale or width is left out: {', '.join(unfair)}.")
    if damaged := tuple(name for name, each in standings.items() if each.verdict.damaged):
        notes.append(f"Damaged steps were left out of {listed(damaged)}: penult verify names them.")
    lower[f"mean_perturbed_{objective}"] = objective == "loss"
    measure = _measure(values, standings, using, objective, notes)
    ranking = pd.DataFrame([each.verdict.row() for each in everyone], pd.Index(list(standings), name="run"))
    truth = f"test_{objective}"
    shown = values[[name for name in dict.fromkeys((measure, truth)) if name in values]]
    ranking = ranking[["step", "checkpoint", "state", "confidence"]].join(shown)
    ranks = (
        values[measure].rank(method="min", ascending=lower[measure]) if measure else pd.Series(math.nan, values.index)
    )
    ranking.insert(0, "rank", ranks.astype("Int64"))
    ranking = ranking.sort_values("rank", kind="stable")
    agreement = _agreement(values, truth, lower)
    best = str(ranking.index[0]) if measure else None
    summary = _summary(ranking, measure, standings, agreement)
    return Comparison(ranking, agreement, best, measure, tuple(notes), summary, damaged)


def _differ(values: Sequence[object]) -> bool:
    """Whether the values that are known differ."""
    return len(set(values) - {None}) > 1


def _measure(
    values: pd.DataFrame, standings: Mapping[str, Standing], using: Using, kind: Kind, notes: list[str]
) -> str | None:
    """The column that ranks the runs."""
    role = {"train": "train", "activations": "train", "test": "test"}.get(using, "validation")
    if _differ([each.labels.get(role) for each in standings.values()]):
        notes.append(f"The runs' {role} probes differ in their labels, so their scores may not be comparable.")
    if role != "train":
        return f"{role}_{kind}" if f"{role}_{kind}" in values else None
    # A run that learned nothing is flat under every perturbation and has a tiny VOVU. It must not win by that.
    failed = [name for name, each in standings.items() if each.verdict.confidence == "none"]
    if failed:
        notes.append(f"Not ranked, since nothing speaks for any of their steps: {listed(failed)}.")
    values.loc[failed, values.columns.drop(f"test_{kind}", errors="ignore")] = math.nan
    complete = values.drop(index=failed).dropna(axis=1)
    if not len(complete):
        return None
    # The same perturbations for all, or the run with the weakest would win.
    shared = [name for name in standings[complete.index[0]].perturbed if name in complete]
    if shared and using == "train":
        measure = shared[0] if len(shared) == 1 else f"mean_perturbed_{kind}"
        values[measure] = complete[shared].mean(axis=1)
        return measure
    return "vovu" if "vovu" in complete else None


def _agreement(values: pd.DataFrame, truth: str, lower: Mapping[str, bool]) -> pd.DataFrame:
    """Kendall's tau of each signal with the test score, signed so that 1 is the right order."""
    rows: dict[str, Any] = {}
    for name in values.columns.drop(truth) if truth in values else ():
        pair = values[[name, truth]].dropna()
        if name in lower and len(pair) >= _FEWEST_RUNS_FOR_TAU and pair.nunique().min() > 1:
            from scipy.stats import kendalltau

            tau, p_value = kendalltau(pair[name], pair[truth])
            rows[name] = (tau if lower[name] == lower[truth] else -tau, p_value, len(pair))
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["tau", "p_value", "runs"]).rename_axis("signal")
    table.insert(2, "p_adjusted", holm(table["p_value"].to_numpy(float)))
    return table.sort_values("tau", ascending=False, kind="stable")


def _summary(
    ranking: pd.DataFrame, measure: str | None, standings: Mapping[str, Standing], agreement: pd.DataFrame
) -> str:
    if measure is None:
        return "These runs cannot be ranked: they share no validation score, perturbed probe or comparable signal."
    best = ranking.index[0]
    verdict = standings[best].verdict
    text = f"{best} ranks first, at {verdict.step_unit} {verdict.step}, by {measure}."
    if (ties := int((ranking["rank"] == 1).sum())) > 1:
        text += f" It is one of {ties:,} runs with the same value."
    if measure == "vovu":
        text += " VOVU may rank runs no better than chance: add a validation loss before relying on this."
    elif not measure.startswith(("validation_", "test_")):
        text += " Training data alone ranks runs only roughly."
    if measure in agreement.index:
        text += f" Kendall's tau between this order and the test score's is {agreement['tau'][measure]:.2f}."
    return text
