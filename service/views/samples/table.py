"""The viewer's table of one probe's samples. Other views give further columns of it, in the same order."""

import base64
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from msgspec import Meta

from .... import analyze
from ....analyze.curves.row_scores import places_in_data_set
from ....analyze.measure.classes import output_task
from ....common.errors import InputError, PenultError
from ....store import Run, SharedRun, sample_rows
from ....store.tasks import task_of
from ..parameters import MAX_ROWS, SHOWN_ROWS, MaxRows, Probe
from ..plain import Data, Progress, with_gaps
from ..registry import view
from ..report_scope import ReportScope
from ..steps import affordable_steps

if TYPE_CHECKING:
    import pandas as pd

_LARGEST_EXACT = 2**53  # in JavaScript
_OTHERS_IN_REPORT = 500
_PREVIEW_BYTES_IN_REPORT = 3_000_000
_LONGEST_TEXT = 1_000
_SMALLER_SIDES = (48, 32, 24, 16)

Others = Annotated[
    int,
    Meta(
        description="How many more samples to list after those: all if they fit, else the most suspect.",
        ge=0,
        le=MAX_ROWS,
    ),
]
Keys = Annotated[list[int] | None, Meta(description="One of the `keys` of `samples`. Repeat it for each.")]


def has_classes(run: Run, probe: str) -> bool:
    return (labels := run.labels(probe)) is not None and task_of(run.probes[probe]).classes(labels) is not None


def is_scored(run: Run, probe: str) -> bool:
    from ....analyze.audit.scores import why_unscored

    return why_unscored(run, probe) is None


def audit_by_row(run: Run, probe: str, progress: Progress | None = None, step: int | None = None) -> "pd.DataFrame":
    """The table of `analyze.samples` with a line for each scored row, so that a token has that of its sequence."""
    from ....analyze.audit import ScoredProbe

    return analyze.samples(run, probe, step=step, progress=progress).iloc[ScoredProbe(run, probe).sample_of_row]


class SampleTable:
    """First the probe's `rows` that are embedded, then others. `keys` are their places among the scored rows."""

    def __init__(self, run: Run, probe: str | None, max_rows: int, others: int) -> None:
        self.run, self.probe = run, run.probe_name(probe)
        self.record, self.scored = run.probes[self.probe], run.scored_rows(self.probe)
        self.rows, self._others = sample_rows(self.record.rows, max_rows), others

    @cached_property
    def keys(self) -> np.ndarray:
        places = places_in_data_set(self.run, self.probe) if self.scored.is_data_set else np.arange(self.record.rows)
        rest = np.setdiff1d(np.arange(len(self.scored.sample_ids)), places[self.rows])
        if len(rest) > self._others:
            rest = np.sort(self._most_telling(rest)) if self._others else rest[:0]
        return np.concatenate([places[self.rows], rest])

    def _most_telling(self, rest: np.ndarray) -> np.ndarray:
        """Leaked samples, and then those whose labels are most suspect."""
        try:
            suspicion = audit_by_row(self.run, self.probe)["suspicion"].to_numpy()
            leaked = analyze.duplicates(self.run).query("leak and probe == @self.probe")["sample_id"].tolist()
        except PenultError:
            return rest[:0]
        is_leak = np.isin(self.scored.sample_ids[rest], np.array(leaked, self.scored.sample_ids.dtype))
        return rest[np.lexsort((-suspicion[rest], ~is_leak))[: self._others]]

    @property
    def kind(self) -> str | None:
        """What a row's label and prediction are: a class, one number, or neither."""
        task, labels = output_task(self.run, self.probe), self.scored.labels
        if labels is not None:
            return "classes" if task.classes(labels) is not None else "targets" if labels.shape[1] == 1 else None
        outputs = next(filter(None, map(self.run.head_outputs, self.run.steps)), 0)
        return "classes" if task.has_classes else "targets" if outputs == 1 else None

    def labels(self) -> list[Any] | None:
        if self.scored.labels is None or not self.kind:
            return None
        labels = self.scored.labels[self.keys]
        classes = task_of(self.record).classes(labels)
        return labels[:, 0].tolist() if classes is None else with_gaps(classes)

    def preview_kind(self) -> str | None:
        if not self.run.has_previews(self.probe):
            return None
        some = self.run.previews(
            self.probe, self.scored.sample_ids[self.keys[sample_rows(len(self.keys), 200)]].tolist()
        )
        return "image" if any(isinstance(each, bytes) for each in some) else "text"


def table_in_report(scope: ReportScope) -> list[Data]:
    others = _OTHERS_IN_REPORT if scope.has_audits else 0
    return [{"probe": probe, "others": others} for probe in scope.probes]


