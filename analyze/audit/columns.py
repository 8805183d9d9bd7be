"""Columns that every table of samples shares: classes with their names, and the samples' own text and metadata."""

from typing import Any

import numpy as np
import pandas as pd

from ...store import Run
from .scores import ScoredProbe


def class_columns(run: Run, probe: str, name: str, numbers: np.ndarray) -> dict[str, Any]:
    """Class numbers as a column with gaps for NaN and -100, and beside it their names if the run has any."""
    known = numbers >= 0
    whole = np.where(known, numbers, 0).astype(np.int64)
    columns: dict[str, Any] = {name: pd.arrays.IntegerArray(whole, ~known)}
    if names := run.class_names(probe) or (run.probes[probe].positions and run.token_names()):
        named = np.array([*names, None], object)
        columns[f"{name}_name"] = pd.array(named[np.where(known & (whole < len(names)), whole, -1)], "string")
    return columns


def label_columns(scored: ScoredProbe, rows: np.ndarray) -> dict[str, Any]:
    """The label of each of these rows, where that is one class or one number."""
    if scored.classes is not None:
        return class_columns(scored.run, scored.probe, "label", scored.classes[rows])
    return {"label": scored.labels[rows, 0]} if scored.labels.shape[1] == 1 else {}


def output_columns(scored: ScoredProbe, name: str, values: np.ndarray) -> dict[str, Any]:
    """A class or a number that the model gave."""
    return class_columns(scored.run, scored.probe, name, values) if scored.task.has_accuracy else {name: values}


def texts_of(run: Run, probe: str, sample_ids: np.ndarray) -> list[str | None]:
    previews = run.previews(probe, sample_ids.tolist()) if run.has_previews(probe) else [None] * len(sample_ids)
    return [preview if isinstance(preview, str) else None for preview in previews]


def with_annotations(table: pd.DataFrame, run: Run, probe: str) -> pd.DataFrame:
    """With the text and the metadata that the run holds for each `sample_id`."""
    ids = table["sample_id"].to_numpy()
    if run.has_previews(probe) and any(texts := texts_of(run, probe, ids)):
        table["text"] = pd.array(texts, "string")
    for name, column in run.metadata(probe).reindex(ids).items():
        table[f"metadata.{name}" if name in table else name] = column.to_numpy()
    return table


def described(table: pd.DataFrame, probe: str | None, step: int | None, notes: list[str], **more: Any) -> pd.DataFrame:
    table.attrs = {"probe": probe, "step": step, "notes": notes}
    table.attrs.update(more.items())
    return table
