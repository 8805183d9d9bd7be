"""The files that are made for each run on request: a report, and embeddings and audits of the step to keep."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from ...analyze.cache import cache_key
from ...store import slug
from . import tasks
from .folder import Folder, MadeFiles, Saved
from .job import Target
from .outcome import Summary

REPORT = "report"


@dataclass(frozen=True)
class Extra:
    title: str
    files: MadeFiles
    task: Callable[..., Any]
    arguments: tuple[Any, ...]


def _extra(title: str, target: Target, saved: Saved) -> Extra:
    job, summary, name = target.job, saved.outcome.summary, slug(target.name)

    def files(paths: list[str], *depends_on: Any) -> MadeFiles:
        return MadeFiles(paths, cache_key(job.code, summary.digest, job.keep, depends_on), [*job.keep])

    if title == REPORT:
        own_metrics = [metric for metric in job.metrics.items() if metric[1]]
        return Extra(title, files([f"reports/{name}.html"], own_metrics, job.choice), tasks.report, (saved.entries,))
    step = summary.verdict.get("step")
    if title in tasks.AUDITS:
        return Extra(title, files([f"audits/{name}.{title}.csv"], job.probe_layer, step), tasks.audit, (title, step))
    paths = [f"embeddings/{name}.{title}.{format}" for format in tasks.EMBEDDING_FORMATS]
    return Extra(title, files(paths, job.probe_layer, step), tasks.embed, (title, step))


@dataclass(frozen=True)
class Extras:
    folder: Folder
    titles: Sequence[str]  # of those that were asked for: `REPORT`, audits and embedding methods

    def _is_done(self, extra: Extra, saved: Saved) -> bool:
        paths = extra.files.paths
        return saved.files.get(extra.title) == extra.files and all((self.folder.path / x).is_file() for x in paths)

    def missing(self, target: Target, saved: Saved) -> list[Extra]:
        wanted = (_extra(title, target, saved) for title in self.titles if saved.outcome.summary.steps)
        return [extra for extra in wanted if not self._is_done(extra, saved)]

    def write(self, extra: Extra, contents: list[bytes], saved: Saved) -> None:
        for path, content in zip(extra.files.paths, contents, strict=True):
            self.folder.write(path, content)
        saved.files[extra.title] = extra.files

    def withdraw(self, target: Target, saved: Saved) -> None:
        """Delete the files that hold more of the run than this batch may hand on."""
        for title, files in list(saved.files.items()):
            if set(files.kept) - target.job.keep.keys():
                for path in saved.files.pop(title).paths:
                    (self.folder.path / path).unlink(missing_ok=True)

    def summary(self, target: Target, saved: Saved) -> Summary:
        """The run's summary, with all its files that are up to date, whichever batch made them."""
        made = (_extra(title, target, saved) for title in sorted(saved.files, key=lambda each: (each != REPORT, each)))
        links = {extra.title: extra.files.paths[0] for extra in made if self._is_done(extra, saved)}
        summary = saved.outcome.summary
        return msgspec.structs.replace(summary, links=links, problems=[*summary.problems])
