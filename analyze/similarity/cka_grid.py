"""CKA of many stored arrays with many others. Groups of them are compared at a time, and each such block is cached."""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations_with_replacement, product
from typing import Any, NamedTuple

import numpy as np

from ...common.threads import on_threads
from ...store import DamagedRunError, LazyArray
from .. import cache as result_cache
from ..blocks import spans
from ..measure.absent import Absent
from ..measure.probe_layer import DIVERGED
from ..wide_rows import is_keeping_products, is_wide
from .hsic import UNDEFINED, cka_of, representation

_VALUES_A_GROUP = 2**26  # two groups are in memory at a time
_MOST_A_GROUP = 64


class Member(NamedTuple):
    """One row or column of the grid."""

    label: int | str
    place: str  # for messages
    activations: LazyArray
    finite: bool


class CkaGrid:
    def __init__(self, rows: np.ndarray, skip_damaged: bool, cache: bool) -> None:
        self._rows, self._skip_damaged, self._cache = rows, skip_damaged, cache
        self.reasons: dict[str, str] = {}  # why there are no values, by place
        self.damaged: list[Member] = []
        self._narrow = False

    def compute(
        self, down: list[Member], across: list[Member], progress: Callable[[int, int], None] | None = None
    ) -> np.ndarray:
        symmetric = _digests(down) == _digests(across)
        count, widths = len(self._rows), {member.activations.shape[1] for member in down + across}
        is_one_group = count * max(widths, default=1) * max(len(down), len(across)) <= _VALUES_A_GROUP
        self._narrow = is_keeping_products() or not is_one_group
        widest = max((count if self._narrow and is_wide((count, each)) else each for each in widths), default=1)
        size = min(_MOST_A_GROUP, max(1, _VALUES_A_GROUP // (count * widest)))
        groups = [spans(len(side), size) for side in (down, across)]
        blocks: list[Any] = [*combinations_with_replacement(groups[0], 2)] if symmetric else [*product(*groups)]
        values = np.full((len(down), len(across)), np.nan)
        for done, (rows, columns) in enumerate(blocks, 1):
            values[rows, columns] = block = self._block(down[rows], across[columns])
            if symmetric:
                values[columns, rows] = block.T
            if progress:
                progress(done, len(blocks))
        return values

    def _block(self, down: list[Member], across: list[Member]) -> np.ndarray:
        key = result_cache.cache_key("cka", _digests(down), _digests(across), len(self._rows))
        if not (found := self._cache and result_cache.load(key)):
            damaged_before = len(self.damaged)
            found = self._compare(down, across)
            if self._cache and len(self.damaged) == damaged_before:
                result_cache.save(key, found)
        block, reasons = found
        self.reasons |= {member.place: why for member, why in zip(down + across, reasons, strict=True) if why}
        return block

    def _compare(self, down: list[Member], across: list[Member]) -> tuple[np.ndarray, list[str | None]]:
        """The values, and for each member the reason why it has none."""
        first = on_threads(self._load, down)
        second = first if _digests(down) == _digests(across) else on_threads(self._load, across)
        usable = [
            {place: one for place, one in enumerate(side) if not isinstance(one, str)} for side in (first, second)
        ]
        block = np.full((len(first), len(second)), np.nan)
        if all(usable):
            left, right = ([*side.values()] for side in usable)
            block[np.ix_(*map(list, usable))] = cka_of(left, None if second is first else right, None)
        return block, [*map(_why_no_values, first + second, [*block, *block.T])]

    def _load(self, member: Member) -> np.ndarray | str:
        try:
            return representation(member.activations[self._rows], self._narrow) if member.finite else DIVERGED
        except Absent as reason:
            return str(reason)
        except DamagedRunError as damage:
            if not self._skip_damaged:
                raise
            self.damaged.append(member)
            return str(damage).rstrip(".")


def _why_no_values(loaded: np.ndarray | str, line: np.ndarray) -> str | None:
    if isinstance(loaded, str):
        return loaded
    # A line of NaN may be the other side's doing.
    return UNDEFINED if np.isnan(line).all() and np.isnan(cka_of([loaded]).item()) else None


def _digests(members: list[Member]) -> list[str]:
    return [member.activations.digest for member in members]
