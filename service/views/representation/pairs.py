"""A small PCA for each pair of classes."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from .... import analyze
from ....analyze.curves.row_scores import row_scores
from ....analyze.embedding.source import StepMatrices
from ....store import DamagedRunError, Run, sample_rows
from ....store.tasks import PREDICTION
from ..parameters import SHOWN_ROWS, Layer, Probe, Step
from ..plain import Data, Progress, on_grid
from ..registry import view
from ..report_scope import ReportScope
from ..samples.table import has_classes

_PAIR_GRID = 99
_PAIR_CLASSES, _PAIR_ROWS_A_CLASS = 10, 200
_GRIDS_IN_REPORT, _GRIDS_BESIDE_PREVIEWS = 18, 8

Classes = Annotated[list[str] | None, Meta(description="A class. Repeat it for each. By default ten.")]


def _in_report(scope: ReportScope) -> Iterator[Data]:
    labelled = [choice for choice in scope.layers if has_classes(scope.run, choice["probe"])]
    return scope.at_some_steps(labelled, _GRIDS_BESIDE_PREVIEWS if scope.has_previews else _GRIDS_IN_REPORT)


@view(in_report=_in_report)
def pairs(
    run: Run, progress: Progress, step: Step = None, probe: Probe = None, layer: Layer = None, label: Classes = None
) -> Data:
    """A PCA of each pair of classes, rounded for display."""
    every = StepMatrices(run, probe, layer, None, None, is_sequence=False).samples.required_classes(
        "The class-pair grid"
    )
    count = len(np.unique(every[every >= 0]))
    shown, selection = (label, None) if label or count <= _PAIR_CLASSES else _hardest(run, probe, every, count)
    most_rows = _PAIR_ROWS_A_CLASS * count * len(every) // np.count_nonzero(every >= 0)
    # A sample could miss a rare class that was asked for.
    grid = analyze.class_pairs(
        run, step, probe=probe, layer=layer, classes=shown, max_rows=None if shown else int(most_rows)
    )
    panels = []
    for (first, second), panel in grid.panels.items():
        kept = sample_rows(len(panel.members), 2 * _PAIR_ROWS_A_CLASS)  # one class may be far larger than the rest
        labels = every[grid.rows[panel.members[kept]]]
        panels.append({"first": first, "second": second, "labels": labels, **on_grid(panel.coords[kept], _PAIR_GRID)})
    return {
        "step": grid.step,
        "classes": grid.shown_classes,
        "names": [grid.class_name(number) for number in grid.shown_classes],
        "selection": selection,
        "panels": panels,
        "notes": grid.notes,
    }


def _hardest(run: Run, probe: str | None, labels: np.ndarray, count: int) -> tuple[list[Any], str]:
    """The classes that the last step confuses most, then the largest. They are the same for every step's grid."""
    rows = sample_rows(len(labels), SHOWN_ROWS)
    guesses = labels[rows]
    with suppress(DamagedRunError):
        if (scores := row_scores(run, run.steps[-1], run.probe_name(probe), rows)) is not None:
            guesses = np.nan_to_num(scores[:, PREDICTION], nan=-1).astype(np.int64)
    sizes = Counter(labels[labels >= 0].tolist())
    outcomes = zip(labels[rows].tolist(), guesses.tolist(), strict=True)
    mistakes = Counter(tuple(sorted(pair)) for pair in outcomes if len(sizes.keys() & pair) == 2)
    ranked = [*chain(*(pair for pair, _ in mistakes.most_common())), *(label for label, _ in sizes.most_common())]
    why = "most confused at the last step" if mistakes else "largest"
    return [*dict.fromkeys(ranked)][:_PAIR_CLASSES], f"Of {count:,} classes, these are the {why}."
