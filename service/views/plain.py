"""Results as plain values, ready to become JSON."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

Progress = Callable[[int, int], None]
Data = dict[str, Any]


def records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    return table.reset_index(drop=not any(table.index.names)).to_dict("records")


def table_data(table: pd.DataFrame) -> Data:
    """Its rows, with its notes and whatever else came with it."""
    return {str(name): value for name, value in table.attrs.items()} | {"rows": records(table)}


def rounded(values: Any, digits: int = 5) -> list[float]:
    """To so many significant digits. Five is more than a picture shows."""
    values = np.asarray(values, float)
    sizes = np.log10(np.abs(values), out=np.zeros_like(values), where=np.isfinite(values) & (values != 0))
    decimals = np.clip(digits - 1 - np.floor(sizes), -300, 300)
    # Whole powers of ten are exact, so each result prints in as few digits.
    up, down = 10 ** np.maximum(decimals, 0), 10 ** np.maximum(-decimals, 0)
    return (np.rint(values * up / down) * down / up).tolist()


def with_gaps(classes: np.ndarray) -> list[int | None]:
    """Class numbers, with None for -100 and NaN."""
    is_known = classes >= 0
    numbers = np.where(is_known, classes, 0).astype(np.int64)
    return numbers.tolist() if is_known.all() else np.where(is_known, numbers, np.array(None)).tolist()


def on_grid(coords: np.ndarray, grid: int) -> Data:
    """Coordinates as whole numbers from -`grid` to `grid`, which keeps a report small."""
    low, high = coords.min(axis=0).astype(float), coords.max(axis=0).astype(float)
    centre, scale = (low + high) / 2, (high - low).max() / (2 * grid) or 1.0
    x, y = np.rint((coords - centre) / scale).astype(int).T
    return {"centre": centre, "scale": scale, "x": x, "y": y}


def part_of(progress: Progress | None, index: int, parts: int) -> Progress:
    """The callback for one of several equal parts of some work."""

    def report(done: int, total: int) -> None:
        if progress:
            progress(100 * index + 100 * done // max(total, 1), 100 * parts)

    return report
