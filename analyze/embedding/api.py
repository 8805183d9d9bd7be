"""`embed` and `trajectory`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ...common.errors import InputError
from .checks import whole_number
from .estimators import own_dims
from .frame import Recipe
from .job import Frame
from .placing import place_rows
from .quality import frame_quality
from .registry import find_method
from .results import Embedding, Trajectory
from .rows import UnusableRowsError
from .source import Distance, StepMatrices

Progress = Callable[[int, int], None]
Probes = str | Sequence[str] | None
_TICKS = 100  # of progress, for each frame


def embed(
    run: Any,
    method: Any = "pca",
    step: int | None = None,
    *,
    probe: Probes = None,
    place: Probes = None,
    layer: str | None = None,
    labels: Any = None,
    dims: int | None = None,
    distance: Distance = "euclidean",
    seed: int = 0,
    max_rows: int | None = None,
    quality: bool = True,
    progress: Progress | None = None,
    **parameters: Any,
) -> Embedding:
    """Picture the rows of one step in two or three dimensions.

    Args:
        run: A run, its address, or an array whose first axis is the rows.
        method: A name in `METHODS`, "densmap", "supervised-umap", or any estimator with `fit_transform`. A copy of an
            estimator is fitted, with `n_components` set to `dims` and, if it has none, `random_state` to `seed`. It
            gets the labels only if its scikit-learn tags require them, and its results are not cached.
        step: By default the last.
        probe: A probe, or several to embed together. By default the training probe.
        place: Further probes, whose rows are put into the picture without moving it.
        layer: By default the last hidden layer.
        labels: One for each row, in place of the run's.
        dims: 2 or 3. By default 2, or an estimator's `n_components`.
        distance: "euclidean", or "cosine", which is usual for transformers and encoders.
        seed: The same seed gives the same picture, on any number of threads.
        max_rows: Embed a random sample of so many rows of each probe.
        quality: Score the picture's recall and trustworthiness.
        progress: Called with the work done and the total.
        **parameters: The method's own, such as `perplexity`.

    Example:
        >>> picture = embed("run.zarr", "tsne", probe=["train", "test"], distance="cosine")
        >>> picture.coords.shape, picture.quality.recall > 0.5
        ((450, 2), True)
    """
    source = StepMatrices(run, probe, layer, labels, max_rows, is_sequence=False, placed=place, distance=distance)
    recipe = _recipe(method, source, dims, seed, parameters)
    step, report = source.single_step(step), _reporter(progress, 0, 1)
    embedding = _embedding(source, recipe, recipe.frame(source.rows(step), None, report), step, quality)
    report(1)
    return embedding


def trajectory(
    run: Any,
    method: Any = "pca",
    steps: Iterable[int] | slice | None = None,
    *,
    probe: Probes = None,
    place: Probes = None,
    layer: str | None = None,
    labels: Any = None,
    dims: int | None = None,
    distance: Distance = "euclidean",
    seed: int = 0,
    max_rows: int | None = None,
    quality: bool = True,
    progress: Progress | None = None,
    **parameters: Any,
) -> Trajectory:
    """One frame for each step, each aligned with the one before. Later steps never change earlier frames.

    Steps that are dead or have diverged are left out, with a note.

    Args:
        run: A run, its address, or one array for each step.
        steps: Step numbers, or a slice of the list of all. By default all.
        method, probe, place, layer, labels, dims, distance, seed, max_rows, quality, progress: As for `embed`.
        **parameters: The method's own.

    Example:
        >>> film = trajectory("run.zarr", "isomap", steps=[1, 6, 12])
        >>> film.steps, film.coords.shape
        ([1, 6, 12], (3, 300, 2))
    """
    source = StepMatrices(run, probe, layer, labels, max_rows, is_sequence=True, placed=place, distance=distance)
    recipe = _recipe(method, source, dims, seed, parameters)
    wanted = source.several_steps(steps)
    frames: list[Embedding] = []
    previous, left_out = None, []
    for index, step in enumerate(wanted):
        report = _reporter(progress, index, len(wanted))
        try:
            frame = recipe.frame(source.rows(step), previous, report)
            frames.append(_embedding(source, recipe, frame, step, quality))
            previous = frame
        except UnusableRowsError as error:
            left_out.append(str(error))
        report(1)
    if not frames:
        raise InputError(f"No step can be embedded. {left_out[0]}")
    if len(left_out) > 3:
        left_out[2:] = [f"{len(left_out) - 2:,} more steps were left out for such reasons."]
    return Trajectory(
        **vars(source.samples),
        coords=np.stack([frame.coords for frame in frames]),
        method=recipe.method.name,
        title=recipe.method.title,
        steps=[frame.step for frame in frames if frame.step is not None],
        frames=frames,
        notes=list(dict.fromkeys([*(note for frame in frames for note in frame.notes), *left_out])),
    )


def _recipe(asked: Any, source: StepMatrices, dims: int | None, seed: int, parameters: dict[str, Any]) -> Recipe:
    method = find_method(asked)
    return Recipe(
        method,
        method.complete(parameters),
        whole_number("dims", (own_dims(asked) or 2) if dims is None else dims, 2, 3),
        whole_number("seed", seed, 0, 2**63 - 1),
        source.samples.required_classes(method.title)[: source.fitted_rows] if method.needs_labels else None,
    )


def _reporter(progress: Progress | None, done: int, total: int) -> Callable[[float], None]:
    """Turns the share of one frame that is finished into calls of `progress`, at most one a tick."""
    reported = -1

    def report(share: float) -> None:
        nonlocal reported
        if progress and int(share * _TICKS) > reported:
            reported = int(share * _TICKS)
            progress(done * _TICKS + reported, total * _TICKS)

    return report


def _embedding(source: StepMatrices, recipe: Recipe, frame: Frame, step: int | None, quality: bool) -> Embedding:
    coords = frame.coords
    if source.placed:
        coords = np.concatenate(
            [coords, place_rows(source.rows(step, source.placed), frame.rows, coords, frame.projection)]
        )
    return Embedding(
        **vars(source.samples),
        coords=coords,
        method=recipe.method.name,
        title=recipe.method.title,
        step=step,
        parameters=frame.parameters | {"distance": source.distance},
        quality=frame_quality(frame, quick=recipe.method.streams) if quality else None,
        notes=[*source.notes, *frame.notes],
        _source=source,
        _projection=frame.projection,
    )
