"""CKA between any steps, layers or runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import combinations_with_replacement, product
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from ..store.arrays import sample_rows
from ..store.container import Address
from ..store.errors import DamagedRunError, InputError
from ..store.labels import as_numpy
from ..store.run import Run, open_run
from . import cache as result_cache
from .hsic import cka_of, representation
from .registry import Absent
from .subject import DIVERGED, MOST_HELD_VALUES, Subject
from .threads import parallel_map

if TYPE_CHECKING:
    import pandas as pd

MATRIX_ROWS = 5_000
_VALUES_A_GROUP = 2**26  # two groups of steps are in memory at a time
_UNDEFINED = "the rows are all equally far apart"


def cka(
    first: Any,
    second: Any = None,
    *,
    step: int | None = None,
    other_step: int | None = None,
    probe: str | None = None,
    other_probe: str | None = None,
    layer: str | None = None,
    other_layer: str | None = None,
    max_rows: int | None = None,
    cache: bool = True,
) -> float:
    """Debiased linear CKA between two arrays with the same rows, or between a step of a run and another.

    The other side is by default the same run, probe and layer. A step is by default the last, and within one run
    `other_step` is by default `step`.
    """
    if not isinstance(first, Run | str | PathLike):
        return _of_arrays(first, second, max_rows)
    left, right = _sides(first, second, probe, other_probe, layer, other_layer, max_rows)
    step = left.steps[-1] if step is None else step
    if other_step is None:
        other_step = step if second is None else right.steps[-1]
    values, reasons = _matrix(left, [step], right, [other_step], False, cache, None)
    if np.isnan(values[0, 0]):
        raise InputError(" ".join(reasons) or f"There is no CKA: {_UNDEFINED}.")
    return float(values[0, 0])


def cka_matrix(
    run: Run | Address,
    other: Run | Address | None = None,
    *,
    steps: Iterable[int] | None = None,
    other_steps: Iterable[int] | None = None,
    probe: str | None = None,
    other_probe: str | None = None,
    layer: str | None = None,
    other_layer: str | None = None,
    max_rows: int | None = MATRIX_ROWS,
    skip_damaged: bool = False,
    cache: bool = True,
    progress: Callable[[int, int], None] | None = None,
) -> pd.DataFrame:
    """CKA of each step of `run` (the index) with each step of `other` (the columns), by default the same run.

    A dead or diverged step is NaN, as is a damaged one with `skip_damaged`, and `attrs["notes"]` says why.
    """
    import pandas as pd

    left, right = _sides(run, other, probe, other_probe, layer, other_layer, max_rows)
    down = left.steps if steps is None else sorted(set(steps))
    default = down if other is None and steps is not None else right.steps
    across = default if other_steps is None else sorted(set(other_steps))
    damaged: list[int] = []
    values, notes = _matrix(left, down, right, across, skip_damaged, cache, progress, damaged)
    if left.count < (stored := left.run.probes[left.probe].rows):
        notes.append(f"A seeded sample of {left.count:,} of the {stored:,} rows is used.")
    if not _known_to_match(left, right):
        notes.append(
            "Nothing stored shows that both sides hold the same samples in the same order, which CKA presumes."
        )
    table = pd.DataFrame(values, pd.Index(down, np.int64, name="step"), pd.Index(across, np.int64))
    table.attrs = {"probe": left.probe, "layer": left.layer, "notes": notes, "damaged": sorted(set(damaged))}
    return table


def _of_arrays(first: Any, second: Any, max_rows: int | None) -> float:
    arrays = [as_numpy(first), as_numpy(second)]
    if any(array.ndim < 2 or not array.size or array.dtype.kind not in "biuf" for array in arrays):
        raise InputError("CKA compares two runs, or two arrays of numbers that are rows by units.")
    if len(arrays[0]) != len(arrays[1]):
        raise InputError(
            f"CKA compares the same samples, but the arrays have {len(arrays[0])} and {len(arrays[1])} rows."
        )
    if not all(np.isfinite(array).all() for array in arrays):
        raise InputError("There is no CKA: an array holds NaN or infinity.")
    rows = sample_rows(len(arrays[0]), max_rows)
    try:
        left, right = (representation(array[rows].reshape(len(rows), -1)) for array in arrays)
        if np.isnan(value := cka_of([left], [right], None)[0, 0]):
            raise Absent(_UNDEFINED)
    except Absent as reason:
        raise InputError(f"There is no CKA: {reason}.") from None
    return float(value)


def _sides(
    run: Run | Address,
    other: Run | Address | None,
    probe: str | None,
    other_probe: str | None,
    layer: str | None,
    other_layer: str | None,
    max_rows: int | None,
) -> tuple[Subject, Subject]:
    """Both sides, with the same choice of rows."""
    left = Subject(open_run(run), probe, layer, max_rows)
    second = left.run if other is None else open_run(other)
    other_probe = other_probe or probe or (left.probe if left.probe in second.probes else None)
    right = Subject(second, other_probe, other_layer or layer)
    if difference := _row_difference(left, right):
        raise InputError(
            f"CKA compares the same samples, but probe {left.probe!r} of {left.run.name} and probe {right.probe!r} of "
            f"{right.run.name} {difference}: record both on the same data, with the same max_samples and seed."
        )
    count = max(2, min(left.count, max(4, MOST_HELD_VALUES // max(left.units, right.units))))
    return Subject(left.run, left.probe, left.layer, count), Subject(second, right.probe, right.layer, count)


def _row_difference(left: Subject, right: Subject) -> str | None:
    first, second = left.run.probes[left.probe], right.run.probes[right.probe]
    if first.rows != second.rows:
        return f"have {first.rows:,} and {second.rows:,} rows"
    if first is second or (first.fingerprint and first.fingerprint == second.fingerprint):
        return None
    if first.sample_ids and second.sample_ids:
        ids = [side.run.sample_ids(side.probe) for side in (left, right)]
        positions = [side.run.positions(side.probe) for side in (left, right)]
        if not np.array_equal(*ids) or not np.array_equal(*positions):  # type: ignore[arg-type]
            return "have different sample ids"
    # Labels may differ where some were corrupted on purpose, but unrelated rows agree only by chance.
    if not left.why_absent(left.steps[0], {"classes"}) and not right.why_absent(right.steps[0], {"classes"}):
        one, two = (side.run.labels(side.probe) for side in (left, right))
        assert one is not None and two is not None
        if one.ndim == two.ndim == 1 and first.class_names == second.class_names and not np.array_equal(one, two):
            numbers, places = np.unique([one, two], return_inverse=True)
            shares = [np.bincount(row, minlength=len(numbers)) / len(row) for row in places.reshape(2, -1)]
            chance = shares[0] @ shares[1]
            if chance and np.mean(one == two) < chance + 3 * np.sqrt(chance * (1 - chance) / len(one)):
                return "have unrelated labels"
    return None


def _known_to_match(left: Subject, right: Subject) -> bool:
    first, second = left.run.probes[left.probe], right.run.probes[right.probe]
    same_inputs = first.fingerprint and first.fingerprint == second.fingerprint
    same_labels = first.labels and left.run.labels_digest(left.probe) == right.run.labels_digest(right.probe)
    return bool(first is second or same_inputs or same_labels or (first.sample_ids and second.sample_ids))


def _matrix(
    left: Subject,
    down: list[int],
    right: Subject,
    across: list[int],
    skip_damaged: bool,
    cache: bool,
    progress: Callable[[int, int], None] | None,
    damaged: list[int] | None = None,
) -> tuple[np.ndarray, list[str]]:
    """The values, and why steps have none. Steps are compared a group with a group, and each such block is cached."""
    damaged = [] if damaged is None else damaged
    digests = [[side.activations(step).digest for step in steps] for side, steps in ((left, down), (right, across))]
    symmetric = digests[0] == digests[1]
    size = min(64, max(1, _VALUES_A_GROUP // (left.count * max(left.units, right.units))))
    groups = [[slice(start, start + size) for start in range(0, len(steps), size)] for steps in (down, across)]
    blocks: list[Any] = [*combinations_with_replacement(groups[0], 2)] if symmetric else [*product(*groups)]
    values, notes = np.full((len(down), len(across)), np.nan), {}

    def load(side: Subject, step: int) -> np.ndarray | str:
        try:
            if not side.run.is_finite(step, side.probe, side.layer):
                raise Absent(DIVERGED)
            return representation(side.read(step, np.arange(side.count)))
        except Absent as reason:
            return str(reason)
        except DamagedRunError as damage:
            if not skip_damaged:
                raise
            damaged.append(step)
            return str(damage).rstrip(".")

    def compare(rows: slice, columns: slice) -> list[Any]:
        """The block, and for each side the reason, or None, at each step."""
        first = [*parallel_map(lambda step: load(left, step), down[rows])]
        same = symmetric and rows == columns
        second = first if same else [*parallel_map(lambda step: load(right, step), across[columns])]
        usable = [[place for place, one in enumerate(side) if not isinstance(one, str)] for side in (first, second)]
        arrays = [[one for one in side if not isinstance(one, str)] for side in (first, second)]
        block = np.full((len(first), len(second)), np.nan)
        if all(usable):
            block[np.ix_(*usable)] = cka_of(arrays[0], None if same else arrays[1], None)
        return [block, *([one if isinstance(one, str) else None for one in side] for side in (first, second))]

    for done, (rows, columns) in enumerate(blocks, 1):
        key = result_cache.cache_key("cka", digests[0][rows], digests[1][columns], left.count)
        if not (found := cache and result_cache.load(key)):
            damage_before = len(damaged)
            found = compare(rows, columns)
            if cache and len(damaged) == damage_before:
                result_cache.save(key, found)
        values[rows, columns] = found[0]
        if symmetric:
            values[columns, rows] = found[0].T
        for side, steps, reasons in ((left, down[rows], found[1]), (right, across[columns], found[2])):
            where = "" if right.run is left.run else f" of {side.run.name}"
            notes |= {
                f"No CKA at step {step}{where}: {why}.": 0 for step, why in zip(steps, reasons, strict=True) if why
            }
        if progress:
            progress(done, len(blocks))
    return values, list(notes)
