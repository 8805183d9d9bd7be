"""Options of the commands that read some of a run, and how their lists of steps are read."""

import re
from typing import Annotated

import typer

from ..common.errors import InputError
from .options import split_names

StepsOption = Annotated[
    list[str] | None, typer.Option(metavar="N,A..B", help="Steps, or ranges with both ends included. Default: all.")
]
EveryOption = Annotated[int, typer.Option(min=1, metavar="N", help="Take every Nth of those steps, and the last.")]
RowsOption = Annotated[int | None, typer.Option(min=2, metavar="N", help="Use a seeded sample of N rows.")]
CacheOption = Annotated[bool, typer.Option(help="Use and fill the result cache.")]

_STEP = r"-?\d{1,20}"


def choose_steps(stored: list[int], asked: list[str] | None, every: int = 1) -> list[int]:
    """A single step is kept even if the run lacks it, so that it is refused by name."""
    chosen: set[int] = set()
    for item in split_names(asked) or [".."]:
        if re.fullmatch(_STEP, item):
            chosen.add(int(item))
        elif ends := re.fullmatch(rf"({_STEP})?\.\.({_STEP})?", item):
            first, last = int(ends[1] or stored[0]), int(ends[2] or stored[-1])
            if not (inside := [step for step in stored if first <= step <= last]):
                raise InputError(f"No step lies in {item}: the run goes from {stored[0]} to {stored[-1]}.")
            chosen.update(inside)
        else:
            raise InputError(f"{item!r} is not a step: write steps as 1,5,10 and a range as 10..20.")
    ordered = sorted(chosen)
    return sorted({*ordered[::every], ordered[-1]})
