"""The grammar of --steps: a number, a range `A..B` with both ends included, or `A..B:S` for A, A + S, and so on."""

import re
from collections.abc import Sequence

from ..common.errors import InputError
from ..common.step_names import every_nth

_STEP = r"-?[0-9]{1,18}"
_MOST_STEPS = 10**6


def choose_steps(stored: Sequence[int], asked: list[str] | None, every: int = 1) -> list[int]:
    """The stored steps that are asked for. A single step is kept even if the run lacks it, to be refused by name."""
    chosen = set() if asked else set(stored)
    for item in asked or ():
        span = _parse(item, stored)
        inside = [step for step in stored if step in span] if ".." in item else span
        if not inside:
            raise InputError(f"No step lies in {item}: the run goes from {stored[0]} to {stored[-1]}.")
        chosen.update(inside)
    return every_nth(sorted(chosen), every)


def number_steps(asked: list[str]) -> list[int]:
    """Every number that is asked for, in the order given, for steps that are not stored yet."""
    steps: list[int] = []
    for item in asked:
        if not 0 < len(span := _parse(item, ())) <= _MOST_STEPS:
            raise InputError(f"A range must go upward, and hold at most {_MOST_STEPS:,} steps, unlike {item}.")
        steps += span
    return steps


def _parse(item: str, stored: Sequence[int]) -> range:
    """An open end is that of `stored`."""
    if re.fullmatch(_STEP, item):
        return range(int(item), int(item) + 1)
    if not (found := re.fullmatch(rf"({_STEP})? *\.\. *({_STEP})?(?::([1-9][0-9]{{0,17}}))?", item)):
        raise InputError(
            f"{item!r} is not a step: write steps as 1,5,10, a range as 10..20, and 100, 200 and 300 as 100..300:100."
        )
    if not stored and not (found[1] and found[2]):
        raise InputError(f"The range {item} needs both its ends, since there are no stored steps to take them from.")
    return range(int(found[1] or stored[0]), int(found[2] or stored[-1]) + 1, int(found[3] or 1))
