"""Turns archived checkpoints into a run."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack, cast

import numpy as np
import torch
from torch import nn

from ...common.errors import InputError
from ...common.step_names import every_nth
from ...common.wording import counted, listed
from ...store import Address, Provenance, Run, RunNotFoundError, RunWriter, clean_provenance, create_run, open_run
from ...store.tasks import has_own_loss, task_of
from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.errors import CheckpointError
from ..checkpoints.layouts import read_checkpoint
from ..data.class_order import Classes
from ..data.preprocessing import ImageOptions, Size
from ..data.text_files import TextOptions
from ..engine import Engine
from ..model.weights import describe_model
from ..options import DEFAULT_MAX_SAMPLES, CaptureOptions, check_options
from ..probes.datasets import named_probes
from ..restarts import reruns
from ..restarts.settings import structure_of
from ..scoring.classifier_signs import became_an_embedding, predicts_classes
from ..scoring.losses import MODEL_LOSS
from .archive import Archive, Location, find_checkpoints
from .channels_last import try_channels_last
from .downloads import copy_descriptions
from .forecast import Forecast
from .models import CheckpointModel, Converter, ModelSource
from .probes import DataOptions, LoadedProbes, load_probes
from .user_code import resolve, running

_DTYPES = ("float16", "float32", "float64")


@dataclass
class Replayed:
    """What one call of `replay` did.

    Attributes:
        address: Where the run is.
        step_unit: What its steps count.
        recorded: The steps that this call added.
        kept: The steps that the run held already.
        failed: For each checkpoint that could not be used, the reason.
        unplaced: Checkpoints that were left out, since nothing says which step they are.

    Example:
        >>> done = replay("checkpoints", "new.zarr", model=build, data=train_set)
        >>> done.recorded, done.kept, done.failed
        ([1, 2, 3], [], {})
    """

    address: str
    step_unit: str
    recorded: list[int]
    kept: list[int]
    failed: dict[Path, str]
    unplaced: list[Path]

    @property
    def summary(self) -> str:
        """One sentence, as the command prints it."""
        kept = f"{len(self.kept):,} recorded before"
        if not self.recorded:
            return f"Nothing new for {self.address}: {kept}."
        first, last = self.recorded[0], self.recorded[-1]
        span = f"{self.step_unit} {first}" if first == last else f"{self.step_unit}s {first} to {last}"
        count = counted(len(self.recorded), "checkpoint")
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
    text_column: str | None = None,
    pair_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    max_length: int | None = None,
    block_size: int | None = None,
    convert: Converter | None = None,
    dtype: str | None = None,
    log: bool = True,
    allow_pickle: bool = False,
    same_training: bool = False,
    overwrite: bool = False,
    skip_failed: bool = False,
    progress: Callable[[int, int], None] | None = None,
    **options: Unpack[CaptureOptions],
) -> Replayed:
    """Run each checkpoint over the probes, and record those that the run at `output` does not hold yet.

    Args:
        checkpoints: A training's folder, an s3:// or hf:// address, or a list of folders or checkpoints.
        output: The run to make or continue.
        data: Anything that `Recorder` takes as probes; a function that returns that, or its "file.py:name"; a Lightning
            data module or its class; a table of texts, an .npz file or a folder of images; or a dict of such paths by
            probe.
        model: A module, a function or class that makes one, or its "file.py:name". A function that takes an argument
            gets the checkpoint's folder, and a class gets the hyperparameters that Lightning saved. The checkpoints of
            Transformers, PEFT and timm need none.
        every: Record only the first checkpoint, each Nth after it, and the last.
        exclude: Patterns for the names of checkpoints to leave out.
        weights: "raw", "ema", or an entry or a prefix of keys such as "student". "ema,model" takes the first that each
            file has. By default those that the framework validated, which are mostly the raw ones.
        step_unit: "epoch" or "update", where checkpoints state both or neither.
        device: Where the model runs. By default on CUDA, if there is one.
        resize, crop: For images whose checkpoint does not say how they were prepared, torchvision's `Resize` and
            `CenterCrop`: a side, or (height, width). `resize="none"` keeps the size.
        interpolation: Of that resizing, by default "bilinear".
        mean, std: Of `Normalize`, for pixels from 0 to 1. One value each means greyscale, unless the model's first
            convolution has three channels.
        classes: The model's classes in order: a list, a file with one on each line, or "sorted" as in `ImageFolder`.
        text_column, pair_column: A table's text, and a second one. By default those with a usual name, such as "text",
            "sentence" or "tokens", or "premise" and "hypothesis".
        label_column: Its label, several columns for several targets, or "none". By default the first of "labels",
            "label", "ner_tags", "target", "summary" and "class".
        max_length: Texts are cut to so many tokens. By default to as many as the tokenizer or the model allows.
        block_size: For a language model, texts are joined and cut into blocks of so many tokens.
        convert: A function from each saved state dict to the model's, or its "file.py:name", for keys that differ by
            more than a wrapper's prefix.
        dtype: "float16" halves the run.
        log: Attach the framework's log, if it is in its usual place.
        allow_pickle: Load whole pickled models, which can run any code.
        same_training: Vouch that the checkpoints are of one training, and of the one that the run holds.
        overwrite: Replace the run, once every checkpoint has been recorded.
        skip_failed: Only list the checkpoints that cannot be used. Otherwise they raise InputError, after the others
            are recorded.
        progress: Called with the numbers of checkpoints done and to do.
        **options: Those of `Recorder`, such as `layers` and `max_samples`. Here `loss_fn` and `forward` may also be
            "file.py:name", `tokenizer` a name or a folder, and `metadata` the names of a table's columns.

    Example:
        >>> replay("checkpoints", "new.zarr", model=build, data={"train": train_set, "val": val_set}).summary
        'Recorded 3 checkpoints (epochs 1 to 3) to new.zarr.'
    """
    if options.get("loss_fn") != MODEL_LOSS:
        options["loss_fn"] = resolve(options.get("loss_fn"), "--loss")
    options["forward"] = resolve(options.get("forward"), "--forward")
    texts = TextOptions(text_column, pair_column, label_column, max_length, block_size)
    images = ImageOptions(resize, crop, mean, std, interpolation)
    described = DataOptions(images, texts, classes, options.pop("tokenizer", None))
    check_options(options)
    for name, count in (("every", every), ("max_length", max_length), ("block_size", block_size)):
        if (count is not None or name == "every") and (not isinstance(count, int) or count < 1):
            raise InputError(f"{name} must be a whole number from 1 up, not {count!r}.")
    if dtype not in (None, *_DTYPES):
        raise InputError(f"dtype must be one of {listed(_DTYPES)}, not {dtype!r}.")
    earlier = None
    with suppress(RunNotFoundError):
        earlier = None if overwrite else open_run(output)
    stored = earlier.provenance if earlier else Provenance()
    models = CheckpointModel(model, weights or stored.weights, convert, allow_pickle, device)
    with ExitStack() as cleanup:
        given = [checkpoints] if isinstance(checkpoints, str | os.PathLike) else checkpoints
        unit = step_unit or (earlier.step_unit if earlier else None)
        numbered = find_checkpoints(given, [exclude] if isinstance(exclude, str) else exclude, unit, cleanup)
        if not same_training:
            reruns.require_one_experiment(numbered.steps.values())
        wanted, held = every_nth(list(numbered.steps), every), set(earlier.steps if earlier else ())
        archive = cleanup.enter_context(closing(Archive(numbered, models, [n for n in wanted if n not in held])))
        # A recorded checkpoint comes first, since it shows whether the model is the same.
        step, network = archive.load_first(sorted(held & archive.steps.keys(), reverse=True) + wanted)

        first = read_checkpoint(archive.steps[step].path)
        copy_descriptions(first)
        # A checkpoint's options suit its own model, and a run goes on with the loss that it began with.
        first = first if model is None else replace(first, options={})
        finds_loss = not (earlier and any(map(has_own_loss, earlier.probes.values())))
        loaded = load_probes(data, network, first, described, options, finds_loss)
        with running("Reading the data"):
            engine, probes = Engine(loaded.probes, **loaded.options), list(named_probes(loaded.probes)[0])
        engine.preview(network, 1)  # what is wrong with the data or the layers shows before a run is begun
        network = _with_hindsight(engine, archive, network, wanted[-1], earlier)
        try_channels_last(network, engine)
        dtype = dtype or cast(str | None, stored.capture.get("dtype"))
        provenance = _provenance(network, first, models.choice, loaded, dtype)
        del first, loaded

        writer = cleanup.enter_context(
            create_run(
                output,
                step_unit=archive.unit,
                dtype=dtype,
                provenance=provenance,
                overwrite=overwrite,
                keep_old="until closed",
            )
        )
        try:
            if not writer.is_new:
                reruns.require_same_recipe(writer.run, provenance, probes)
                engine.check_probes(writer)
                _check_recorded(writer.run, archive, engine, step, same_training)
                if set(probes) <= writer.run.probes.keys():
                    engine.annotate(network, writer)
            kept = [n for n in writer.steps if {probe for probe, _ in writer.run.recorded_at(n)} >= set(probes)]
            pending = sorted(set(wanted) - set(kept))
            size = engine.expected_bytes(network, len(pending), np.dtype(dtype or np.float32).itemsize)
            del network
            recorded = _record(writer, archive, engine, pending, Forecast(output, len(pending), size), progress)
        except BaseException:
            if not writer.steps or writer.is_replacing:
                writer.discard()  # an empty run would only stand in the way of the corrected command
            raise
        if log:
            archive.attach_logs(writer)
    result = Replayed(writer.address, archive.unit, recorded, kept, archive.failed, numbered.unplaced)
    if result.failed and not skip_failed:
        raise CheckpointError(" ".join([*result.failed.values(), result.summary, "A rerun tries the others again."]))
    return result


def _with_hindsight(engine: Engine, archive: Archive, network: nn.Module, last: int, earlier: Run | None) -> nn.Module:
    """Only a trained model shows whether an output as wide as the classes predicts them. Returns the loaded model."""
    if earlier and earlier.probes:
        is_scored = any(task_of(probe).has_loss for probe in earlier.probes.values())
        if not is_scored and engine.assumed_class_scores(network):
            engine.doubt_head("the run's earlier steps are not scored")
        return network
    first = engine.assumed_class_scores(network)
    if not first or predicts_classes(*first):
        return network
    trained = archive.load(last)
    if trained is None:
        return archive.load_first(list(archive.steps))[1]
    if (final := engine.assumed_class_scores(trained)) and became_an_embedding(first[0], *final):
        engine.doubt_head(
            "the last checkpoint tells the classes apart, but not by its highest value, as happens with an encoder "
            "or with classes in another order than in training"
        )
    return trained


def _check_recorded(run: Run, archive: Archive, engine: Engine, step: int, same_training: bool) -> None:
    """Before anything is added. `step` is the one that is loaded."""
    network = archive.load(step)
    assert network is not None
    if step in run.steps:
        reruns.require_same_weights(run, step, network, archive.steps[step].path)
        reruns.require_same_activations(run, step, network, engine)
    elif run.steps and not same_training:
        reruns.require_same_training(run, step, network, engine, archive.steps[step])
    for other in archive.steps.keys() & set(run.steps) - {step}:
        touched = run.step_info(other).checkpoint_digest != archive.stamps[other]
        if touched and (loaded := archive.load(other)) is not None:
            reruns.require_same_weights(run, other, loaded, archive.steps[other].path)


def _record(
    writer: RunWriter,
    archive: Archive,
    engine: Engine,
    steps: list[int],
    forecast: Forecast,
    progress: Callable[[int, int], None] | None,
) -> list[int]:
    """The steps whose checkpoints could be used."""
    recorded = []
    for done, step in enumerate(steps):
        if progress:
            progress(done, len(steps))
        network, checkpoint = archive.load(step), archive.steps[step]
        if writer.is_replacing and archive.failed:  # the old run may be the only record of that checkpoint
            kept = f"{writer.address} is left as it was: to replace it all the same, leave those out with --exclude."
            raise CheckpointError(" ".join([*archive.failed.values(), kept]))
        if network is not None:
            info: dict[str, Any] = {"checkpoint": archive.name_of(step), "checkpoint_digest": archive.stamps[step]}
            engine.record(network, writer, step, epoch=checkpoint.epochs_completed, updates=checkpoint.updates, **info)
            recorded.append(step)
            if len(recorded) == 1:
                forecast.after_first()
    if progress:
        progress(len(steps), len(steps))
    return recorded


def _provenance(
    network: nn.Module, first: Checkpoint, weights: str | None, loaded: LoadedProbes, dtype: str | None
) -> Provenance:
    options = loaded.options
    layers, perturb = options.get("layers"), options.get("perturb", True)
    capture = {
        "structure": structure_of(network),
        "layers": [layers] if isinstance(layers, str) else layers,
        "pooling": options.get("pooling"),
        "perturb": sorted(perturb) if isinstance(perturb, Mapping) else bool(perturb),
        "max_samples": options.get("max_samples", DEFAULT_MAX_SAMPLES),
        "seed": options.get("seed", 0),
        "dtype": dtype,
    }
    described = {"source": "replay", "weights": weights, "preprocessing": loaded.preprocessing, "capture": capture}
    return clean_provenance(
        describe_model(network) | described | {"settings": {**first.settings, "framework": first.framework}}
    )
