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
from .engine import Engine
from .model.weights import describe_model, parameters_fingerprint, require_recordable, unwrap, weights_fingerprint
from .options import CaptureOptions, check_options
from .restarts.history import History
from .restarts.settings import structure_of


class Recorder:
    """Stores a model's last hidden layer, its head and its scores on fixed probes, whenever `capture` is called.

    Args:
        model: Any `torch.nn.Module`.
        address: Where the run goes. An existing run is continued if this training comes from it, and refused if not.
        probes: A Dataset, a DataLoader or arrays (x, y), or a dict of these by name.
        step_unit: What steps count: "epoch" by default, "update", or a word of your own.
        settings: The training's hyperparameters.
        dtype: Of the stored activations.
        overwrite: Replace the run at `address`, once the first step is captured.
        resume_from: Vouches that this training goes on from that step of the run.
        rank: The process that records in distributed training.
        **options: `layers`, `task`, `loss_fn`, `previews` and the others that docs/recording.md explains.

    Example:
        >>> with Recorder(model, "run.zarr", probes={"train": train_set, "test": test_set}) as recorder:
        ...     for epoch in range(1, 101):
        ...         train_one_epoch(model)
        ...         recorder.capture(epoch, lr=lr)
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
        # Without `with`, the run is closed when the Recorder is dropped or the program ends.
        self._finish = weakref.finalize(self, _finish, self._writer, self._history, os.getpid())
        try:
            self._engine.check_probes(self._writer)
        except BaseException:
            self.close()
            raise

    def check(self, step: int = 0) -> None:
        """Raise now, before training, what the first capture would. The model has the weights of this `step`."""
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
        """Record the model as it is now, and return the scores, such as `test_loss`. Other keywords are logged.

        `checkpoint` names the file that holds these weights, for `penult best` to point to.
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
        """Store values at any step, without running the model."""
        if self._open_writer():
            self._history.log({name: {step: value} for name, value in scalars.items()})

    def _open_writer(self) -> RunWriter | None:
        if self._closed:
            raise InputError(f"The Recorder of {self.address} is closed: make a new one to continue the run.")
        return self._writer

    def close(self) -> None:
        """Finish the run, and let other writers in."""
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


def _finish(writer: RunWriter, history: History, process: int) -> None:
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
