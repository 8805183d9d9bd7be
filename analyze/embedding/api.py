"""`embed` and `trajectory`."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ...common.errors import InputError
from .checks import whole_number
from .frame import Recipe
from .job import Frame
from .quality import frame_quality
from .registry import find_method
from .results import Embedding, Trajectory
from .rows import UnusableRowsError
from .source import StepMatrices

Progress = Callable[[int, int], None]
_TICKS = 100  # of progress, for each frame


def embed(
    run: Any,
    method: str = "pca",
    step: int | None = None,
    *,
    probe: str | None = None,
    layer: str | None = None,
    labels: Any = None,
    dims: int = 2,
    seed: int = 0,
    max_rows: int | None = None,
    quality: bool = True,
    progress: Progress | None = None,
    **parameters: Any,
) -> Embedding:
    """Place each row of one step, by default the last, in `dims` dimensions.

    `run` is a run, its path, or an array whose first axis is the rows. `parameters` are the method's own.
    """
    source = StepMatrices(run, probe, layer, labels, max_rows, is_sequence=False)
    recipe, step = _recipe(method, source, dims, seed, parameters), source.single_step(step)
    frame = recipe.frame(source.rows(step), None, _reporter(progress, 0, 1))
    embedding = _embedding(source, recipe, frame, step, quality)
    _reporter(progress, 0, 1)(1)
    return embedding


def trajectory(
    run: Any,
    method: str = "pca",
    steps: Iterable[int] | slice | None = None,
    *,
    probe: str | None = None,
    layer: str | None = None,
    labels: Any = None,
    dims: int = 2,
    seed: int = 0,
    max_rows: int | None = None,
    quality: bool = True,
    progress: Progress | None = None,
    **parameters: Any,
) -> Trajectory:
    """One frame for each step, each aligned with the one before. Later steps never change earlier frames.

    `run` is a run, its path, or one array for each step. `steps` lists step numbers, or slices the list of all.
    Steps that are dead or have diverged are left out, with a note.
    """
    source = StepMatrices(run, probe, layer, labels, max_rows, is_sequence=True)
    recipe = _recipe(method, source, dims, seed, parameters)
    wanted = source.several_steps(steps)
    frames: list[Embedding] = []
    previous, left_out = None, []
    for index, step in enumerate(wanted):
        report = _reporter(progress, index, len(wanted))
        try:
            previous = recipe.frame(source.rows(step), previous, report)
        except UnusableRowsError as error:
            left_out.append(str(error))
        else:
            frames.append(_embedding(source, recipe, previous, step, quality))
        report(1)
    if not frames:
        raise InputError(f"No step can be embedded. {left_out[0]}")
    if len(left_out) > 3:
        left_out[2:] = [f"{len(left_out) - 2:,} more steps were left out for such reasons."]
    return Trajectory(
        **vars(source.samples),
        coords=np.stack([frame.coords for frame in frames]),
        method=method,
        steps=[frame.step for frame in frames if frame.step is not None],
        frames=frames,
        notes=list(dict.fromkeys([*(note for frame in frames for note in frame.notes), *left_out])),
    )


def _recipe(name: str, source: StepMatrices, dims: int, seed: int, parameters: dict[str, Any]) -> Recipe:
    method = find_method(name)
    return Recipe(
        method,
        method.complete(parameters),
        whole_number("dims", dims, 2, 3),
        whole_number("seed", seed, 0, 2**63 - 1),
        source.samples.required_classes(method.title) if method.needs_labels else None,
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
    return Embedding(
        **vars(source.samples),
        coords=frame.coords,
        method=recipe.method.name,
        step=step,
        parameters=frame.parameters,
        quality=frame_quality(frame, quick=recipe.method.streams) if quality else None,
        notes=[*source.notes, *frame.notes],
    )
