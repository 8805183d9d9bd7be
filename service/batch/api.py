"""`run_batch`: finds the runs, does what is missing, and writes the results."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

from ...analyze.verdict.question import Objective, Question, Using
from ...common.errors import InputError
from ...common.threads import map_in_order, thread_count
from ...common.wording import counted, listed
from ...store import Address, absolute_address, is_remote, shown_address, survey_runs
from ..viewer.naming import as_text
from .extras import REPORT, Extras
from .flow import RunFlow
from .folder import Folder
from .job import BatchJob, Target, chosen_metrics, digest_at, pickled
from .outcome import Summary
from .replays import Checkpoints, Replay, Training, replay_folder, trainings
from .result import BatchResult, write_out
from .scheduling import TaskCall, work_through
from .tasks import AUDITS, Failure
from .workers import workers_at

if TYPE_CHECKING:
    from distributed import Client

_notes = logging.getLogger("penult")

TASK_BYTES = 2**26
_REMOTE_CHECKS_AT_A_TIME = 16
_DEFAULTS = {"using": "auto", "objective": "loss"}
# The reason may name folders and samples, or quote the user's code.
_UNREPLAYED = "Not all of its checkpoints could be replayed: the batch prints why, and --keep-settings shows it here."


def run_batch(
    root: Address,
    output: str | os.PathLike[str],
    *,
    metrics: Iterable[str] | str | None = None,
    probe: str | None = None,
    layer: str | None = None,
    max_rows: int | None = None,
    against: str | None = None,
    using: Using = "auto",
    objective: Objective = "loss",
    signal: str | None = None,
    maximize: str | None = None,
    minimize: str | None = None,
    embeddings: Iterable[str] | str = (),
    audits: Iterable[str] | str = (),
    reports: bool = False,
    keep_ids: bool = False,
    keep_settings: bool = False,
    keep_previews: bool = False,
    keep_metadata: bool = False,
    overwrite: bool = False,
    scheduler: Address | Client | None = None,
    workers: int | None = None,
    task_bytes: int = TASK_BYTES,
    checkpoints: Checkpoints = (),
    replay: Replay | None = None,
    replay_to: Address | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> BatchResult:
    """Analyse every run under `root`, and write the tables and the index page to the folder `output`.

    A bad run raises nothing: it is listed in the result's `problems`. A rerun does only what is missing.

    Args:
        root: A folder or an s3:// prefix with runs below it.
        output: A local folder.
        metrics: By default all that apply.
        probe, layer, max_rows: What the metrics, correlations and embeddings read.
        against: The series to correlate with. By default the test loss, else the validation loss.
        using, objective, signal, maximize, minimize: What chooses each run's step and ranks the runs, as for `compare`.
        embeddings: Methods, such as "pca", by which to embed each run's best step.
        audits: Tables to write for each run: "samples", "duplicates", "classes" or "slices".
        reports: Write each run's report.
        keep_ids, keep_settings, keep_previews, keep_metadata: What the results may hold, as for `shared_view`.
            `keep_ids` also keeps the labels of tokens.
        overwrite: Replace a page or a table in `output` that no batch wrote.
        scheduler: A Dask `Client`, or a scheduler's address or .json file.
        workers: Without a scheduler, so many processes: by default one for each core, up to 16. With 0 the tasks run
            in this process, where a debugger can reach them.
        task_bytes: About how much of a run one task reads, in whole steps: 64 MiB. Raise it if a cluster's workers
            wait for the client.
        checkpoints: Checkpoint folders to turn into runs first, as from `find_checkpoint_folders`.
        replay: The function that does so, given a folder and an address: `partial(replay, model=build, data=load)`.
        replay_to: The folder or s3:// prefix for those runs. By default `runs` in `output`.
        progress: Called with the number of runs that are done, and their total.

    Example:
        >>> run_batch("sweep", "results", metrics=["vovu", "diversity"], workers=0).summary
        '3 runs: 3 analysed. Open ...index.html.'
    """
    asked = {"using": using, "objective": objective, "signal": signal, "maximize": maximize, "minimize": minimize}
    choice: dict[str, Any] = {name: value for name, value in asked.items() if value != _DEFAULTS.get(name)}
    Question(**choice)
    _check_counts(workers=(workers, 0), max_rows=(max_rows, 2), task_bytes=(task_bytes, 1))
    if scheduler is not None and workers is not None:
        raise InputError("A scheduler has workers of its own: give either the scheduler or a number of workers.")
    if checkpoints and not replay:
        raise InputError("Checkpoints need replay=, such as functools.partial(penult.capture.replay, model=, data=).")
    chosen = chosen_metrics(metrics)
    versions = {metric.name: metric.version for metric in chosen}
    rows = max_rows and int(max_rows)
    wishes = {"ids": keep_ids, "settings": keep_settings, "previews": keep_previews, "metadata": keep_metadata}
    keep = {f"keep_{part}": True for part, wish in wishes.items() if wish}
    job = BatchJob(versions, metrics is None, pickled(chosen), probe, layer, rows, against, choice, keep, task_bytes)
    folder = Folder(output, overwrite)
    extras = Extras(folder, [REPORT] * reports + _methods(embeddings) + _audits(audits))
    batch = _Batch(extras, scheduler, workers, progress)

    place, runs_at = _absolute(root), _absolute(replay_to or folder.path / "runs")
    found = survey_runs(place)
    batch.summaries |= {as_text(name): Summary(problems=[reason]) for name, reason in found.unusable.items()}
    targets = [Target(job, as_text(name), address) for name, address in found.runs.items()]
    replays = trainings(job, place, checkpoints, runs_at, [target.name for target in targets])
    replayed = {training.target.address: training.target for training in replays}
    targets = [target for target in targets if target.address not in replayed]  # they may lie under the root
    if not targets and not replays and not found.unusable:
        wanted = "run or checkpoint folder" if replay else "run: for checkpoints, add --model and --data"
        raise InputError(f"{shown_address(root)} holds no {wanted}.")
    with folder.claim():
        unrecorded = batch.replay(replays, replay) if replay else {}
        failed = {run.name for run in replayed.values() if run.name in unrecorded and not digest_at(run.address)}
        analysed = batch.analyse([target for target in [*targets, *replayed.values()] if target.name not in failed])
        for name, reason in unrecorded.items():
            batch.summaries.setdefault(name, Summary()).problems.insert(0, reason if keep_settings else _UNREPLAYED)
        title = as_text(shown_address(place).replace(os.sep, "/").rstrip("/").rpartition("/")[2])
        worked_on = sorted([*analysed, *failed, *map(as_text, found.unusable)])
        kind = "accuracy" if objective == "accuracy" else "loss"
        result = BatchResult(folder.path, worked_on, dict(sorted(batch.summaries.items())), kind, unrecorded)
        write_out(result, folder, title)
    return result


class _Batch:
    def __init__(
        self,
        extras: Extras,
        scheduler: Address | Client | None,
        workers: int | None,
        progress: Callable[[int, int], None] | None,
    ) -> None:
        self._folder, self._extras, self._scheduler = extras.folder, extras, scheduler
        self._worker_count = thread_count() if workers is None else int(workers)
        self._progress = progress or (lambda done, total: None)
        self.summaries: dict[str, Summary] = {}

    def replay(self, trainings: list[Training], replay: Replay) -> dict[str, str]:
        """What went wrong, by run."""
        failures: dict[str, str] = {}
        pending = [one for one in trainings if (one.state() or "") != self._folder.load(one.target.name).replayed]
        done = 0

        def record(training: Training, failure: Failure | None) -> None:
            nonlocal done
            name = training.target.name
            saved = self._folder.load(name)
            saved.replayed = None if failure else training.state()
            self._folder.save(name, saved)
            if failure:
                failures[name] = failure.reason
            self._progress(done := done + 1, len(pending))

        if pending:
            _notes.info(f"Replaying {counted(len(pending), 'checkpoint folder')}.")
            calls = (
                TaskCall(replay_folder, (one, replay, bool(self._scheduler)), partial(record, one)) for one in pending
            )
            with workers_at(self._scheduler, 0) as workers:  # several models might not fit in one machine's memory
                work_through(workers, calls)
        return failures

    def analyse(self, targets: list[Target]) -> list[str]:
        """Returns the names of the runs that needed work. If none does, no worker is started."""
        pending: list[tuple[Target, bool]] = []
        total = len(self.summaries) + len(targets)
        threads = _REMOTE_CHECKS_AT_A_TIME if any(is_remote(target.address) for target in targets) else 1
        for target, (is_current, summary) in zip(targets, map_in_order(self._earlier, targets, threads), strict=True):
            if summary:
                self.summaries[target.name] = summary
            else:
                pending.append((target, is_current))
        self._progress(len(self.summaries), total)
        under_way: dict[str, RunFlow] = {}

        def finish(name: str, summary: Summary) -> None:
            self.summaries[name] = summary
            del under_way[name]
            self._progress(len(self.summaries), total)

        def first_calls() -> Iterator[TaskCall]:
            for target, is_current in pending:
                under_way[target.name] = RunFlow(target, self._extras, partial(finish, target.name))
                yield from under_way[target.name].start(is_current)

        if pending:
            with workers_at(self._scheduler, self._worker_count) as workers:
                try:
                    work_through(workers, first_calls())
                finally:  # before a cluster's client is closed, since Ctrl-C leaves only a second
                    for flow in under_way.values():
                        flow.save_progress()
        return [target.name for target, _ in pending]

    def _earlier(self, target: Target) -> tuple[bool, Summary | None]:
        """Whether the saved outcome still holds and, if no file is missing either, its summary."""
        saved = self._folder.load(target.name)
        summary = saved.outcome.summary
        if not summary.key or summary.problems or summary.key != target.job.key(digest_at(target.address)):
            return False, None
        return True, None if self._extras.missing(target, saved) else self._extras.summary(target, saved)


def _absolute(address: Address) -> str:
    """Workers have working directories of their own."""
    return absolute_address(address).rstrip("/") or "/"


def _methods(embeddings: Iterable[str] | str) -> list[str]:
    names = [embeddings] if isinstance(embeddings, str) else list(dict.fromkeys(embeddings))
    if names:
        from ...analyze.embedding.registry import find_method

        return [find_method(name).name for name in names]
    return []


def _audits(audits: Iterable[str] | str) -> list[str]:
    names = [audits] if isinstance(audits, str) else list(dict.fromkeys(audits))
    if unknown := [name for name in names if name not in AUDITS]:
        raise InputError(f"There is no audit {unknown[0]!r}: choose from {listed(AUDITS)}.")
    return names


def _check_counts(**options: tuple[int | None, int]) -> None:
    for name, (value, least) in options.items():
        if value is not None and not (isinstance(value, Integral) and value >= least):
            raise InputError(f"{name} must be a whole number from {least} up, not {value!r}.")
