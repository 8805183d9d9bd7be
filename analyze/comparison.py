"""Ranks runs, each at its own best step, and shows which signals would have ranked them rightly."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ..store.container import Address
from ..store.errors import InputError
from ..store.run import Run, open_run
from ..store.schema import Role
from .curves import depends_on_scale, lower_is_better, signal_curves
from .series import Kind, series_named
from .significance import holm
from .verdict import Using, Verdict, best_step

_FEWEST_RUNS_FOR_TAU = 3


@dataclass(frozen=True)
class Comparison:
    ranking: pd.DataFrame  # a row for each run, the best first
    agreement: pd.DataFrame  # a row for each signal; empty without test scores
    best: str | None  # None if nothing makes the runs comparable
    ranked_by: str | None
    notes: tuple[str, ...]
    summary: str


def compare(
    runs: Sequence[Address | Run],
    *,
    using: Using = "auto",
    objective: Kind = "loss",
    signals: Sequence[str] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Comparison:
    """Rank runs by the validation score if all have one, else from training data alone.

    `using` and `objective` are those of `best_step`. `signals` limits the metrics whose ranking is checked against
    the test score.
    """
    opened = _by_name(runs)
    notes: list[str] = []
    if using == "auto" and not all(series_named(run, "validation", objective) for run in opened.values()):
        using = "train"  # the same kind of evidence for every run
    verdicts, rows = {}, {}
    checked = sum(bool(series_named(run, "test", objective)) for run in opened.values()) >= _FEWEST_RUNS_FOR_TAU
    for done, (name, run) in enumerate(opened.items(), 1):
        verdicts[name] = verdict = best_step(run, using=using, objective=objective)
        rows[name] = _values_at(run, verdict.step, objective, signals if checked else ["vovu"])
        if progress:
            progress(done, len(opened))
    values = pd.DataFrame.from_dict(rows, orient="index", dtype=float).reindex(list(opened)).dropna(axis=1, how="all")
    first = next(iter(opened.values()))
    if not _alike(opened):
        unfair = [name for name in values if depends_on_scale(name)]
        values = values.drop(columns=unfair)
        if unfair:
            notes.append(f"The networks differ, so {', '.join(unfair)} cannot be compared: scale and width matter.")
    measure = _measure(values, opened, verdicts, using, objective, notes)
    ranking = pd.DataFrame.from_dict({name: verdict.row() for name, verdict in verdicts.items()}, orient="index")
    ranking = ranking[["step", "checkpoint", "state", "confidence"]].rename_axis("run")
    truth = f"test_{objective}"
    ranking = ranking.join(values[[name for name in dict.fromkeys((measure, truth)) if name in values]])
    ranking.insert(0, "rank", pd.NA)
    if measure:
        ranks = values[measure].rank(method="min", ascending=bool(lower_is_better(first, measure)))
        ranking = ranking.assign(rank=ranks.astype("Int64")).sort_values("rank", kind="stable")
    agreement = _agreement(values, truth, first)
    best = str(ranking.index[0]) if measure else None
    return Comparison(ranking, agreement, best, measure, tuple(notes), _summary(best, measure, verdicts, agreement))


def _by_name(runs: Sequence[Address | Run]) -> dict[str, Run]:
    opened = {} if isinstance(runs, str) else {run.address: run for run in map(open_run, runs)}
    if len(opened) < 2:
        raise InputError("A comparison needs two or more different runs.")
    by_name = {run.name: run for run in opened.values()}
    return by_name if len(by_name) == len(opened) else opened


def _values_at(run: Run, step: int, kind: Kind, signals: Sequence[str] | None) -> dict[str, float]:
    """Signals and scores at one step. Scores get the same names in every run."""
    values: dict[str, float] = {}
    if run.probes and run.probes[run.probe_name()].role == "train" and step in run.steps_with():
        values |= signal_curves(run, signals, steps=[step]).loc[step].to_dict()  # type: ignore[arg-type]
    roles: tuple[Role, ...] = ("train", "validation", "test")
    for role in roles:
        for name in series_named(run, role, kind)[:1]:
            values[f"{role}_{kind}"] = run.series(name).get(step, math.nan)
    return values | {name: run.series(name).get(step, math.nan) for name in series_named(run, "perturbed", kind)}


def _alike(runs: dict[str, Run]) -> bool:
    """Whether the networks have the same shape, as far as the runs tell."""
    signatures = {run.provenance.signature for run in runs.values()} - {None}
    widths = {run.layers[run.layer_name()].units for run in runs.values() if run.layers}
    return len(signatures) <= 1 and len(widths) <= 1


def _same_rows(runs: dict[str, Run], role: Role) -> bool:
    """False if the runs' probes of this role are known to hold different samples."""
    probes = [(run, name) for run in runs.values() for name, probe in run.probes.items() if probe.role == role]
    firsts = dict(reversed(probes)).items()
    return len({run.labels_digest(name) for run, name in firsts} - {None}) <= 1


