"""Turns archived checkpoints into a run."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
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
from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.discovery import checkpoints_in
from ..checkpoints.errors import CheckpointError
from ..checkpoints.layouts import read_checkpoint
from ..checkpoints.layouts.plain import counts_named
from ..checkpoints.numbering import NumberedCheckpoints, number_checkpoints
from ..data.class_order import Classes
from ..data.preprocessing import ImageOptions, Size
from ..data.text_files import TextOptions
from ..engine import Engine
from ..model.weights import describe_model
from ..options import DEFAULT_MAX_SAMPLES, CaptureOptions, check_options
from ..probes.datasets import named_probes
from ..restarts import reruns
from ..restarts.settings import structure_of
from .channels_last import try_channels_last
from .models import CheckpointModel, Converter, ModelSource
from .probes import DataOptions, load_probes
from .user_code import resolve, running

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
    tokenizer: Any = None,
    text_column: str | None = None,
    pair_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    max_length: int | None = None,
    block_size: int | None = None,
    convert: Converter | None = None,
    log: bool = True,
    allow_pickle: bool = False,
    same_training: bool = False,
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
    if "loss_fn" in options:
        options["loss_fn"] = resolve(options["loss_fn"], "--loss")
    if "forward" in options:
        options["forward"] = resolve(options["forward"], "--forward")
    check_options(options)
    if not isinstance(every, int) or every < 1:
        raise InputError(f"every must be a whole number from 1 up, not {every!r}.")
    earlier = None
    with suppress(RunNotFoundError):
        earlier = None if overwrite else open_run(output)
    paths = _checkpoint_paths(checkpoints, [exclude] if isinstance(exclude, str) else exclude)
    numbered = number_checkpoints(paths, step_unit or (earlier.step_unit if earlier else None))
    _require_steps(numbered)
    if not same_training:
        reruns.require_one_experiment(numbered.steps.values())
    weights = weights or (earlier.provenance.weights if earlier else None)
    models = CheckpointModel(model, weights, convert, allow_pickle, device)
    replayer = _Replayer(numbered, models, every)
    # A recorded checkpoint comes first, since it shows whether the model is the same.
    step, network = replayer.load_first([n for n in reversed(earlier.steps if earlier else []) if n in numbered.steps])

    first = read_checkpoint(numbered.steps[step].path)
    own: Any = first.options if model is None else {}
    for name in own.keys() - options.keys() - {"max_length"}:
        options[name] = own[name]  # type: ignore[literal-required]
    images = ImageOptions(resize, crop, mean, std, interpolation)
    texts = TextOptions(text_column, pair_column, label_column, max_length or own.get("max_length"), block_size)
    described = DataOptions(images, texts, classes, tokenizer, has_classifier=options.get("task") != "none")
    loaded = load_probes(data, network, first, described)
    if loaded.class_names and not options.get("class_names"):
        options["class_names"] = loaded.class_names
    with running("Reading the data"):
        engine, probes = Engine(loaded.probes, **options), list(named_probes(loaded.probes)[0])
    engine.preview(network, 1)  # what is wrong with the data or the layers shows before a run is begun
    try_channels_last(network, engine)
    provenance = _provenance(network, first, models.choice, loaded.preprocessing, options)
    del first, loaded

    with create_run(
        output, step_unit=numbered.unit, provenance=provenance, overwrite=overwrite, keep_old="until closed"
    ) as writer:
        try:
            if not writer.is_new:
                reruns.require_same_recipe(writer.run, provenance, probes)
                engine.check_probes(writer)
                replayer.check_recorded(writer.run, engine, step, network, same_training)
            del network
            _spare_old_run(writer, numbered)
            result = replayer.record(writer, engine, probes, progress or (lambda done, total: None))
            _spare_old_run(writer, numbered)
        except BaseException:
            if not writer.steps or writer.is_replacing:
                writer.discard()  # an empty run would only stand in the way of the corrected command
            raise
        if not writer.steps:
            writer.discard()
        elif log:
            _attach_logs(writer, numbered)
    if result.failed and not skip_failed:
        raise CheckpointError(" ".join([*result.failed.values(), result.summary, "A rerun tries the others again."]))
    return result


class _Replayer:
    """The checkpoints of one call, and what became of each."""

    def __init__(self, numbered: NumberedCheckpoints, models: CheckpointModel, every: int) -> None:
        self._numbered, self._models = numbered, models
        self._paths = {step: checkpoint.path for step, checkpoint in numbered.steps.items()}
        self._wanted = list(numbered.steps)[::every]
        self._loaded: dict[int, nn.Module] = {}  # the one step whose weights the model has
        # Taken before any weights are read, so that a checkpoint that changes later cannot pass for the same.
        self._stamps = {step: reruns.file_stamp(path) for step, path in self._paths.items()}

    def _load(self, step: int) -> nn.Module | None:
        """None for a checkpoint that cannot be used."""
        if self._paths[step] not in self._numbered.failed and step not in self._loaded:
            self._loaded.clear()
            try:
                self._loaded[step] = self._models.load(read_checkpoint(self._paths[step]))
            except CheckpointError as error:
                self._numbered.failed[self._paths[step]] = str(error)
        return self._loaded.get(step)

    def load_first(self, preferred: list[int]) -> tuple[int, nn.Module]:
        candidates = [*preferred, *self._wanted]
        for step in candidates:
            if (network := self._load(step)) is not None:
                return step, network
        raise CheckpointError(self._numbered.failed[self._paths[candidates[0]]])

    def check_recorded(self, run: Run, engine: Engine, step: int, network: nn.Module, same_training: bool) -> None:
        """Before anything is added. `network` has the weights of `step`."""
        if step in run.steps:
            reruns.require_same_weights(run, step, network, self._paths[step])
            reruns.require_same_activations(run, step, network, engine)
        elif run.steps and not same_training:
            reruns.require_same_training(run, step, network, engine, self._numbered.steps[step])
        for other in self._paths.keys() & set(run.steps) - {step}:
            touched = run.step_info(other).checkpoint_digest != self._stamps[other]
            if touched and (loaded := self._load(other)) is not None:
                reruns.require_same_weights(run, other, loaded, self._paths[other])

    def record(
        self, writer: RunWriter, engine: Engine, probes: list[str], progress: Callable[[int, int], None]
    ) -> Replayed:
        numbered, run = self._numbered, writer.run
        complete = set(run.steps).intersection(*(run.steps_with(each) if each in run.probes else () for each in probes))
        result = Replayed(writer.address, numbered.unit, [], sorted(complete), numbered.failed, numbered.unplaced)
        root = os.path.commonpath([os.path.abspath(each.training_folder) for each in numbered.steps.values()])
        pending = [step for step in self._wanted if step not in complete]
        for done, step in enumerate(pending):
            progress(done, len(pending))
            if (network := self._load(step)) is not None:
                engine.record(
                    network,
                    writer,
                    step,
                    epoch=numbered.steps[step].epochs_completed,
                    updates=numbered.steps[step].updates,
                    checkpoint=Path(os.path.relpath(self._paths[step], root)).as_posix(),
                    checkpoint_digest=self._stamps[step],
                )
                result.recorded.append(step)
        progress(len(pending), len(pending))
        return result


def _spare_old_run(writer: RunWriter, numbered: NumberedCheckpoints) -> None:
    """It may hold the only record of a checkpoint that can no longer be read."""
    if writer.is_replacing and numbered.failed:
        kept = f"{writer.address} is left as it was: to replace it all the same, leave those out with --exclude."
        raise CheckpointError(" ".join([*numbered.failed.values(), kept]))


def _checkpoint_paths(checkpoints: Location | Sequence[Location], exclude: Sequence[str]) -> list[Path]:
    given = [checkpoints] if isinstance(checkpoints, str | os.PathLike) else checkpoints
    for item in given:
        require_local(item, "A checkpoint")
    found = dict.fromkeys(path for item in given for path in checkpoints_in(Path(os.path.expanduser(item))))
    paths = [path for path in found if not any(fnmatch(path.name, pattern) for pattern in exclude)]
    if not paths:
        raise InputError("No checkpoint is left to replay: name some, or exclude fewer.")
    return paths


def _require_steps(numbered: NumberedCheckpoints) -> None:
    names = listed((path.name for path in numbered.unplaced), 5)
    remedy = "put it in the name, as in epoch_3.pt or step_500.pt, or save it under the key 'epoch' or 'step'"
    if not numbered.steps:
        if numbered.failed:
            raise CheckpointError(next(iter(numbered.failed.values())))
        if numbered.unplaced:
            raise InputError(f"Nothing says which step each checkpoint is ({names}): {remedy}.")
        raise InputError("None of these files holds a model's weights: save model.state_dict(), alone or in a dict.")
    for step, checkpoint in numbered.steps.items():
        if counts_named(checkpoint.path.name)[numbered.unit != "epoch"] not in (None, step):
            said = f"{checkpoint.path.name} is {numbered.unit} {step}"
            _notes.info(printable(f"Steps are those that the checkpoints hold, not those in their names: {said}."))
            break
    if numbered.unplaced:
        _notes.warning(printable(f"Left out {names}, with no step to be placed at: {remedy}."))


def _provenance(
    network: nn.Module,
    first: Checkpoint,
    weights: str | None,
    preprocessing: Mapping[str, Any],
    options: CaptureOptions,
) -> Provenance:
    layers, perturb = options.get("layers"), options.get("perturb", True)
    capture = {
        "structure": structure_of(network),
        "layers": [layers] if isinstance(layers, str) else layers,
        "pooling": options.get("pooling"),
        "perturb": sorted(perturb) if isinstance(perturb, Mapping) else bool(perturb),
        "max_samples": options.get("max_samples", DEFAULT_MAX_SAMPLES),
        "seed": options.get("seed", 0),
    }
    described = {"source": "replay", "weights": weights, "preprocessing": preprocessing, "capture": capture}
    return clean_provenance(
        describe_model(network) | described | {"settings": {**first.settings, "framework": first.framework}}
    )


def _attach_logs(writer: RunWriter, numbered: NumberedCheckpoints) -> None:
    """In the order of training, since a resumed one may have gone on in another folder."""
    folders = dict.fromkeys(each.training_folder for each in numbered.steps.values())
    logs = [found for found in dict.fromkeys(map(find_log, folders)) if found]
    framework = next(iter(numbered.steps.values())).framework
    if logs:
        try:
            attach_log(writer, logs, framework="lightning" if framework == "lightning" else None)
        except InputError as error:
            _notes.warning(printable(f"The log was not attached; `penult log` can do that. {error}"))
