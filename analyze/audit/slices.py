"""Groups of samples on which the network does unusually badly: regions of its activations, or values of metadata."""

import math
from collections.abc import Iterator
from itertools import compress, islice
from typing import Any

import numpy as np
import pandas as pd

from ...store import Address, Run, open_run, sample_rows
from ...store.tasks import LOSS, MARGIN, class_logits, logit_blocks
from ..cache import cached
from ..nearest import nearest
from .columns import class_columns, described
from .group_scan import unusual_groups
from .scores import Progress, ScoredProbe, held_out_probe
from .vectors import SampleVectors, real_probes, sketch

_MOST_SAMPLES, _MOST_METADATA_SAMPLES = 10_000, 50_000
_FEWEST_SAMPLES = 10
_MOST_SLICES = 5  # from each source
_LEVEL = 0.05  # for both sources together
_LEAST_RATIO = 1.5  # of a slice's loss to that of the rest

_WIDTH, _CENTRES, _SHARES = 48, 400, (0.01, 0.02, 0.035, 0.06, 0.1)
_CERTAINTY_BINS = 10
_SCARCE = 1 / 3  # of the training rows that a region of its size usually holds
_MOST_VALUES = 200  # of a column of categories
_QUANTILES = (0.03, 0.1, 0.25, 0.75, 0.9, 0.97)


def slices(
    run: Run | Address,
    probe: str | None = None,
    *,
    step: int | None = None,
    progress: Progress = None,
) -> pd.DataFrame:
    """A row for each group of samples whose loss is high beyond chance, with its `sample_ids`. There may be none.

    Args:
        run: A run, or its address.
        probe: By default a validation probe, else a test one, else the training probe.
        step: By default the step to keep.
        progress: Called with the number of stages done, and their total.

    Returns:
        A table of at most five groups from each `source`: "metadata" (a value of a column, or one end of its range)
        and "activations" (a region of them). It gives each one's `name`, `rows`, `error_rate`, and its `loss`, which
        is over 1.5 times the `other_loss` of the rest. `p_value` allows for the thousands of groups that are tried,
        so that a run with no bad slice shows one in about one case of twenty.

    Example:
        >>> slices("run.zarr")[["name", "rows", "loss", "other_loss"]]
    """
    run = open_run(run)
    scored = ScoredProbe(run, probe or held_out_probe(run))
    step = scored.checked_step(step)
    scores, ids = scored.scores(step), scored.sample_ids[scored.first_rows]
    losses, is_wrong = scored.by_sample(scores[:, LOSS]), scored.by_sample(scores[:, MARGIN]) <= scored.least_margin
    known, metadata = np.flatnonzero(np.isfinite(losses)), run.metadata(scored.probe).reindex(ids)
    found, notes, level = [], scored.notes, _LEVEL / (1 + bool(metadata.shape[1]))
    if len(known) < 5 * _FEWEST_SAMPLES:
        notes.append(f"Telling a slice from chance needs {5 * _FEWEST_SAMPLES} labelled samples.")
        sources = {}
    else:
        sources = {
            "metadata": _by_metadata(metadata, losses, known, level),
            "activations": _by_activations(scored, step, losses, known, level, notes),
        }
    for done, (source, groups) in enumerate(sources.items(), 1):
        for name, members, p_value in groups:
            loss, other_loss = losses[members].mean(), losses[np.setdiff1d(known, members)].mean()
            if loss > _LEAST_RATIO * other_loss:
                row = name, source, len(members), loss, other_loss, is_wrong[members].mean(), p_value
                found.append((*row, ids[members].tolist()))
        if progress:
            progress(done, len(sources))
    columns = ["name", "source", "rows", "loss", "other_loss", "error_rate", "p_value", "sample_ids"]
    return described(pd.DataFrame(found, columns=columns), scored.probe, step, notes)


Found = Iterator[tuple[str, np.ndarray, float]]


def _scan(groups: list[np.ndarray], losses: np.ndarray, strata: np.ndarray, level: float) -> list[tuple[int, float]]:
    # A few wrong labels have huge losses, and are no slice.
    capped = np.minimum(losses, np.quantile(losses, 0.97))
    return list(islice(unusual_groups(groups, capped, strata, level), _MOST_SLICES)) if groups else []


def _by_metadata(metadata: pd.DataFrame, losses: np.ndarray, known: np.ndarray, level: float) -> Found:
    tried = sample_rows(len(known), _MOST_METADATA_SAMPLES)
    candidates = [
        (name, known[mask], rows)
        for column, values in metadata.iloc[known].items()
        for name, mask in _conditions(str(column), values)
        if _FEWEST_SAMPLES <= len(rows := np.flatnonzero(mask[tried])) <= len(tried) - _FEWEST_SAMPLES
    ]
    for place, p_value in _scan([rows for _, _, rows in candidates], losses[known[tried]], 0 * tried, level):
        yield *candidates[place][:2], p_value


