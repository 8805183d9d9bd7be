"""What a batch is asked to compute, in the form that travels to the workers."""

from __future__ import annotations

import inspect
import pickle
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from importlib.metadata import version
from typing import Any

import cloudpickle

from ...analyze.cache import cache_key
from ...analyze.measure.registry import Metric, find_metrics, own_metrics
from ...common.errors import InputError, PenultError
from ...common.threads import limited_threads, one_blas_thread
from ...store import Run, SharedRun, named_view, open_run, shared_view

# Entries of the result cache. They travel with the tasks, since workers may share no disk.
Entries = dict[str, bytes]


@cache
def code_version() -> str:
    return cache_key(version("penult"))


@dataclass(frozen=True)
class BatchJob:
    metrics: Mapping[str, str | None]  # the version of each; None for a built-in one
    all_metrics: bool  # nobody named them, so those that do not apply are not missed
    own_metrics: bytes  # pickled apart, so that a scheduler passes them on unopened
    probe: str | None
    layer: str | None
    max_rows: int | None
    against: str | None
    choice: Mapping[str, Any]  # the options of `best_step` that were given
    keep: Mapping[str, Any]  # those of `shared_view` that are set
    task_bytes: int
    code: str = field(default_factory=code_version)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def probe_layer(self) -> dict[str, Any]:
        return {"probe": self.probe, "layer": self.layer, "max_rows": self.max_rows}

    def key(self, run_digest: str | None) -> str:
        """Changes with anything that a run's results depend on."""
        metrics = [*self.metrics.items()], self.all_metrics
        return cache_key(self.code, run_digest, metrics, self.probe_layer, self.against, self.choice, self.keep)

    @contextmanager
    def running(self) -> Iterator[None]:
        """The setting of one task: one thread, and the client's metrics."""
        if self.code != code_version():
            raise InputError("A worker has another version of Penult than the client: install the same on both.")
        with limited_threads(1), one_blas_thread(), own_metrics(_unpickled(self.own_metrics)):
            yield


@dataclass(frozen=True)
class Target:
    """One run of one job."""

    job: BatchJob
    name: str
    address: str = field(repr=False)

    def whole(self) -> Run:
        return _open(self.address, self.job.id)

    def for_totals(self) -> Run:
        """For this task alone, and for results that say nothing of single rows."""
        return named_view(_for_totals(self.whole(), self.job.keep.get("keep_settings", False)), self.name)

    def shared(self) -> SharedRun:
        """For all other results. As in a report, the real ids bring the labels of tokens with them."""
        return shared_view(self.whole(), name=self.name, keep_text="keep_ids" in self.job.keep, **self.job.keep)


@lru_cache(maxsize=4)
def _open(address: str, job: str) -> Run:
    """A worker gets many tasks of one run in a row, and a long manifest is slow to read."""
    return open_run(address)


@lru_cache(maxsize=4)
def _for_totals(run: Run, keep_settings: bool) -> Run:
    return shared_view(run, keep_settings=keep_settings).for_totals


def chosen_metrics(names: Iterable[str] | str | None) -> list[Metric]:
    """A user's metric with no version gets one for this batch alone, so that no later one reuses its values."""
    found = [metric for metric in find_metrics(names) if names is not None or "reference" not in metric.needs]
    if not found:
        raise InputError("Name at least one metric, or leave the list out for all of them.")
    if needy := [metric.name for metric in found if "reference" in metric.needs]:
        raise InputError(f"{needy[0]} needs a reference step, which differs by run: use `penult metrics` for it.")
    return [each if each.built_in or each.version else replace(each, version=uuid.uuid4().hex) for each in found]


def pickled(metrics: Iterable[Metric]) -> bytes:
    """The user's own among `metrics`, with their code unless it is an installed package's."""
    own = [metric for metric in metrics if not metric.built_in]
    modules = {inspect.getmodule(metric.compute) for metric in own if inspect.isfunction(metric.compute)}
    with ExitStack() as by_value:
        for module in modules:
            installed = (getattr(module, "__file__", None) or sys.prefix).startswith((sys.prefix, sys.base_prefix))
            if module and not installed and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                by_value.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return cloudpickle.dumps(own)
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(
                f"Your metrics cannot be sent to the workers ({error}): create such objects inside the function."
            ) from error


@lru_cache(maxsize=4)
def _unpickled(metrics: bytes) -> list[Metric]:
    try:
        return pickle.loads(metrics)
    except ImportError as error:
        raise InputError(f"A worker cannot load your metrics ({error}): install that on every worker.") from error


def digest_at(address: str) -> str | None:
    """None for a run that cannot be opened. A worker will say why."""
    try:
        return open_run(address).digest
    except (PenultError, OSError):
        return None
