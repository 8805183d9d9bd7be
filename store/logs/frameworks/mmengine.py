"""MMEngine's scalars.json, whose `step` counts iterations in training's records and epochs in validation's."""

import numpy as np

from ...format.schema import Declaration
from ...series import score_from_name
from ..axes import Axis, SeriesGroup
from ..table import Column, Table
from .plain import Framework

_TIMINGS = ("time", "data_time")


class MMEngine(Framework):
    title = "MMEngine"

    def wrote(self, table: Table) -> bool:
        return table.numbers.keys() >= {"step", "iter", *_TIMINGS} and not table.from_events

    def groups(self, table: Table, series: dict[str, Column]) -> list[SeriesGroup]:
        steps, epochs, iterations = map(table.dense, ("step", "epoch", "iter"))
        in_training = np.isfinite(iterations)
        training, validation = {}, {}
        for name, column in series.items():
            if name not in _TIMINGS:
                training[name] = column.where(in_training)
                validation[f"val/{name}" if len(training[name].rows) else name] = column.where(~in_training)
        # A training by iteration logs no epoch, and its validation's `step` counts iterations too.
        by_epoch = (steps[~in_training] <= np.nanmax(epochs, initial=-1)).all()
        counts = [("iter", "update", iterations), ("epoch", "epoch", epochs)]
        return [
            SeriesGroup([Axis(*count, counts_completed=True) for count in counts], training),
            SeriesGroup([Axis("step", "epoch" if by_epoch else "update", steps, counts_completed=True)], validation),
        ]

    def declared(self, table: Table, series: dict[str, Column]) -> dict[str, Declaration]:
        in_training = np.isfinite(table.dense("iter"))
        return {
            name: Declaration("train" if in_training[column.rows[0]] else "validation")
            for name, column in series.items()
            if score_from_name(name) or not in_training[column.rows[0]]
        }
