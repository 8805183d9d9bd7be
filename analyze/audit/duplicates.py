"""Samples that are copies of each other, within a probe or between two."""

from typing import Any

import numpy as np
import pandas as pd

from ...common.errors import InputError
from ...store import IGNORED_LABEL, Address, Run, open_run
from ...store.tasks import LOSS, MARGIN
from ..blocks import distinct_rows
from ..cache import cached
from ..nearest import EXACT_ROWS, find_neighbours, search_cells
from .columns import described, texts_of
from .scores import Progress, ScoredProbe, why_unscored
from .vectors import SampleVectors, real_probes, sketch

_WIDTH = 32
_NEIGHBOURS = 8
_CANDIDATES = 1_024  # a copy lies close to its original, so few rows need comparing
# As shares of the usual distance to a nearest neighbour.
_ROUNDING, _NEAR = 0.01, 0.45
# A dense cluster is no set of copies: a copy is also much nearer than the rest of its neighbours.
_APART = 1 / 3
# Nor is a table's row a copy of one that merely has the same categories. Copies stand out: few samples have their
# nearest neighbour just beyond the limits. Until that holds, the limits shrink by this factor.
_SHRINK = 2 / 3
_FEW_OF_ALL, _FEW_OF_COPIES = 0.03, 1 / 3
_CROWDED = "Many different samples lie very close to each other, so a changed copy may not be told from them."