def _measure(
    values: pd.DataFrame, runs: dict[str, Run], verdicts: dict[str, Verdict], using: Using, kind: Kind, notes: list[str]
) -> str | None:
    """The column that ranks the runs."""
    if using not in ("train", "activations"):
        role: Role = "test" if using == "test" else "validation"
        if not _same_rows(runs, role):
            notes.append(f"The runs' {role} probes differ in their labels, so their scores may not be comparable.")
        return f"{role}_{kind}" if f"{role}_{kind}" in values else None
    if not _same_rows(runs, "train"):
        notes.append("The runs' training probes differ in their labels, so they may not be comparable.")
    # A run that learned nothing is flat under every perturbation and has a tiny VOVU. It must not win by that.
    failed = [name for name, verdict in verdicts.items() if verdict.confidence == "none"]
    if failed:
        notes.append(f"Not ranked, since nothing speaks for any of their steps: {', '.join(failed)}.")
    values.loc[failed, values.columns.drop(f"test_{kind}", errors="ignore")] = math.nan
    complete = values.drop(index=failed).dropna(axis=1)
    if not len(complete):
        return None
    rungs = [name for name in series_named(runs[complete.index[0]], "perturbed", kind) if name in complete]
    if rungs and using == "train":
        # One strength for all, or the run with the weakest perturbation would win.
        return max(rungs, key=lambda name: sum(each.strengths.get(_prefix(name), 0) for each in verdicts.values()))
    return "vovu" if "vovu" in complete else None


def _prefix(series: str) -> str:
    return series.rpartition("_")[0]


def _agreement(values: pd.DataFrame, truth: str, run: Run) -> pd.DataFrame:
    """Kendall's tau of each signal with the test score, signed so that 1 is the right order."""
    rows: dict[str, Any] = {}
    for name in values.columns.drop(truth) if truth in values else ():
        pair, lower = values[[name, truth]].dropna(), lower_is_better(run, name)
        if lower is not None and len(pair) >= _FEWEST_RUNS_FOR_TAU and pair.nunique().min() > 1:
            from scipy.stats import kendalltau

            tau, p_value = kendalltau(pair[name], pair[truth])
            rows[name] = (tau if lower == lower_is_better(run, truth) else -tau, p_value, len(pair))
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["tau", "p_value", "runs"]).rename_axis("signal")
    table.insert(2, "p_adjusted", holm(table["p_value"].to_numpy(float)))
    return table.sort_values("tau", ascending=False, kind="stable")


def _summary(best: str | None, measure: str | None, verdicts: dict[str, Verdict], agreement: pd.DataFrame) -> str:
    if best is None or measure is None:
        return "These runs cannot be ranked: they share no validation score, perturbed probe or comparable signal."
    text = f"{best} ranks first, at {verdicts[best].step_unit} {verdicts[best].step}, by {measure}."
    if not measure.startswith(("validation_", "test_")):
        text += " Training data alone ranks runs only roughly."
    if measure in agreement.index:
        text += f" Kendall's tau between this order and the test score's is {agreement['tau'][measure]:.2f}."
    return text
