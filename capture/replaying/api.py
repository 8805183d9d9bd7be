"""Turns archived checkpoints into a run."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Unpack

import torch
from torch import nn

from ...common.errors import InputError
from ...common.text import printable
from ...common.wording import listed
from ...store import (
    Address,
    Provenance,
    Run,
    RunNotFoundError,
    RunWriter,
    clean_provenance,
    create_run,
    open_run,
    require_local,
)
from ...store.logs import attach_log, find_log
from ..checkpoints.discovery import checkpoints_in
from ..checkpoints.errors import CheckpointError
from ..checkpoints.layouts import read_checkpoint
from ..checkpoints.names import epoch_in, updates_in
from ..checkpoints.numbering import Entry, Series, number_checkpoints
from ..data.class_order import Classes
from ..data.loading import ImageOptions, ProbeSource
from ..data.preprocessing import Size
from ..engine import Engine
from ..model.weights import describe_model
from ..options import DEFAULT_MAX_SAMPLES, CaptureOptions, check_options
from ..probes.datasets import named_probes
from ..restarts import reruns as resuming
from .channels_last import try_channels_last
from .models import CheckpointModel, Converter, ModelSource
from .user_code import running

_notes = logging.getLogger("penult")

Location = str | os.PathLike[str]


@dataclass
class Replayed:
    """What one call of `replay` did."""

    address: str
    step_unit: str
    recorded: list[int] = field(default_factory=list)
    kept: list[int] = field(default_factory=list)  # steps that the run held already
    failed: dict[Path, str] = field(default_factory=dict)  # the reason for each
    unplaced: list[Path] = field(default_factory=list)  # with no step, and not a copy of a checkpoint that has one

    @property
    def summary(self) -> str:
        kept = f"{len(self.kept):,} recorded before"
        if not self.recorded:
            return f"Nothing new for {self.address}: {kept}."
        first, last = self.recorded[0], self.recorded[-1]
        span = f"{self.step_unit} {first}" if first == last else f"{self.step_unit}s {first} to {last}"
        count = f"{len(self.recorded):,} checkpoint{'s' if first != last else ''}"
        return f"Recorded {count} ({span}) to {self.address}{f'; {kept}' if self.kept else ''}."


def replay(
    checkpoints: Location | Sequence[Location],
    output: Address,
    *,
    data: Any,
    model: ModelSource | None = None,
    every: int = 1,
    exclude: str | Sequence[str] = (),
    weights: str | None = None,
    step_unit: str | None = None,
    device: str | torch.device | None = None,
    resize: Size | None = None,
    crop: Size | None = None,
    interpolation: str | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    classes: Classes | None = None,
    convert: Converter | None = None,
    log: bool = True,
    allow_pickle: bool = False,
    overwrite: bool = False,
    skip_failed: bool = False,
    progress: Callable[[int, int], None] | None = None,
    **options: Unpack[CaptureOptions],
) -> Replayed:
    """Run each checkpoint over the probes, and record those that the run at `output` does not hold yet.

    `checkpoints` is a training's folder, or a list of checkpoints. `model` is a module, a function or class that
    makes one, or "file.py:name". `data` is anything that Recorder takes as probes, a function that returns that,
    "file.py:name", an .npz file or a folder of images. docs/replay.md explains the other options.

    A checkpoint that cannot be used does not stop the others. It raises InputError once they are recorded or, with
    `skip_failed`, is only listed in the result.
    """
    check_options(options)
    if not isinstance(every, int) or every < 1:
        raise InputError(f"every must be a whole number from 1 up, not {every!r}.")
    earlier = None if overwrite else _existing_run(output)
    paths = _checkpoint_paths(checkpoints, [exclude] if isinstance(exclude, str) else exclude)
    series = number_checkpoints(paths, step_unit or (earlier.step_unit if earlier else None))
    _require_steps(series)
    weights = weights or (earlier.provenance.weights if earlier else None)
    models = CheckpointModel(model, weights, convert, allow_pickle, device)
    job = _Job(series, models, every)
    # A recorded checkpoint comes first, since it shows whether the model is the same.
    step, network = job.load_first([n for n in reversed(series.steps) if earlier and n in earlier.contents.steps])

    images = ImageOptions(resize, crop, mean, std, interpolation)
    source = ProbeSource(data, network, read_checkpoint(series.steps[step].path), images, classes)
    if source.class_names and not options.get("class_names"):
        options["class_names"] = source.class_names
    with running("Reading the data"):
        engine, probes = Engine(source.probes, **options), list(named_probes(source.probes)[0])
    engine.preview(network, 1)  # what is wrong with the data or the layers shows before a run is overwritten
    try_channels_last(network, engine)
    provenance = _provenance(network, series.steps[step].framework, models.choice, source.settings, options)
    del source

    with _writing(output, series.unit, provenance, overwrite) as writer:
        if not writer.is_new:
            resuming.require_same_recipe(writer, provenance, probes)
            engine.check_probes(writer)
            job.check_recorded(writer, engine, step, network)
        del network
        result = job.record(writer, engine, probes, progress or (lambda done, total: None))
        if log and writer.steps:
            _attach_logs(writer, series)
    if result.failed and not skip_failed:
        raise CheckpointError(" ".join([*result.failed.values(), result.summary, "A rerun tries the others again."]))
    return result


class _Job:
    """The checkpoints of one call, and what became of each."""

    def __init__(self, series: Series, models: CheckpointModel, every: int) -> None:
        self._series, self._models = series, models
        self._wanted = list(series.steps)[::every]
        self._loaded: tuple[int, nn.Module] | None = None
        # Taken before any weights are read, so that a checkpoint that changes later cannot pass for the same.
        self._stamps = {step: resuming.file_stamp(entry.path) for step, entry in series.steps.items()}
        self._root = os.path.commonpath([os.path.abspath(entry.home) for entry in series.steps.values()])

    def _load(self, step: int) -> nn.Module | None:
        """None for a checkpoint that cannot be used."""
        path = self._series.steps[step].path
        if path not in self._series.failed and (not self._loaded or self._loaded[0] != step):
            self._loaded = None
            try:
                self._loaded = step, self._models.load(read_checkpoint(path))
            except CheckpointError as error:
                self._series.failed[path] = str(error)
        return self._loaded[1] if self._loaded and self._loaded[0] == step else None

    def load_first(self, preferred: list[int]) -> tuple[int, nn.Module]:
        candidates = [*preferred, *self._wanted]
        for step in candidates:
            if (network := self._load(step)) is not None:
                return step, network
        raise CheckpointError(self._series.failed[self._series.steps[candidates[0]].path])

    def check_recorded(self, writer: RunWriter, engine: Engine, step: int, network: nn.Module) -> None:
        """Before anything is added. `network` has the weights of `step`."""
        stored, entries = writer.contents.steps, self._series.steps
        if step in stored:
            resuming.require_same_weights(writer, step, network, entries[step].path)
            resuming.require_same_activations(writer, step, network, engine)
        elif stored:
            resuming.require_same_training(writer, step, network, engine, entries[step].path)
        for other in entries.keys() & stored.keys() - {step}:
            touched = stored[other].info.checkpoint_digest != self._stamps[other]
            if touched and (loaded := self._load(other)) is not None:
                resuming.require_same_weights(writer, other, loaded, entries[other].path)

    def record(
        self, writer: RunWriter, engine: Engine, probes: list[str], progress: Callable[[int, int], None]
    ) -> Replayed:
        series, stored = self._series, writer.contents.steps
        result = Replayed(writer.address, series.unit, failed=series.failed, unplaced=series.unplaced)
        complete = {n for n, held in stored.items() if {probe for probe, _ in held.activations} >= set(probes)}
        result.kept = sorted(complete)
        pending = [step for step in self._wanted if step not in complete]
        for done, step in enumerate(pending):
            progress(done, len(pending))
            if (network := self._load(step)) is not None:
                engine.record(network, writer, step, **self._step_info(series.steps[step], step))
                result.recorded.append(step)
        progress(len(pending), len(pending))
        return result

    def _step_info(self, entry: Entry, step: int) -> dict[str, Any]:
        return {
            "epoch": entry.epochs_completed,
            "updates": entry.updates,
            "checkpoint": Path(os.path.relpath(entry.path, self._root)).as_posix(),
            "checkpoint_digest": self._stamps[step],
        }


def _existing_run(output: Address) -> Run | None:
    try:
        return open_run(output)
    except RunNotFoundError:
        return None


def _checkpoint_paths(checkpoints: Location | Sequence[Location], exclude: Sequence[str]) -> list[Path]:
    given = [checkpoints] if isinstance(checkpoints, str | os.PathLike) else checkpoints
    for item in given:
        require_local(item, "A checkpoint")
    found = dict.fromkeys(path for item in given for path in checkpoints_in(Path(item).expanduser()))
    paths = [path for path in found if not any(fnmatch(path.name, pattern) for pattern in exclude)]
    if not paths:
        raise InputError("No checkpoint is left to replay: name some, or exclude fewer.")
    return paths


def _require_steps(series: Series) -> None:
    names = listed((path.name for path in series.unplaced), 5)
    remedy = "put it in the name, as in epoch_3.pt or step_500.pt, or save it under the key 'epoch' or 'step'"
    if series.steps:
        if renamed := next((item for item in series.steps.items() if _named_otherwise(*item, series.unit)), None):
            said = f"{renamed[1].path.name} is {series.unit} {renamed[0]}"
            _notes.info(printable(f"Steps are those that the checkpoints hold, not those in their names: {said}."))
        if series.unplaced:
            _notes.warning(printable(f"Left out {names}, with no step to be placed at: {remedy}."))
    elif series.failed:
        raise CheckpointError(next(iter(series.failed.values())))
    elif series.unplaced:
        raise InputError(f"Nothing says which step each checkpoint is ({names}): {remedy}.")
    else:
        raise InputError("None of these files holds a model's weights: save model.state_dict(), alone or in a dict.")


def _named_otherwise(step: int, entry: Entry, unit: str) -> bool:
    return (epoch_in if unit == "epoch" else updates_in)(entry.path.name) not in (None, step)


def _provenance(
    network: nn.Module, framework: str, weights: str | None, preprocessing: Mapping[str, Any], options: CaptureOptions
) -> Provenance:
    layers, perturb = options.get("layers"), options.get("perturb", True)
    settings = {
        "framework": framework,
        "structure": resuming.structure_of(network),
        "layers": [layers] if isinstance(layers, str) else layers,
        "pooling": options.get("pooling"),
        "perturb": sorted(perturb) if isinstance(perturb, Mapping) else bool(perturb),
        "max_samples": options.get("max_samples", DEFAULT_MAX_SAMPLES),
        "seed": options.get("seed", 0),
    }
    described = {"source": "replay", "weights": weights, "preprocessing": preprocessing, "settings": settings}
    return clean_provenance(describe_model(network) | described)


@contextmanager
def _writing(output: Address, unit: str, provenance: Provenance, overwrite: bool) -> Iterator[RunWriter]:
    with create_run(output, step_unit=unit, provenance=provenance, overwrite=overwrite) as writer:
        try:
            yield writer
        except BaseException:
            if not writer.steps:
                writer.discard()  # an empty run would only stand in the way of the corrected command
            raise


def _attach_logs(writer: RunWriter, series: Series) -> None:
    """In the order of training, since a resumed one may have gone on in another folder."""
    folders = dict.fromkeys(entry.home for entry in series.steps.values())
    logs = [found for found in dict.fromkeys(map(find_log, folders)) if found]
    framework = next(iter(series.steps.values())).framework
    if logs:
        try:
            attach_log(writer, logs, framework="lightning" if framework == "lightning" else None)
        except InputError as error:
            _notes.warning(printable(f"The log was not attached; `penult log` can do that. {error}"))