def _conditions(column: str, values: pd.Series) -> Iterator[tuple[str, np.ndarray]]:
    counts = values.value_counts()
    if pd.api.types.is_numeric_dtype(values) and len(counts) > 10:
        numbers = values.to_numpy(float, na_value=np.nan)
        for share, edge in zip(_QUANTILES, np.nanquantile(numbers, _QUANTILES, method="nearest"), strict=True):
            yield (
                (f"{column} <= {edge:g}", numbers <= edge)
                if share < 0.5
                else (f"{column} >= {edge:g}", numbers >= edge)
            )
    else:
        for value in counts.index[counts >= _FEWEST_SAMPLES][:_MOST_VALUES]:
            shown = f"{value:g}" if isinstance(value, float) else value
            yield f"{column} = {shown}", values.isin([value]).to_numpy()
    yield f"{column} is missing", values.isna().to_numpy()


def _by_activations(
    scored: ScoredProbe, step: int, losses: np.ndarray, known: np.ndarray, level: float, notes: list[str]
) -> Found:
    run, vectors = scored.run, SampleVectors(scored.run, scored.probe)
    if step not in vectors.steps:
        return
    own = sample = np.arange(len(vectors.rows))
    if scored.record.data_set:
        _, own, sample = np.intersect1d(vectors.sample_ids, scored.sample_ids[scored.first_rows], return_indices=True)
    usable = np.flatnonzero(np.isin(sample, known))
    usable = usable[sample_rows(len(usable), _MOST_SAMPLES)]
    own, sample = own[usable], sample[usable]
    if len(sample) < len(known):
        notes.append(f"Regions of the activations were sought among {len(sample):,} of the {len(known):,} samples.")
    if len(sample) < 5 * _FEWEST_SAMPLES:
        return
    # The first step still shows what the samples are like, and the later one what the network makes of them.
    steps = sorted({vectors.steps[0], step})

    trained = [each for each in real_probes(run) if run.probes[each.probe].role == "train" != scored.record.role]
    trained = [each for each in trained if {*steps} <= {*each.steps}][:1]

    def search() -> list[Any]:
        values = sketch([vectors, *trained], steps, _WIDTH)
        training = values[len(vectors.rows) :]
        regions, unfamiliar = _regions(values[own], training[sample_rows(len(training), _MOST_SAMPLES)])
        found: list[tuple[str, np.ndarray, float]] = []
        # Every classifier does worse near its boundaries. That is news only where the training data is scarce.
        for kind, groups, strata in (
            ("unfamiliar region", unfamiliar, np.zeros_like(own)),
            ("region", regions, _certainty_bins(scored, step, own)),
        ):
            for place, p_value in _scan(groups, losses[sample], strata, level / (1 + bool(unfamiliar))):
                if not any(np.isin(groups[place], earlier).mean() > 0.5 for _, earlier, _ in found):
                    found.append((kind, groups[place], p_value))
        return found

    content = [run.activations(at, each.probe).digest for at in steps for each in (vectors, *trained)]
    found = cached(("slices", content, run.head_digest(step), own, losses[sample], level), search)
    for number, (kind, region, p_value) in enumerate(found[:_MOST_SLICES], 1):
        yield f"{kind} {number}{_main_class(scored, sample[region])}", np.sort(sample[region]), p_value


def _regions(values: np.ndarray, training: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Balls of several sizes around many centres, drawn without regard to loss; and those with few training rows."""
    around = nearest(values[sample_rows(len(values), _CENTRES)], values, _FEWEST_SAMPLES).indices
    sizes = sorted({max(_FEWEST_SAMPLES, round(share * len(values))) for share in _SHARES})
    centres = values[around].mean(axis=1)
    members, distances = nearest(centres, values, sizes[-1])
    regions = [rows[:size] for rows in members for size in sizes]
    usual = np.array(sizes) * len(training) / len(values)  # training rows in such a ball
    if usual[-1] < _FEWEST_SAMPLES:
        return regions, []
    closest = nearest(centres, training, math.ceil(_SCARCE * usual[-1])).distances
    inside = (closest[:, None] < distances[:, np.array(sizes) - 1, None]).sum(axis=2)
    return regions, list(compress(regions, ((inside < _SCARCE * usual) & (usual >= _FEWEST_SAMPLES)).ravel()))


def _certainty_bins(scored: ScoredProbe, step: int, rows: np.ndarray) -> np.ndarray:
    """Rows of which a classifier is about equally sure share a bin."""
    if not scored.task.has_classes or scored.has_sequences or not (head := scored.run.head(step)):
        return np.zeros(len(rows), np.int64)
    blocks = logit_blocks(scored.run.activations(step, scored.probe), *head, rows)
    leads = np.concatenate([np.diff(np.partition(class_logits(logits), -2)[:, -2:]).ravel() for _, logits in blocks])
    bins = min(_CERTAINTY_BINS, len(rows) // (2 * _FEWEST_SAMPLES))
    return np.argsort(np.argsort(leads, kind="stable")) * bins // len(rows)


def _main_class(scored: ScoredProbe, members: np.ndarray) -> str:
    if scored.classes is None or scored.has_sequences:
        return ""
    numbers, counts = np.unique(scored.classes[members], return_counts=True)
    *_, shown = class_columns(scored.run, scored.probe, "label", numbers[[counts.argmax()]]).values()
    return f" ({counts.max() / len(members):.0%} labelled {shown[0]})"
