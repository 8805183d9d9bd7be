"""Results as plain values, ready to become JSON."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

Progress = Callable[[int, int], None]
Data = dict[str, Any]


def records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    return table.reset_index().to_dict("records")


def table_data(table: pd.DataFrame) -> Data:
    """Its rows, with its notes and whatever else came with it."""
    return {str(name): value for name, value in table.attrs.items()} | {"rows": records(table)}


def rounded(values: Any) -> list[float]:
    """To five significant digits, which is more than a picture shows."""
    return [float(f"{value:.5g}") for value in np.asarray(values, float).tolist()]


def part_of(progress: Progress | None, index: int, parts: int) -> Progress:
    """The callback for one of several equal parts of some work."""

    def report(done: int, total: int) -> None:
        if progress:
            progress(100 * index + 100 * done // max(total, 1), 100 * parts)

    return report
