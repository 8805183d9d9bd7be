"""Runs one method on one matrix, through the result cache."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...common.errors import InputError
from ...common.threads import one_blas_thread
from ..cache import cache_key, cached
from .geometry.align import rotation_towards, steady_axes
from .geometry.principal import principal_scores
from .job import Frame, Job, Layout, Method
from .rows import Rows

# For the methods that hold their rows in memory.
MAX_ROWS, MAX_VALUES = 2_000_000, 2**31


@dataclass(frozen=True)
class Recipe:
    """Everything but the data that decides a picture."""

    method: Method
    parameters: dict[str, Any]
    dims: int
    seed: int
    classes: np.ndarray | None

    def frame(self, rows: Rows, previous: Frame | None, progress: Callable[[float], None]) -> Frame:
        most = min(MAX_ROWS, MAX_VALUES // rows.shape[1])
        if len(rows) > most and not self.method.streams:
            raise InputError(
                f"{self.method.title} takes at most {most:,} rows of this width, not {len(rows):,}: "
                "embed a sample with --max-rows (max_rows= in Python), or use pca, which has no limit."
            )
        if previous and previous.rows.digest == rows.digest:
            return previous
        # The previous key stands for the whole history, so a step that arrives late redoes only those after it.
        key = cache_key(
            self.method.name,
            repr(self.parameters),  # not checked yet, so they may be anything
            self.dims,
            self.seed,
            self.classes,
            rows.digest,
            previous and previous.key,
        )

        def compute() -> dict[str, Any]:
            job = Job(rows, self.dims, self.seed, self.classes, previous, progress)
            job.parameters.update(dims=self.dims, seed=self.seed, **self.parameters)
            with nullcontext() if self.method.is_foreign else one_blas_thread():
                coords, projection = self._fit(job)
            return {"coords": coords, "projection": projection, "parameters": job.parameters, "notes": job.notes}

        return Frame(key, rows, **cached(("embedding", key), compute, self.method.cacheable))

    def _fit(self, job: Job) -> tuple[np.ndarray, np.ndarray | None]:
        job.rows.require_variation()
        takes_all_rows = self.method.streams or self.method.is_foreign
        layout = self.method.fit(job, **self.parameters) if takes_all_rows else self._fit_distinct_rows(job)
        view = np.eye(layout.coords.shape[1], job.dims)
        if job.previous:
            if layout.coords.shape[1] > job.dims:
                view, job.parameters["strength_kept"] = steady_axes(layout, job.previous.coords)
            view = view @ rotation_towards(layout.coords @ view, job.previous.coords)
        projection = None if layout.projection is None else layout.projection @ view
        return (layout.coords @ view).astype(np.float32), projection

    def _fit_distinct_rows(self, job: Job) -> Layout:
        points = job.points
        job.parameters["distinct_rows"] = len(points)
        if len(points) > job.dims + 1:
            layout = self.method.fit(job, **self.parameters)
        else:
            job.notes.append(f"Only {len(points)} rows are distinct. They fit the picture exactly, so no solver ran.")
            layout = Layout(points.scale * principal_scores(points.data, job.dims))
        return layout._replace(coords=layout.coords[points.point_of_row])
