"""Records a live PyTorch training."""

import os
import weakref
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import Any, Self, Unpack

import msgspec
import torch
from torch import nn

from ..common.errors import InputError, PenultError
from ..store import (
    Address,
    Declaration,
    RunWriter,
    checked_name,
    checked_scalar,
    checked_step,
    clean_provenance,
    create_run,
    shown_address,
)
from ..store.series import KINDS
from ..store.tasks import task_of
from .engine import Engine
from .model.weights import describe_model, parameters_fingerprint, require_recordable, unwrap, weights_fingerprint
from .options import CaptureOptions, check_options
from .restarts.history import History
from .restarts.settings import structure_of
from .scoring.classifier_signs import GradientWatch


class Recorder:
    """Stores a model's last hidden layer, its head and its scores on fixed samples, whenever `capture` is called.

    Recording does not change the training: the same seed gives the same weights with and without it.

    Args:
        model: Any `torch.nn.Module`.
        address: Where the run goes. A name that ends in ".h5" gives HDF5, and any other Zarr. An existing run is
            continued if this training comes from it, and refused if not.
        probes: The samples to record, or a dict of such by name, as in `{"train": train_set, "val": val_set}`.
            Each is decoded once, so an augmenting loader gives the same inputs at every step. It may be:

            - arrays `(x, y)`, `x` alone, or a dict of columns such as a tokenizer's output;
            - a `Dataset` or a list of samples, whose `classes` and `sample_ids` are kept;
            - a `DataLoader`, whose data set and collate function are used without its shuffling;
            - an `IterableDataset` or an iterable of batches, of which the first samples are taken.
        step_unit: What steps count: "epoch" (the default), "update", or a word of your own.
        settings: The training's hyperparameters, as a dict, a namespace or a dataclass.
        dtype: Of the stored activations: by default float32, or float64 for such a model. "float16" halves the run.
        overwrite: Replace the run at `address`, once the first step is captured.
        resume_from: The step of the run that this training goes on from, where Penult cannot tell.
        rank: The process that records in distributed training. In the others every method does nothing.
        **options: Any of the keyword arguments below.

    Keyword Args:
        layers: A name or a list of names. "penultimate" (the default) is the head's input, and "hidden" the input of
            every linear layer but the first. "layer3" is that module's output, "layer3:input" its input, and "relu#2"
            its second call.
        pooling: For a layer with positions: "mean" (the default), "max", "first", "last" or "flatten".
        heads: "auto" (the default) leaves out a head of over 4,194,304 weights unless it stays the same, and stores
            each row's scores in its place. "all" keeps every head, and "none" none.
        max_samples: A probe is a seeded choice of so many samples, by default 5,000. None takes all.
        max_tokens: Where rows are tokens or pixels, whole samples are kept up to so many rows. By default 50,000, or
            no limit if `max_samples` is None.
        seed: Of that choice and of any augmentation. By default 0.
        batch_size: By default up to 1,024, so that a batch's largest tensor takes 8 MB on a CPU or 128 MB on a GPU.
        roles: "train", "validation" or "test" by probe, where its name does not say.
        task: "single-label", "multi-label", "regression" or "next-token"; or "none" for an encoder, whose labels are
            kept and not scored. By default it comes from the loss, the model or the labels.
        loss_fn: A function of the model's output and the labels, in place of the task's own loss. "model" records the
            loss that the model returns.
        class_names: In the order of the model's outputs. By default from the data set or the model's config.
        forward: A function of model and batch that returns the output, for a model that is called in its own way.
        perturb: True (the default) also scores two changed copies of an image classifier's training probe. A function
            from a batch of inputs to another, or a dict of such, changes any kind of input. False scores none.
        image_shape: The shape of flattened images, such as (28, 28), if their values do not show it.
        score_all: True, or names of probes: store the scores of every row of the data, not only of the probe's.
        previews: True stores a text or a thumbnail of each sample. A dict by probe gives them, in the data's order.
        metadata: True stores the values of each sample that are neither input nor label. A dict by probe gives them
            as a DataFrame or as a dict of columns.
        tokenizer: A Transformers tokenizer, for the names of tokens and for previews.

    Example:
        >>> with Recorder(model, "new.zarr", {"train": train_set, "val": val_set}, settings={"lr": 0.2}) as recorder:
        ...     for epoch in range(1, 4):
        ...         train_one_epoch(model)
        ...         scores = recorder.capture(epoch)
        >>> open_run("new.zarr").steps
        [1, 2, 3]
    """

    def __init__(
        self,
        model: nn.Module,
        address: Address,
        probes: Any,
        *,
        step_unit: str | None = None,
        settings: Any = None,
        dtype: Any = None,
        overwrite: bool = False,
        resume_from: int | None = None,
        rank: int = 0,
        **options: Unpack[CaptureOptions],
    ) -> None:
        self._model = unwrap(model)
        require_recordable(self._model)
        check_options(options)
        self.address = shown_address(address)
        self._writer: RunWriter | None = None
        self._closed = False
        self._declared: dict[str, Declaration] = {}
        if _own_rank() != rank:
            return
        resume_from = None if resume_from is None else checked_step(resume_from)
        self._engine = Engine(probes, **options)
        provenance = clean_provenance(
            describe_model(self._model)
            | {
                "source": "recorder",
                "initial_fingerprint": parameters_fingerprint(self._model),
                "settings": settings_of(settings),
                "capture": {"structure": structure_of(self._model)},
            }
        )
        dtype = str(dtype).removeprefix("torch.") if isinstance(dtype, torch.dtype) else dtype
        self._writer = create_run(address, step_unit=step_unit, dtype=dtype, provenance=provenance, overwrite=overwrite)
        self._history = History(self._model, self._writer, self._engine, provenance.settings, resume_from)
        # A run that scores its probes goes on doing so.
        is_scored = any(task_of(probe).has_loss for probe in self._writer.run.probes.values())
        watch = GradientWatch(self._model, {} if is_scored else self._engine.doubts)
        # Without `with`, the run is closed when the Recorder is dropped or the program ends.
        self._finish = weakref.finalize(self, _finish, self._writer, self._history, watch, os.getpid())
        try:
            self._engine.check_probes(self._writer)
        except BaseException:
            self.close()
            raise

    def check(self, step: int = 0) -> None:
        """Raise now, before hours of training, any error that the first capture would. Nothing is written.

        Args:
            step: The step whose weights the model has now.

        Example:
            >>> recorder.check()
        """
        is_lazy = any(map(nn.parameter.is_lazy, self._model.parameters()))  # only training gives it weights
        if (writer := self._open_writer()) and not is_lazy:
            self._engine.check(self._model, writer.run)
            self._history.check_start(checked_step(step))

    def declare(self, name: str, **facts: Any) -> None:
        """Say what a logged series is, where its name does not. It is stored with the next capture.

        Args:
            name: The series.
            **facts: Its `role` ("train", "validation" or "test"), `kind` (such as "loss" or "f1"), `direction`
                ("lower" or "higher" is better), `rows`, or whether the training `monitored` it.

        Example:
            >>> recorder.declare("score", role="validation", direction="higher")
        """
        if unknown := facts.keys() - {"role", "kind", "direction", "rows", "monitored"}:
            raise InputError(f"A series has no {min(unknown)!r}: declare role, kind, direction, rows or monitored.")
        if facts.get("kind") not in (None, *KINDS):
            raise InputError(f"{facts['kind']!r} is not a kind of score: use one of {', '.join(KINDS)}.")
        try:
            self._declared[checked_name(name, "series")] = msgspec.convert(facts, Declaration)
        except msgspec.ValidationError as error:
            raise InputError(f"The series {name!r} cannot be declared so: {error}.") from None

    def capture(
        self,
        step: int,
        *,
        epoch: float | None = None,
        updates: int | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        **scalars: Any,
    ) -> dict[str, float]:
        """Store the model's state as one step, whole or not at all. The run can be analysed while training goes on.

        Args:
            step: The step's number, in the run's `step_unit`.
            epoch: How many epochs are complete, if steps count something else. It helps to place a log's values.
            updates: The same for the optimiser's updates.
            checkpoint: The file that holds these weights, for `penult best` to point to.
            **scalars: Numbers to log at this step.

        Returns:
            Each probe's loss and accuracy, by the name of its series.

        Example:
            >>> scores = recorder.capture(1, checkpoint="epoch_1.pt", lr=0.2)
            >>> sorted(name for name in scores if name.startswith("val"))
            ['val_accuracy', 'val_loss']
        """
        if not (writer := self._open_writer()):
            return {}
        step = checked_step(step)
        scalars = {name: checked_scalar(name, value) for name, value in scalars.items() if value is not None}
        unit = writer.run.step_unit
        fingerprint = weights_fingerprint(self._model)
        self._history.make_way_for(step, fingerprint)
        scores = self._engine.record(
            self._model,
            writer,
            step,
            fingerprint=fingerprint,
            scalars=scalars,
            declared=self._declared,
            epoch=step if epoch is None and unit == "epoch" else epoch,
            updates=step if updates is None and unit == "update" else updates,
            checkpoint=checkpoint,
        )
        self._history.recorded(step)
        return scores

    def log(self, step: int, /, **scalars: Any) -> None:
        """Store numbers without running the model. Each call is one write to disk.

        Args:
            step: Any step, captured or not.
            **scalars: The numbers, by the name of their series.

        Example:
            >>> recorder.log(1, val_f1=0.83, lr=0.2)
        """
        if self._open_writer():
            self._history.log({name: {step: value} for name, value in scalars.items()})

    def name_checkpoint(self, step: int, checkpoint: str) -> None:
        """Internal: says which file holds the weights of a step that was captured before they were saved."""
        if (writer := self._open_writer()) and step in writer.steps:
            with writer.step(step, checkpoint=checkpoint):
                pass

    def _open_writer(self) -> RunWriter | None:
        if self._closed:
            raise InputError(f"The Recorder of {self.address} is closed: make a new one to continue the run.")
        return self._writer

    def close(self) -> None:
        """Finish the run, and let other writers in. The end of a `with` block or of the program does this too.

        Example:
            >>> recorder.close()
        """
        self._closed = True
        if self._writer:
            self._finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        # The first error is the one to show, and what was committed stays readable even if closing fails.
        with suppress(PenultError) if kind else nullcontext():
            writer = None if self._closed else self._writer
            if kind and writer and not (writer.steps or writer.run.series_info or writer.run.superseded):
                writer.discard()  # an empty run would only stand in the way of the corrected script
            self.close()


def _finish(writer: RunWriter, history: History, watch: GradientWatch, process: int) -> None:
    watch.close()
    if os.getpid() == process:  # a loader's forked workers hold a copy of the Recorder
        with writer:
            history.close()
            if writer.is_replacing:  # nothing was captured that could take the old run's place
                writer.discard()


def _own_rank() -> int:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank()
    # Under torchrun, before the process group is made.
    return int(os.environ.get("RANK", 0)) if "WORLD_SIZE" in os.environ else 0


def settings_of(settings: Any) -> Mapping[str, Any]:
    """A mapping, an argparse namespace or a dataclass."""
    if settings is None or isinstance(settings, Mapping):
        return settings or {}
    if not hasattr(settings, "__dict__"):
        raise InputError(f"settings must be a dict of hyperparameters, not {type(settings).__name__}.")
    return vars(settings)