def rows_in_report(scope: ReportScope, tables: list[Data]) -> int:
    """The rows of these tables of one run, times the runs that share the report's budget."""
    rows = (min(scope.run.probes[each["probe"]].scored.rows, SHOWN_ROWS + each["others"]) for each in tables)
    return max(1, sum(rows)) * scope.runs


@view(in_report=table_in_report)
def samples(
    run: Run, progress: Progress, probe: Probe = None, max_rows: MaxRows = SHOWN_ROWS, others: Others = 0
) -> Data:
    """The id, label and metadata of each row that `trajectory` places."""
    table = SampleTable(run, probe, max_rows, others)
    record, keys, positions = table.record, table.keys, table.scored.positions
    ids, total = table.scored.sample_ids[keys], len(table.scored.sample_ids)
    metadata: Any = run.metadata(table.probe).reindex(ids) if run.metadata_columns(table.probe) else {}
    is_withheld = isinstance(run, SharedRun) and table.probe in run.hidden_texts
    notes = []
    if len(keys) < total:
        more = (
            f", and the {len(keys) - len(table.rows):,} most suspect of the rest" if len(keys) > len(table.rows) else ""
        )
        notes.append(f"These are a random {len(table.rows):,} of the {total:,} rows{more}.")
    elif positions is None and (record.drawn_from or 0) > total:
        notes.append(f"The probe holds {total:,} of the data's {record.drawn_from:,} samples.")
    if positions is not None and is_scored(run, table.probe):
        notes.append("Each row is a token, and has the suspicion and the learning of its whole sample.")
    return {
        "kind": table.kind,
        "rows": table.rows,
        "keys": keys,
        "ids": ids.astype(str) if ids.dtype.kind == "i" and np.abs(ids).max() > _LARGEST_EXACT else ids,
        "is_withheld": is_withheld,
        "ids_replaced": record.ids_replaced,
        "fingerprint": record.fingerprint,
        "positions": None if positions is None else positions[keys],
        "labels": table.labels(),
        "class_names": run.class_names(table.probe) or (run.token_names() if positions is not None else None),
        "metadata": {name: [*column.astype(object).where(column.notna(), None)] for name, column in metadata.items()},
        "preview_kind": table.preview_kind(),
        "history_steps": affordable_steps(run, len(keys)),
        "notes": notes,
    }


def _previews_in_report(scope: ReportScope) -> list[Data]:
    shown = [each for each in table_in_report(scope) if scope.run.has_previews(each["probe"])]
    return [each | {"most_bytes": _PREVIEW_BYTES_IN_REPORT // rows_in_report(scope, shown)} for each in shown]


@view(lane="light", in_report=_previews_in_report)
def previews(
    run: Run,
    progress: Progress,
    probe: Probe = None,
    max_rows: MaxRows = SHOWN_ROWS,
    others: Others = 0,
    key: Keys = None,
    most_bytes: int | None = None,
) -> Data:
    """The text, or the thumbnail in base64, of each row of `samples`, or of those with these keys."""
    table = SampleTable(run, probe, max_rows, others)
    ids = table.scored.sample_ids
    if key and not all(0 <= each < len(ids) for each in key):
        raise InputError(f"The keys of probe {table.probe!r} run from 0 to {len(ids) - 1}.")
    found = run.previews(table.probe, ids[key or table.keys].tolist())
    if not any(isinstance(each, bytes) for each in found):
        return {"values": [each and each[:_LONGEST_TEXT] for each in found]}
    images = [each if isinstance(each, bytes) else None for each in found]
    return {"values": [each and base64.b64encode(each).decode() for each in _within(images, most_bytes)]}


def _within(images: list[bytes | None], most_bytes: int | None) -> list[bytes | None]:
    """The thumbnails, made as much smaller as they must be to take `most_bytes` on average."""
    held = [image for image in images if image]
    if most_bytes is None or sum(map(len, held)) <= most_bytes * len(images):
        return images
    trial = held[:: len(held) // 50 + 1]
    fitting = (side for side in _SMALLER_SIDES if np.mean([len(_smaller(each, side)) for each in trial]) <= most_bytes)
    side = next(fitting, _SMALLER_SIDES[-1])
    return [image and _smaller(image, side) for image in images]


def _smaller(image: bytes, side: int) -> bytes:
    from ....common.thumbnails import open_thumbnail, thumbnail

    if not (picture := open_thumbnail(image)):
        return b""  # the page could not show it either
    picture.thumbnail((side, side))
    return min(thumbnail(picture), image, key=len)
