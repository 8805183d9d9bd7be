"""`transfer`: kNN and linear-probe accuracy by step and layer."""

from collections.abc import Callable, Iterable
from numbers import Integral
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...common.errors import InputError
from ...common.threads import on_threads, thread_count
from ...store import HELD_OUT_ROLES, Address, DamagedRunError, Run, open_run, sample_rows
from ..cache import cached
from ..measure.classes import common_classes
from ..measure.probe_layer import DIVERGED, check_sample_size
from .classifiers import linear_probe, vote

COLUMNS = ["knn_accuracy", "linear_accuracy"]
MAX_ROWS = 10_000
_FOLDS = 5
_MOST_CLASSES, _MOST_WEIGHTS = 1_000, 2**22
_MOST_VALUES = 2**26  # of a probe's rows in memory
_VALUES_FOR_THREADS = 2**27


class _LabelledRows(NamedTuple):
    probe: str
    rows: np.ndarray
    labels: np.ndarray


def transfer(
    run: Run | Address,
    *,
    probe: str | None = None,
    held_out: str | None = None,
    folds: int | None = None,
    layers: Iterable[str] | str | None = None,
    steps: Iterable[int] | None = None,
    neighbours: int = 20,
    max_rows: int | None = MAX_ROWS,
    skip_damaged: bool = False,
    cache: bool = True,
    progress: Callable[[int, int], None] | None = None,
) -> pd.DataFrame:
    """How well a new classifier does on the activations: `knn_accuracy` and `linear_accuracy`, by step and layer.

    kNN votes by cosine distance. The linear probe is a logistic regression on standardised units.

    Args:
        run: A run or its address.
        probe: The labelled rows to fit on. By default the training probe.
        held_out: The probe to score on. By default the validation probe, else the test probe, else 5 `folds`.
        folds: Cross-validate on `probe` alone, in so many folds.
        layers, steps: By default all.
        neighbours: How many vote in kNN.
        max_rows: Of each probe, use a seeded sample of at most so many labelled rows. None takes all.
        skip_damaged: Leave NaN for a damaged step, and list it in `attrs["damaged"]`, in place of raising.
        cache: Use and fill the result cache.
        progress: Called with the work done and the total.

    Returns:
        A table indexed by step and layer. Its `attrs` hold `held_out` or `folds`, the number of `rows` scored, the
        accuracy of always naming their largest class as `chance`, and `notes`.

    Example:
        >>> table = transfer("encoder.zarr")
        >>> table.attrs["held_out"], list(table.columns)
        ('test', ['knn_accuracy', 'linear_accuracy'])
        >>> step, layer = table["linear_accuracy"].idxmax()
    """
    run = open_run(run)
    probe = run.probe_name(probe)
    check_sample_size(max_rows)
    for name, value, least in ("folds", folds, 2), ("neighbours", neighbours, 1):
        if value is not None and (not isinstance(value, Integral) or value < least):
            raise InputError(f"{name} must be a whole number, at least {least}, not {value!r}.")
    held_out = _held_out(run, probe, held_out, folds)
    probes = [probe, held_out] if held_out else [probe]
    cells = _cells(run, probes, layers, steps)
    widest = max(run.layers[layer].units for _, layer in cells)
    notes: list[str] = []
    sides = _labelled_rows(run, probes, min(max_rows or _MOST_VALUES, _MOST_VALUES // widest), notes)
    _check_classes(sides[0], widest)
    folds = None if held_out else int(folds or _FOLDS)
    fold_of = _folds(run, sides[0], folds) if folds else None

    def score(cell: tuple[int, str]) -> list[float] | str | DamagedRunError:
        step, layer = cell
        if not all(run.is_finite(step, name, layer) for name in probes):
            return f"No scores at step {step}, layer {layer!r}: {DIVERGED}."
        arrays = [run.activations(step, name, layer) for name in probes]

        def compute() -> list[float]:
            values = [array[side.rows] for array, side in zip(arrays, sides, strict=True)]
            return _accuracies(values, sides, fold_of, neighbours)

        parts = "transfer", [array.digest for array in arrays], [side[1:] for side in sides], fold_of, neighbours
        try:
            return cached(parts, compute, cache)
        except DamagedRunError as damage:
            if not skip_damaged:
                raise
            return damage

    import scipy.optimize  # noqa: F401 (now, so that its BLAS is held to one thread too)

    threads = min(thread_count(), max(1, _VALUES_FOR_THREADS // (widest * sum(len(side.rows) for side in sides))))
    found = dict(zip(cells, on_threads(score, cells, threads, progress), strict=True))
    numbers = [each if isinstance(each, list) else [np.nan, np.nan] for each in found.values()]
    table = pd.DataFrame(numbers, pd.MultiIndex.from_tuples(cells, names=["step", "layer"]), COLUMNS)
    scored = sides[-1].labels
    table.attrs = {
        "probe": probe,
        "held_out": held_out,
        "folds": folds,
        "rows": len(scored),
        "chance": float(np.bincount(scored).max() / len(scored)),
        "notes": [*notes, *(str(each) for each in found.values() if not isinstance(each, list))],
        "damaged": sorted({step for (step, _), each in found.items() if isinstance(each, DamagedRunError)}),
    }
    return table


def _held_out(run: Run, probe: str, asked: str | None, folds: int | None) -> str | None:
    if asked is None:
        roles = () if folds else HELD_OUT_ROLES
        others = [name for role in roles for name, each in run.probes.items() if each.role == role and each.labels]
        return next((name for name in others if name != probe and run.steps_with(name)), None)
    if folds or run.probe_name(asked) == probe:
        raise InputError("Score either on another probe (--held-out) or by cross-validation on one probe (--folds).")
    return asked


def _cells(
    run: Run, probes: list[str], layers: Iterable[str] | str | None, steps: Iterable[int] | None
) -> list[tuple[int, str]]:
    """The steps and layers that every one of `probes` holds. One that was asked for and is missing is refused."""
    asked = [layers] if isinstance(layers, str) else layers and list(layers)
    held = {
        layer: set.intersection(*(set(run.steps_with(probe, layer)) for probe in probes))
        for layer in asked or run.layers
    }
    wanted = sorted(set().union(*held.values()) if steps is None else set(steps))
    cells = [(step, layer) for step in wanted for layer in held if step in held[layer]]
    found = {part for cell in cells for part in cell}
    lacking = [f"step {step}" for step in wanted if step not in found]
    lacking += [f"layer {layer!r}" for layer in asked or () if layer not in found]
    if lacking or not cells:
        raise InputError(f"{run.address} holds no {[*lacking, 'step'][0]} for {' and '.join(map(repr, probes))}.")
    return cells


def _labelled_rows(run: Run, probes: list[str], most: int, notes: list[str]) -> list[_LabelledRows]:
    """Each probe's labelled rows, with the classes of all numbered alike from 0."""
    chosen, classes, found = [], [], common_classes(run, probes)
    for probe, labels in zip(probes, found[0] if found else [None] * len(probes), strict=True):
        if labels is None or labels.max() < 0:
            raise InputError(f"Probe {probe!r} has no class labels, which transfer needs: record it with them.")
        labelled = np.flatnonzero(labels >= 0)
        if len(labelled) > most:
            notes.append(f"A seeded sample of {most:,} of the {len(labelled):,} labelled rows of {probe!r} is used.")
        chosen.append(rows := labelled[sample_rows(len(labelled), most)])
        classes.append(labels[rows])
    numbers = np.split(np.unique(np.concatenate(classes), return_inverse=True)[1], [len(chosen[0])])
    if unseen := np.count_nonzero(~np.isin(numbers[1], numbers[0])):
        notes.append(f"{unseen:,} rows of {probes[1]!r} are of classes that {probes[0]!r} lacks, and count as wrong.")
    return list(map(_LabelledRows, probes, chosen, numbers))


def _check_classes(side: _LabelledRows, units: int) -> None:
    count, most = len(np.unique(side.labels)), min(_MOST_CLASSES, _MOST_WEIGHTS // min(units, len(side.rows)))
    if not 2 <= count <= most:
        raise InputError(f"transfer takes from 2 to {most:,} classes, and probe {side.probe!r} has {count:,}.")


def _folds(run: Run, side: _LabelledRows, count: int) -> np.ndarray:
    """Each row's fold. The rows of one sample stay together, and each class is dealt out evenly."""
    _, first, sample_of = np.unique(run.sample_ids(side.probe)[side.rows], return_index=True, return_inverse=True)
    if len(first) < count:
        raise InputError(f"Probe {side.probe!r} has {len(first)} labelled samples, too few for {count} folds.")
    order = np.lexsort((np.random.default_rng(0).random(len(first)), side.labels[first]))
    return (np.argsort(order) % count)[sample_of]


def _accuracies(
    values: list[np.ndarray], sides: list[_LabelledRows], fold_of: np.ndarray | None, neighbours: int
) -> list[float]:
    correct = np.zeros(len(COLUMNS))
    folds = [] if fold_of is None else [(fold_of != fold, fold_of == fold) for fold in np.unique(fold_of)]
    for fitted, scored in folds or [(slice(None), slice(None))]:
        task = values[0][fitted], sides[0].labels[fitted], values[-1][scored]
        correct += (np.array([vote(*task, neighbours), linear_probe(*task)]) == sides[-1].labels[scored]).sum(axis=1)
    return (correct / len(sides[-1].labels)).tolist()
