"""CKA between any steps, layers or runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from ...common.arrays import as_numpy
from ...common.errors import InputError
from ...store import Address, Run, open_run, sample_rows
from ..measure.absent import Absent
from ..measure.probe_layer import MOST_HELD_VALUES, ProbeLayer, check_sample_size
from .cka_grid import CkaGrid, Member
from .hsic import FEWEST_ROWS, UNDEFINED, cka_of, representation
from .same_rows import require_same_rows

if TYPE_CHECKING:
    import pandas as pd

MATRIX_ROWS = 5_000
MOST_PAIRS = 1_000_000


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

    Args:
        first, second: Two arrays of rows by units, or runs or their addresses. `second` is by default the same run.
        step, probe, layer: Of `first`. By default the last step, the training probe and the last hidden layer.
        other_step, other_probe, other_layer: Of `second`. By default the same, but another run's own last step.
        max_rows: Use a seeded sample of so many rows. None takes all, up to 2^25 / units.
        cache: Use and fill the result cache.

    Example:
        >>> cka("run.zarr", step=4, other_step=12)
        >>> round(cka(activations, 3 * activations[:, ::-1] + 1), 6)  # only turned, scaled and shifted
        1.0
    """
    if not isinstance(first, Run | str | PathLike):
        return _of_arrays(first, second, max_rows)
    sides = Sides(first, second, probe, other_probe, layer, other_layer)
    step, other_step = sides.pair_of_steps(step, other_step)
    down, across = [sides.member(sides.left, step)], [sides.member(sides.right, other_step)]
    table = sides.table("step", down, across, max_rows, False, cache, None)
    if np.isnan(value := table.to_numpy().item()):
        raise InputError(table.attrs["notes"][0])
    return float(value)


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

    Args:
        steps, other_steps: By default all. Within one run, `other_steps` is by default `steps`.
        probe, other_probe, layer, other_layer, max_rows, cache: As for `cka`.
        skip_damaged, progress: As for `metrics`.

    Example:
        >>> cka_matrix("run.zarr", "other.zarr", steps=[4, 8]).shape
        (2, 12)
    """
    sides = Sides(run, other, probe, other_probe, layer, other_layer)
    down = sides.left.steps if steps is None else sorted(set(steps))
    default = down if other is None and steps is not None else sides.right.steps
    across = default if other_steps is None else sorted(set(other_steps))
    if len(down) * len(across) > MOST_PAIRS:
        raise InputError(
            f"{len(down):,} steps by {len(across):,} is past the limit of {MOST_PAIRS:,} pairs: choose fewer with "
            "--steps (steps= in Python)."
        )
    members = [sides.member(sides.left, step) for step in down], [sides.member(sides.right, step) for step in across]
    return sides.table("step", *members, max_rows, skip_damaged, cache, progress)


def cka_layers(
    run: Run | Address,
    other: Run | Address | None = None,
    *,
    step: int | None = None,
    other_step: int | None = None,
    probe: str | None = None,
    other_probe: str | None = None,
    max_rows: int | None = MATRIX_ROWS,
    skip_damaged: bool = False,
    cache: bool = True,
    progress: Callable[[int, int], None] | None = None,
) -> pd.DataFrame:
    """CKA of each layer of `run` (the index) with each layer of `other` (the columns), at one step of each.

    Args:
        step, other_step, probe, other_probe, max_rows, cache: As for `cka`.
        skip_damaged, progress: As for `metrics`.

    Example:
        >>> cka_layers("run.zarr", step=12).columns.tolist()
        ['1', 'penultimate']
    """
    sides = Sides(run, other, probe, other_probe, None, None)

    def layers(side: ProbeLayer, step: int) -> list[Member]:
        side.run.step_info(step)  # refuses a step that the run lacks
        held = [layer for layer in side.run.layers if step in side.run.steps_with(side.probe, layer)]
        return [sides.member(side, step, layer)._replace(label=layer) for layer in held or [side.layer]]

    step, other_step = sides.pair_of_steps(step, other_step)
    down, across = layers(sides.left, step), layers(sides.right, other_step)
    table = sides.table("layer", down, across, max_rows, skip_damaged, cache, progress)
    table.attrs |= {"step": step, "other_step": other_step}
    return table


def _of_arrays(first: Any, second: Any, max_rows: int | None) -> float:
    check_sample_size(max_rows)
    arrays = [as_numpy(first), as_numpy(second)]
    if any(array.ndim < 2 or not array.size or array.dtype.kind not in "biuf" for array in arrays):
        raise InputError("CKA compares two runs, or two arrays of numbers that are rows by units.")
    if len(arrays[0]) != len(arrays[1]):
        counts = f"{len(arrays[0]):,} and {len(arrays[1]):,}"
        raise InputError(f"CKA compares the same samples, but the arrays have {counts} rows.")
    if not all(np.isfinite(array).all() for array in arrays):
        raise InputError("There is no CKA: an array holds NaN or infinity.")
    rows = sample_rows(len(arrays[0]), max_rows)
    try:
        left, right = (representation(array[rows].reshape(len(rows), -1)) for array in arrays)
        if np.isnan(value := cka_of([left], [right], None)[0, 0]):
            raise Absent(UNDEFINED)
    except Absent as reason:
        raise InputError(f"There is no CKA: {reason}.") from None
    return float(value)


class Sides:
    """What is compared. Whatever the right side leaves open it takes from the left, where it can."""

    def __init__(
        self,
        run: Run | Address,
        other: Run | Address | None,
        probe: str | None,
        other_probe: str | None,
        layer: str | None,
        other_layer: str | None,
    ) -> None:
        self.left = left = ProbeLayer(open_run(run), probe, layer)
        second = left.run if other is None else open_run(other)
        other_probe = other_probe or probe or (left.probe if left.probe in second.probes else None)
        self.right = ProbeLayer(second, other_probe, other_layer or layer)
        self._one_run, self._known_to_match = other is None, require_same_rows(left, self.right)

    def pair_of_steps(self, step: int | None, other_step: int | None) -> tuple[int, int]:
        step = self.left.steps[-1] if step is None else step
        return step, (step if self._one_run else self.right.steps[-1]) if other_step is None else other_step

    def member(self, side: ProbeLayer, step: int, layer: str | None = None) -> Member:
        run, key = side.run, (step, side.probe, layer or side.layer)
        place = f"step {step}"
        if layer or self.left.layer != self.right.layer:
            place += f", layer {key[2]!r}"
        if self.left.probe != self.right.probe:
            place += f", probe {side.probe!r}"
        if not self._one_run:
            place += f" of the {'first' if side is self.left else 'second'} run"
        return Member(step, place, run.activations(*key), run.is_finite(*key))

    def table(
        self,
        axis: str,
        down: list[Member],
        across: list[Member],
        max_rows: int | None,
        skip_damaged: bool,
        cache: bool,
        progress: Callable[[int, int], None] | None,
    ) -> pd.DataFrame:
        import pandas as pd

        check_sample_size(max_rows)
        stored, widest = self.left.count, max((member.activations.shape[1] for member in down + across), default=1)
        count = min(stored, max_rows or stored, max(FEWEST_ROWS, MOST_HELD_VALUES // widest))
        grid = CkaGrid(sample_rows(stored, count), skip_damaged, cache)
        labels = pd.Index([member.label for member in down], name=axis), [member.label for member in across]
        table = pd.DataFrame(grid.compute(down, across, progress), *labels)
        notes = [f"No CKA at {place}: {reason}." for place, reason in grid.reasons.items()]
        if count < stored:
            notes.append(f"A seeded sample of {count:,} of the {stored:,} rows is used.")
        if not self._known_to_match:
            notes.append(
                "CKA presumes the same samples in the same order on both sides, and nothing stored shows that."
            )
        damaged = list(dict.fromkeys(member.label for member in grid.damaged))
        table.attrs = {"probe": self.left.probe, "layer": self.left.layer, "notes": notes, "damaged": damaged}
        return table
