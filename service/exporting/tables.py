"""What every export is made from: a table of samples with their vectors, and the curves by step."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ... import analyze
from ...analyze.audit.columns import with_annotations
from ...analyze.curves.signals import series_signal
from ...store import Run
from ..views.plain import Progress
from ..views.samples.table import SampleTable, audit_by_row, is_scored

# A token has its own of these, where the audit names its sequence's worst one.
_OF_THE_ROW = ["sample_id", "position", "label", "label_name"]


@dataclass(frozen=True)
class ExportRequest:
    run: Run
    probes: Sequence[str]
    layer: str | None
    step: int | None
    method: str
    max_rows: int | None  # of each probe
    overwrite: bool
    progress: Progress


@dataclass(frozen=True)
class SampleExport:
    step: int
    table: pd.DataFrame
    vectors: np.ndarray
    images: list[bytes | None]


def export_samples(asked: ExportRequest) -> SampleExport:
    """The probes' rows at one step, embedded together, with their scores, texts and metadata."""
    run, probes, layer = asked.run, list(asked.probes), asked.layer
    step = analyze.best_step(run).step if asked.step is None else asked.step
    placed = analyze.embed(
        run,
        asked.method,
        step,
        probe=probes,
        layer=layer,
        max_rows=asked.max_rows,
        quality=False,
        progress=asked.progress,
    )
    own = placed.table().rename(columns={"class": "label_name"})
    if "probe" not in own:
        own.insert(0, "probe", probes[0])
    parts, vectors, images = [], [], []
    for probe in probes:
        part = own[own["probe"] == probe].reset_index(drop=True)
        shown = SampleTable(run, probe, len(part), 0)
        ids = shown.scored.sample_ids[shown.keys]
        if is_scored(run, probe):
            more = audit_by_row(run, probe, step=step).iloc[shown.keys].reset_index(drop=True)
        else:
            more = with_annotations(pd.DataFrame({"sample_id": ids}), run, probe)
        more = more.drop(columns=_OF_THE_ROW, errors="ignore")
        taken = {name: f"metadata.{name}" for name in more if name in (*part, "vector", "image")}
        parts.append(pd.concat([part, more.rename(columns=taken)], axis=1))
        vectors.append(run.activations(step, probe, layer)[shown.rows].astype(np.float32))
        previews = run.previews(probe, ids.tolist()) if run.has_previews(probe) else [None] * len(ids)
        images += [each if isinstance(each, bytes) else None for each in previews]
    return SampleExport(step, pd.concat(parts, ignore_index=True), np.concatenate(vectors), images)


def export_curves(asked: ExportRequest) -> dict[str, pd.Series]:
    """Every metric of the first probe and every series, without the steps that have no finite value."""
    run = asked.run
    curves = {series_signal(name): run.series(name) for name in run.series_info}
    if asked.probes:
        table = analyze.metrics(
            run, probe=asked.probes[0], layer=asked.layer, skip_damaged=True, progress=asked.progress
        )
        curves |= {str(name): values for name, values in table.items()}
    return {name: finite for name, values in curves.items() if len(finite := values[np.isfinite(values)])}