def duplicates(run: Run | Address, *, layer: str | None = None, progress: Progress = None) -> pd.DataFrame:
    """A row for each copy, paired with the first sample of its group. Training samples come first in a group.

    Samples are compared by their activations at three steps, since different samples may meet at one step but copies
    stay together. A sequence counts as the mean of its tokens.

    Args:
        run: A run, or its address.
        layer: The layer whose activations are compared. By default the last hidden one.
        progress: Called with the number of stages done, and their total.

    Returns:
        A table of each copy's `probe`, `row` and `sample_id`, the same with `other_` for its original, and:

        - `distance`: as a share of the usual distance to a nearest neighbour.
        - `identical`: they differ by no more than rounding. The other pairs are so near that they may be copies.
        - `group`: the same for all copies of one sample.
        - `leak`: a held-out copy of a training sample.
        - `labels_differ`; and `text` and `other_text`, if the run holds texts.

        `attrs["leaks"]` gives each held-out probe's scores with and without its leaks.

    Example:
        >>> duplicates("run.zarr").query("leak and identical")[["probe", "row", "other_probe", "other_row"]]
          probe  row other_probe  other_row
        0  test    0       train          1
    """
    run, report = open_run(run), progress or (lambda done, total: None)
    probes = real_probes(run, layer)
    if not (shared := sorted(set.intersection(*(set(each.steps) for each in probes)))):
        raise InputError(f"No step of {run.name} holds all of its probes, so their samples cannot be compared.")
    # Distinct samples may meet at one step, as a class collapses, but copies stay together at every step.
    steps = sorted({shared[0], shared[len(shared) // 5], shared[len(shared) // 2]})
    report(0, 2)
    content = [(run.activations(step, each.probe, layer).digest, each.rows) for step in steps for each in probes]
    copies, originals, distances, reach = cached(
        ("duplicates", content), lambda: find_copies(sketch(probes, steps, _WIDTH, whiten=True))
    )
    report(1, 2)
    own, other = _Places(probes, copies), _Places(probes, originals)
    table = pd.DataFrame(
        own.columns("")
        | other.columns("other_")
        | {
            "distance": distances,
            "identical": distances < _ROUNDING,
            "group": np.unique(originals, return_inverse=True)[1],
            "leak": (own.roles != "train") & (other.roles == "train"),
            "labels_differ": np.array([*map(_differ, own.labels(), other.labels())], bool),
        }
    )
    texts, other_texts = own.texts(), other.texts()
    if any(texts + other_texts):
        table["text"], table["other_text"] = pd.array(texts, "string"), pd.array(other_texts, "string")
    leaks = [_scores_without(run, str(name), rows) for name, rows in table[table["leak"]].groupby("probe")]
    report(2, 2)
    table = table.sort_values(["leak", "labels_differ", "distance"], ascending=[False, False, True], ignore_index=True)
    notes = [note for each in probes for note in each.notes] + [_CROWDED] * (reach < _SHRINK)
    return described(table, None, None, notes, leaks=leaks, steps=steps)


def find_copies(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The rows that are copies, the first row of each one's group, their distance as a share of the usual one, and
    the `_reach` of the search."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first, distinct_of_row = distinct_rows(values)
    groups, usual, reach = np.arange(len(first)), 1.0, 1.0
    if len(first) > 2:
        orders = [groups]
        if len(first) > EXACT_ROWS:  # a copy may fall just outside its original's cell, but hardly in two partitions
            orders.append(np.random.default_rng(0).permutation(len(first)))
        links = []
        for order in orders:
            pairs, usual, reach = _near_pairs(values[first[order]])
            links.append(order[pairs])
        ends = np.hstack(links)
        graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (len(first),) * 2)
        groups = connected_components(graph, directed=False)[1]
    group_of_row = groups[distinct_of_row]
    originals = np.unique(group_of_row, return_index=True)[1][group_of_row]
    copies = np.flatnonzero(originals != np.arange(len(values)))
    distances = np.linalg.norm(values[copies] - values[originals[copies]], axis=1) / usual
    return copies, originals[copies], distances, reach


def _near_pairs(distinct: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The two ends of each pair of near copies, the usual distance to a nearest neighbour, and the `_reach`."""
    count = min(_NEIGHBOURS, len(distinct) - 1)
    is_few = len(distinct) <= EXACT_ROWS
    indices, distances = find_neighbours(distinct, count) if is_few else search_cells(distinct, count, _CANDIDATES)
    # The nearest that is no mere rounding of the row, since most rows may have a copy.
    rounding = _ROUNDING * np.median(distances[:, -1])
    usual = float(np.median(np.where(distances > rounding, distances, distances[:, -1:]).min(axis=1))) or 1.0
    limits = np.minimum(_NEAR * usual, _APART * distances[:, -1:])
    is_changed = distances[:, 0] >= _ROUNDING * usual
    reach = _reach(distances[is_changed, 0] / limits[is_changed, 0], len(distinct))
    rows, columns = np.nonzero(distances < np.maximum(reach * limits, _ROUNDING * usual))
    return np.array([rows, indices[rows, columns]]), usual, reach


def _reach(nearness: np.ndarray, samples: int) -> float:
    """The share of the limits within which a sample is a copy. `nearness` is its nearest neighbour's share of them."""
    reach = 1.0
    while reach * _NEAR > _ROUNDING:
        inside = np.count_nonzero(nearness < reach)
        just_beyond = np.count_nonzero(nearness < reach / _SHRINK) - inside
        if just_beyond <= max(_FEW_OF_ALL * reach * samples, _FEW_OF_COPIES * inside):
            break
        reach *= _SHRINK
    return reach


class _Places:
    """Samples, given by their numbers among those of all the probes end to end."""

    def __init__(self, probes: list[SampleVectors], numbers: np.ndarray) -> None:
        starts = np.cumsum([0, *(len(each.rows) for each in probes)])
        self._probes, self._probe_of = probes, np.searchsorted(starts, numbers, "right") - 1
        self._samples = numbers - starts[self._probe_of]
        self.roles = np.array([each.run.probes[each.probe].role for each in probes])[self._probe_of]

    def _gather(self, read: Any) -> list[Any]:
        found: dict[int, Any] = {}
        for number, probe in enumerate(self._probes):
            if len(places := np.flatnonzero(self._probe_of == number)):
                found.update(zip(places.tolist(), read(probe, self._samples[places]), strict=True))
        return [found[place] for place in range(len(self._samples))]

    def columns(self, prefix: str) -> dict[str, Any]:
        return {
            f"{prefix}probe": self._gather(lambda probe, chosen: [probe.probe] * len(chosen)),
            f"{prefix}row": np.array(self._gather(lambda probe, chosen: probe.rows[chosen]), np.int64),
            f"{prefix}sample_id": self._gather(lambda probe, chosen: probe.sample_ids[chosen].tolist()),
        }

    def labels(self) -> list[Any]:
        return self._gather(
            lambda probe, chosen: [None] * len(chosen) if (labels := probe.labels) is None else labels[chosen]
        )

    def texts(self) -> list[str | None]:
        return self._gather(lambda probe, chosen: texts_of(probe.run, probe.probe, probe.sample_ids[chosen]))


def _differ(label: Any, other: Any) -> bool:
    if label is None or other is None or np.shape(label) != np.shape(other):
        return False
    return bool(np.any((abs(label - other) > 0) & (label != IGNORED_LABEL) & (other != IGNORED_LABEL)))


def _scores_without(run: Run, probe: str, leaked: pd.DataFrame) -> dict[str, Any]:
    found: dict[str, Any] = {"probe": probe, "rows": len(leaked)}
    if why_unscored(run, probe):
        return found
    scored = ScoredProbe(run, probe)
    found["step"] = step = scored.kept_step
    scores, weights = scored.scores(step), scored.task.known(scored.labels)
    values = {"loss": scores[:, LOSS]} | ({"accuracy": scores[:, MARGIN] > 0} if scored.task.has_classes else {})
    is_clean = ~np.isin(scored.sample_ids, np.array(leaked["sample_id"].tolist()))
    for ending, rows in (("", weights > 0), ("_without", (weights > 0) & is_clean)):
        for name, column in values.items():
            found[name + ending] = float(np.average(column[rows], weights=weights[rows])) if rows.any() else np.nan
    return found
