"""Which steps a view shows, and why it leaves others out."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from ...common.errors import InputError
from ...common.threads import on_threads
from ...store import DamagedRunError, Run
from .plain import Progress

Result = TypeVar("Result")

MOST_STEPS = 100  # in a heat map
MAX_STEPS = 200  # in a view of single rows
_MOST_CELLS = 4_000_000  # rows times steps, which a browser still holds with ease
_MULTIPLICATIONS = 2**40  # for the outputs of all steps
_FEWEST_STEPS = 6
_MOST_REASONS = 3
_WIDE_UNITS = 1_024  # beyond this a step takes much memory, so steps are worked on one at a time


def spaced(steps: Sequence[int], count: int, also: int | None = None) -> list[int]:
    """At most `count` of `steps` at a fixed stride, with the first and the last, and besides them `also`.

    With a fixed stride a growing run keeps most of its choice, and so most of its cached results.
    """
    stride = 1 if len(steps) <= count else -(-len(steps) // (count - 1))
    return sorted({*steps[:1], *steps[stride - 1 :: stride], *steps[-1:], *(step for step in steps if step == also)})


def affordable_steps(run: Run, rows: int) -> int:
    """At how many steps so many rows can be scored or placed."""
    heads = (run.head_arrays(step) for step in reversed(run.steps) if run.layers)
    weights = next((math.prod(arrays[0].shape) for arrays in heads if arrays), 1)
    return max(_FEWEST_STEPS, min(MAX_STEPS, _MOST_CELLS // rows, _MULTIPLICATIONS // (rows * weights)))


def at_each_step(
    compute: Callable[[int], Result], steps: Sequence[int], progress: Progress, units: int = 0
) -> tuple[dict[int, Result], list[str]]:
    """The result of each step that has one, and why others have none."""

    def attempt(step: int) -> Result | Exception:
        try:
            return compute(step)
        except (InputError, DamagedRunError) as error:
            return error

    attempts = dict(zip(steps, on_threads(attempt, steps, 1 if units > _WIDE_UNITS else None, progress), strict=True))
    results = {step: found for step, found in attempts.items() if not isinstance(found, Exception)}
    return results, few_reasons([str(found) for found in attempts.values() if isinstance(found, Exception)])


def few_reasons(reasons: list[str]) -> list[str]:
    if len(reasons) <= _MOST_REASONS + 1:
        return reasons
    return [*reasons[:_MOST_REASONS], f"{len(reasons) - _MOST_REASONS:,} more steps are left out for such reasons."]


def thinning_note(steps: Sequence[int], held: Sequence[int]) -> list[str]:
    return [f"{len(steps):,} of the {len(held):,} steps are shown."] if len(steps) < len(held) else []
