"""Ranks runs, each at its own best step, and shows which signals would have ranked them rightly."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ...common.errors import InputError
from ...common.wording import counted, listed
from ...store import Address, DamagedRunError, Run, find_runs, open_run, shown_address
from ..correlation.significance import holm
from ..curves.series import series_named
from ..display import Displayed
from ..verdict.question import Objective, Question, Using
from .groups import Group, comparable_groups, why_apart
from .standing import OWN_COLUMNS, Standing, standing
from .ties import places

_FEWEST_RUNS_FOR_TAU = 3
_NOT_RANKED = (
    "These runs cannot be ranked: no two of them have a score that is measured alike.\n"
    "Record the same validation probe in each, or attach logs that have a validation score."
)
_VERDICT_COLUMNS = ("step", "checkpoint", "state", "confidence")


@dataclass(frozen=True)
class Comparison(Displayed):
    """What `compare` found.

    Attributes:
        ranking: A row for each run, the best first. Tied runs share a `rank`, which is empty for a run that can be
            compared with no other. `p_best` is the share of resamples of the held-out rows in which the run is the
            best. `step`, `checkpoint`, `state` and `confidence` are from its own verdict. Then come the score that
            ranks (named in `ranked_by`), the test score, which only checks it, and the settings. Runs whose scores are
            not alike are ranked apart, each `group` from 1.
        agreement: A row for each signal, with Kendall's `tau` between its order of the runs and the test score's: 1
            is the same order. Empty unless three runs have a test score.
        best: The leader's name. None if nothing makes the runs comparable.
        tied: The leader and the runs that cannot be told from it. Empty if it leads clearly.
        ranked_by: The score that ranks the first group.
        settings: The columns of `ranking` that are settings in which the runs differ.
        notes: What was left out or is in doubt, in sentences.
        summary: The result in words.
        damaged: The runs that could not be read, whole or in part.

    Example:
        >>> found = compare(find_runs("sweep"))
        >>> found.best, found.ranked_by, found.settings
        ('lr-0.05.zarr', 'validation_loss', ('lr',))
    """

    ranking: pd.DataFrame
    agreement: pd.DataFrame
    best: str | None
    tied: tuple[str, ...]
    ranked_by: str | None
    settings: tuple[str, ...]
    notes: tuple[str, ...]
    summary: str
    damaged: tuple[str, ...] = ()


def compare(
    runs: Address | Sequence[Address | Run] | Mapping[str, Address | Run],
    *,
    using: Using = "auto",
    objective: Objective = "loss",
    signal: str | None = None,
    maximize: str | None = None,
    minimize: str | None = None,
    metrics: Sequence[str] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Comparison:
    """Rank runs, each at the step that `best_step` keeps, and say which of them cannot be told apart.

    Args:
        runs: Two or more runs or addresses, or one folder of runs. A mapping gives them their names.
        using, objective: What chooses each run's step and ranks the runs, as for `best_step`.
        signal: Choose and rank by this metric instead, such as "vovu".
        maximize, minimize: Choose and rank by this series instead.
        metrics: The metrics whose order of the runs is checked against the test score. By default all.
        progress: Called with the number of runs that are judged, and their total.

    Example:
        >>> compare(["run.zarr", "other.zarr"]).ranking[["rank", "step"]]
                    rank  step
        run
        run.zarr       1     7
        other.zarr     2    12
    """
    question = Question(using, objective, signal, None, maximize, minimize)
    given, failures = _by_name(runs)
    if sum(bool(series_named(run, "test", question.kind)) for run in given.values()) < _FEWEST_RUNS_FOR_TAU:
        metrics = ()
    standings = {}
    for done, (name, run) in enumerate(given.items(), 1):
        try:
            standings[name] = standing(run, question, metrics)
        except (InputError, DamagedRunError) as error:
            failures[name] = error
        if progress:
            progress(done, len(given))
    if not standings:
        raise next(iter(failures.values()))
    notes = [f"{name!r} is left out. {error}" for name, error in failures.items()]
    return rank(standings, notes, [name for name, error in failures.items() if isinstance(error, DamagedRunError)])


def _by_name(
    runs: Address | Sequence[Address | Run] | Mapping[str, Address | Run],
) -> tuple[dict[str, Run], dict[str, Exception]]:
    """The runs that open, and the damage of the others."""
    if not isinstance(runs, Mapping):
        given = [runs] if isinstance(runs, str | os.PathLike | Run) else runs
        if len(given) == 1 and not isinstance(given[0], Run):
            return _by_name(find_runs(given[0]))
        addresses = {run.address if isinstance(run, Run) else shown_address(run): run for run in given}
        runs = dict(zip(_distinct_ends([*addresses]), addresses.values(), strict=True))
    if len(runs) < 2:
        raise InputError("A comparison needs two or more different runs, or a folder that holds them.")
    opened, damage = {}, {}
    for name, run in runs.items():
        try:
            opened[name] = open_run(run)
        except DamagedRunError as error:
            damage[name] = error
    return opened, dict(damage)


def _distinct_ends(addresses: list[str]) -> list[str]:
    """Runs that are all called run.zarr go by as much of their addresses as tells them apart."""
    parts = [address.replace("\\", "/").rstrip("/").split("/") for address in addresses]
    ends = (["/".join(each[-length:]) for each in parts] for length in range(1, max(map(len, parts), default=0)))
    return next((names for names in ends if len(set(names)) == len(names)), addresses)


def rank(standings: Mapping[str, Standing], notes: Sequence[str] = (), unread: Sequence[str] = ()) -> Comparison:
    """Rank one or more standings that were made with the same choices. It reads no run."""
    collapsed = [name for name, each in standings.items() if each.verdict.state == "collapsed"]
    unjudged = [name for name, each in standings.items() if not each.scores and each.verdict.confidence == "none"]
    scores = {name: each.scores for name, each in standings.items() if name not in {*collapsed, *unjudged}}
    groups = comparable_groups(scores)
    truth = f"test_{next(iter(standings.values())).kind}"
    ranking = _ranking(standings, groups, collapsed, truth)
    settings = _differing_settings(standings, [*ranking.columns, *OWN_COLUMNS])
    agreement, unfair = _agreement(standings, truth)
    damaged = [name for name, each in standings.items() if each.verdict.damaged]
    notes = [*notes, *why_apart(scores, groups), *_off_step_notes(standings, groups)]
    if unjudged := [name for name in unjudged if name not in collapsed]:
        notes.append(f"Not ranked, since nothing speaks for any of their steps: {listed(unjudged)}.")
    if collapsed:
        notes.append(f"Last whatever their scores, since their activations have collapsed: {listed(collapsed)}.")
    if damaged:
        notes.append(f"Damaged steps were left out of {listed(damaged)}: penult verify names them.")
    if unfair:
        notes.append(f"The networks differ, so what depends on scale or width is not checked: {', '.join(unfair)}.")
    first = [str(name) for name in ranking.query("group == 1 and rank == 1").index]
    measure = groups[0][first[0]].measure if groups else None
    return Comparison(
        ranking.join(settings),
        agreement,
        first[0] if groups else None,
        tuple(first) if first[1:] else (),
        measure,
        tuple(settings.columns),
        tuple(notes),
        _summary(ranking, first, groups[0], standings, agreement) if groups else _NOT_RANKED,
        (*unread, *damaged),
    )


def _ranking(standings: Mapping[str, Standing], groups: list[Group], collapsed: list[str], truth: str) -> pd.DataFrame:
    rows: dict[str, dict[str, Any]] = {}
    for number, group in enumerate(groups, 1):
        ordered = sorted(group, key=lambda name: group[name].value * (1 if group[name].lower_is_better else -1))
        placed = zip(*places([group[name] for name in ordered]), ordered, strict=True)
        for place, chance, name in sorted(placed, key=lambda row: row[0]):
            rows[name] = {"group": number, "rank": place, "p_best": chance, "ranked_by": group[name].measure}
        if number == 1:
            rows |= {name: {"group": 1, "rank": len(group) + 1} for name in collapsed}
    shown = {name: each.scores[0] for name, each in standings.items() if each.scores}
    shown |= {name: score for group in groups for name, score in group.items()}
    for name, each in standings.items():
        row = rows.setdefault(name, {})
        row |= {column: getattr(each.verdict, column) for column in _VERDICT_COLUMNS}
        row |= {truth: each.signals[truth]} if truth in each.signals else {}
        row |= {shown[name].measure: shown[name].value} if name in shown else {}
    measures = dict.fromkeys(shown[name].measure for name in rows if name in shown)
    measures |= dict.fromkeys([truth] if any(truth in row for row in rows.values()) else [])
    columns = dict.fromkeys(["rank", "p_best", *_VERDICT_COLUMNS, *measures, "ranked_by", "group"])
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="run"), list(columns))
    return table.astype({"rank": "Int64", "group": "Int64", "p_best": float})


def _differing_settings(standings: Mapping[str, Standing], taken: Sequence[str]) -> pd.DataFrame:
    """A setting that only some runs have counts too."""
    columns = {}
    for name in dict.fromkeys(name for each in standings.values() for name in each.settings):
        values = [each.settings.get(name) for each in standings.values()]
        values = [str(value) if isinstance(value, list) else value for value in values]
        if len(set(values)) > 1:
            columns[f"settings.{name}" if name in taken else name] = values
    return pd.DataFrame(columns, list(standings), dtype=object)


def _off_step_notes(standings: Mapping[str, Standing], groups: list[Group]) -> Iterator[str]:
    for group in groups:
        if off := [name for name, score in group.items() if score.step != standings[name].verdict.step]:
            score, unit = group[off[0]], standings[off[0]].verdict.step_unit
            yield (
                f"{score.measure} has no value at the step to keep of {listed(off)}, so it is taken at the nearest "
                f"step that has one, such as {unit} {score.step}."
            )


def _agreement(standings: Mapping[str, Standing], truth: str) -> tuple[pd.DataFrame, list[str]]:
    """Kendall's tau of each signal with the test score, signed so that 1 is the right order, and those left out."""
    everyone = standings.values()
    values = pd.DataFrame([{x.measure: x.value for x in each.scores} | each.signals for each in everyone], dtype=float)
    lower = {score.measure: score.lower_is_better for each in everyone for score in each.scores}
    lower |= {name: direction for each in everyone for name, direction in each.lower_is_better.items()}
    unfair = []
    if truth in values and len({each.network for each in everyone} - {None}) > 1:
        unfair = sorted({name for each in everyone for name in each.scale_dependent} & {*values.columns})
    others = [name for name in values.columns if not name.startswith("test_") and name not in unfair]
    rows: dict[str, Any] = {}
    for name in others if truth in values else ():
        pair = values[[name, truth]].dropna()
        if name in lower and len(pair) >= _FEWEST_RUNS_FOR_TAU and pair.nunique().min() > 1:
            from scipy.stats import kendalltau

            tau, p_value = kendalltau(pair[name], pair[truth])
            rows[name] = (tau if lower[name] == lower[truth] else -tau, p_value, len(pair))
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["tau", "p_value", "runs"]).rename_axis("signal")
    table.insert(2, "p_adjusted", holm(table["p_value"].to_numpy(float)))
    return table.sort_values("tau", ascending=False, kind="stable"), unfair


