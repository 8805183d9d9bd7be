"""The order of one run's tasks, and what is saved after each."""

import time
from collections.abc import Callable
from functools import partial

from . import tasks
from .extras import Extra, Extras
from .job import Entries, Target
from .outcome import Outcome, Summary
from .scheduling import TaskCall
from .tasks import Failure, Progress

# A client that is killed loses at most this much of a long run's finished steps.
_SAVE_EVERY_SECONDS = 5


class RunFlow:
    """Begin, measure the pieces, conclude, and make the extra files. Each stage gives the calls of the next."""

    def __init__(self, target: Target, extras: Extras, finish: Callable[[Summary], None]) -> None:
        self._target, self._extras, self._finish = target, extras, finish
        self._saved = extras.folder.load(target.name)
        self._saved_at = time.monotonic()
        self._waiting = 0  # for so many calls of this stage
        self._has_progress = False
        self._failure: Failure | None = None
        self._problems: list[str] = []

    def start(self, is_current: bool) -> list[TaskCall]:
        """A run whose saved outcome `is_current` only gets the files that it lacks."""
        self._extras.withdraw(self._target, self._saved)
        if is_current:
            return self._make_files()
        return [TaskCall(tasks.begin, (self._target, self._saved.entries), self._take_progress)]

    def _take_progress(self, progress: Progress | Failure) -> list[TaskCall]:
        saved, self._has_progress = self._saved, True
        if isinstance(progress, Failure):
            saved.outcome = Outcome(Summary(problems=[progress.reason]))
        elif progress.outcome:
            saved.entries, saved.outcome = progress.entries, progress.outcome  # without the entries that are obsolete
        else:
            saved.add(progress.entries)
            self._waiting = len(progress.pieces)
            return [TaskCall(tasks.measure, (self._target, piece), self._take_steps) for piece in progress.pieces]
        return self._make_files()

    def _take_steps(self, found: Entries | Failure) -> list[TaskCall]:
        if isinstance(found, Failure):
            self._failure = self._failure or found
        else:
            self._saved.add(found)
        if not self._was_last():
            return []
        if self._failure:
            return self._take_progress(self._failure)
        return [TaskCall(tasks.conclude, (self._target, self._saved.entries), self._take_progress)]

    def _make_files(self) -> list[TaskCall]:
        missing = self._extras.missing(self._target, self._saved)
        self._waiting, self._has_progress = len(missing), True
        if not missing:
            self._end()
        return [
            TaskCall(each.task, (self._target, *each.arguments), partial(self._take_files, each)) for each in missing
        ]

    def _take_files(self, extra: Extra, contents: list[bytes] | Failure) -> None:
        if isinstance(contents, Failure):
            self._problems.append(f"No {extra.title}. {contents.reason}")
        else:
            self._extras.write(extra, contents, self._saved)
        if self._was_last():
            self._end()

    def _was_last(self) -> bool:
        if time.monotonic() - self._saved_at > _SAVE_EVERY_SECONDS:
            self._save()
        self._waiting -= 1
        return not self._waiting

    def _end(self) -> None:
        self._save()
        summary = self._extras.summary(self._target, self._saved)
        summary.problems += sorted(self._problems)
        self._finish(summary)

    def save_progress(self) -> None:
        """When the batch stops early. A run has none until its first task is back."""
        if self._has_progress:
            self._save()

    def _save(self) -> None:
        self._extras.folder.save(self._target.name, self._saved)
        self._saved_at = time.monotonic()
