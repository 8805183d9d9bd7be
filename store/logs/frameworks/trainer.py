"""The Hugging Face Trainer's state and events, which count the updates and epochs completed."""

import re

import numpy as np
from msgspec.structs import replace

from ...format.schema import Declaration
from ..axes import Axis, SeriesGroup
from ..table import Column, Table
from .plain import AFTER_TRAINING, Framework

# Measures of the machine, which would otherwise pass for validation results.
_BOOKKEEPING = re.compile(r"train/epoch|.*[_/](runtime|samples_per_second|steps_per_second|model_preparation_time)")


class HuggingFaceTrainer(Framework):
    title = "the Hugging Face Trainer"

    def wrote(self, table: Table) -> bool:
        names = table.numbers.keys()
        if table.from_events:
            return "train/epoch" in names and bool(
                names & {"train/learning_rate", "eval/runtime", "train/train_runtime"}
            )
        signs = [{f"{part}_runtime", f"{part}_samples_per_second"} for part in ("train", "eval")]
        signs.append({"epoch", "grad_norm", "learning_rate", "loss"})
        return "step" in names and (bool(table.state) or any(names >= sign for sign in signs))

    def groups(self, table: Table, series: dict[str, Column]) -> list[SeriesGroup]:
        steps, epochs = table.dense("step"), table.dense("train/epoch" if table.from_events else "epoch")
        # From the summary on, whose `train_loss` is the mean over the whole training. An evaluation that follows it
        # is logged at the last step, but often measures the best checkpoint.
        after = np.zeros(table.rows, bool)
        for name in table.numbers.keys() & {"train_runtime", "train/train_runtime"}:
            for row in table.numbers[name].rows:
                after[row:] |= np.logical_and.accumulate(steps[row:] == steps[row])
        table.notes += [AFTER_TRAINING] * bool(after.any())
        axes = [
            Axis(*count, counts_completed=True) for count in (("step", "update", steps), ("epoch", "epoch", epochs))
        ]
        kept = {name: column.where(~after) for name, column in series.items() if not _BOOKKEEPING.fullmatch(name)}
        return [SeriesGroup(axes, kept)]

    def declared(self, table: Table, series: dict[str, Column]) -> dict[str, Declaration]:
        declared: dict[str, Declaration] = {}
        for runtime in sorted((name for name in table.numbers if re.fullmatch("eval.*runtime", name)), key=len):
            prefix = runtime.removesuffix("runtime")
            if speeds := table.numbers.get(f"{prefix}samples_per_second"):
                # Both are rounded, so the count may be a little off.
                samples = np.nanmedian(table.dense(runtime)[speeds.rows] * speeds.values)
                rows = round(samples) if 1 <= samples < np.inf else None
                declared |= {name: Declaration(rows=rows) for name in series if name.startswith(prefix)}
        # The state does not name what it monitors, but it holds that series' best value.
        best = table.state.get("best_metric")
        holders = [name for name in series if name.startswith("eval") and best in series[name].values.tolist()]
        if len(holders) == 1:
            values, known = series[holders[0]].values, declared.get(holders[0], Declaration())
            lowest, highest = best == np.nanmin(values), best == np.nanmax(values)
            declared[holders[0]] = replace(
                known, monitored=True, direction=None if lowest == highest else "lower" if lowest else "higher"
            )
        return declared
