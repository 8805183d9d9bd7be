"""timm's summary.csv and Ultralytics' results.csv, which have one row for each epoch."""

import re

from ...format.schema import Declaration
from ..axes import Axis, SeriesGroup
from ..table import Column, Table
from .plain import Framework


class Timm(Framework):
    title = "timm"
    names_checkpoints_from_zero = True

    def wrote(self, table: Table) -> bool:
        if not table.numbers.keys() >= {"epoch", "train_loss", "eval_loss"}:
            return False
        signs = [table.path.name == "summary.csv", table.numbers.keys() >= {"eval_top1", "eval_top5"}]
        return any(signs) and (0 in table.numbers["epoch"].values or (table.folder / "args.yaml").exists())

    def groups(self, table: Table, series: dict[str, Column]) -> list[SeriesGroup]:
        return _by_epoch(table, series, shift=1)


class Ultralytics(Framework):
    title = "Ultralytics"
    names_checkpoints_from_zero = True

    def wrote(self, table: Table) -> bool:
        prefixes = {name.partition("/")[0] for name in table.numbers}
        return prefixes >= {"epoch", "train", "metrics"} and bool(table.numbers.keys() & {"lr/pg0", "x/lr0", "lr/0"})

    def groups(self, table: Table, series: dict[str, Column]) -> list[SeriesGroup]:
        return _by_epoch(table, series, shift=int(0 in table.dense("epoch")))  # YOLOv5 counts from 0

    def declared(self, table: Table, series: dict[str, Column]) -> dict[str, Declaration]:
        scores = [name for name in series if name.startswith("metrics/")]
        # It keeps the checkpoint with the best mAP. Where there are two, as of boxes and masks, it adds them.
        fitness = [name for name in scores if re.search(r"mAP(50-95|_0\.5:0\.95)", name)]
        return {name: Declaration("validation", monitored=fitness == [name] or None) for name in scores}


def _by_epoch(table: Table, series: dict[str, Column], shift: int) -> list[SeriesGroup]:
    return [SeriesGroup([Axis("epoch", "epoch", table.dense("epoch") + shift, shift, counts_completed=True)], series)]