def _summary(
    ranking: pd.DataFrame, first: list[str], group: Group, standings: Mapping[str, Standing], agreement: pd.DataFrame
) -> str:
    best = first[0]
    score, verdict, chance = group[best], standings[best].verdict, ranking["p_best"][best]
    where, rows = f"at {verdict.step_unit} {verdict.step}", f" on {counted(score.rows, 'row')}" if score.rows else ""
    if first[1:]:
        lines = [
            f"A tie: {score.measure}{rows} cannot tell the first {len(first):,} runs apart. {best} leads, {where}."
        ]
    else:
        lines = [f"{best} ranks first, {where}, by {score.measure}{rows}."]
    if verdict.confidence == "none":
        lines.append(f"But none of its steps can be recommended, because {verdict.evidence}.")
    if len(group) > 1 and pd.notna(chance):
        share = f"{chance:.0%}" if chance < 0.995 else "over 99%"
        lines.append(f"It is the best in {share} of resamples of the rows. Another seed may change the order too.")
    elif len(group) > 1 and score.is_held_out:
        lines.append("A small lead may be chance: the runs do not hold this score for each row, which would tell.")
    elif score.measure == "vovu":
        lines.append("VOVU may rank runs no better than chance: add a validation loss before relying on this.")
    elif not score.is_held_out:
        lines.append("Training data alone ranks runs only roughly.")
    if score.measure in agreement.index:
        lines.append(f"Kendall's tau between this order and the test score's is {agreement['tau'][score.measure]:.2f}.")
    return "\n".join(lines)
