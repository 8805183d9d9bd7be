"""The files that are made for each run on request: a report, and embeddings of the step to keep."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from ...analyze.cache import cache_key
from ...store import slug
from . import tasks
from .folder import Folder, Saved
from .job import Target
from .outcome import Summary


@dataclass(frozen=True)
class Extra:
    title: str
    paths: list[str]  # the index page links to the first
    key: str  # of all that the files depend on
    task: Callable[..., Any]
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class Extras:
    folder: Folder
    embeddings: Sequence[str]
    reports: bool

    def _wanted(self, target: Target, saved: Saved) -> Iterator[Extra]:
        job, summary, name = target.job, saved.outcome.summary, slug(target.name)
        if not summary.steps:
            return
        if self.reports:
            key = cache_key(job.code, summary.digest, [own for own in job.metrics.items() if own[1]])
            yield Extra("report", [f"reports/{name}.html"], key, tasks.report, (saved.entries,))
        step = summary.verdict.get("step")
        for method in self.embeddings:
            paths = [f"embeddings/{name}.{method}.{format}" for format in tasks.EMBEDDING_FORMATS]
            key = cache_key(job.code, summary.digest, job.probe_layer, step)
            yield Extra(method, paths, key, tasks.embed, (method, step))

    def _is_done(self, extra: Extra, saved: Saved) -> bool:
        return all(saved.files.get(path) == extra.key and (self.folder.path / path).is_file() for path in extra.paths)

    def missing(self, target: Target, saved: Saved) -> list[Extra]:
        return [extra for extra in self._wanted(target, saved) if not self._is_done(extra, saved)]

    def write(self, extra: Extra, contents: list[bytes], saved: Saved) -> None:
        for path, content in zip(extra.paths, contents, strict=True):
            self.folder.write(path, content)
            saved.files[path] = extra.key

    def summary(self, target: Target, saved: Saved) -> Summary:
        """The run's summary, with the files that are wanted and up to date."""
        files = {each.title: each.paths[0] for each in self._wanted(target, saved) if self._is_done(each, saved)}
        summary = saved.outcome.summary
        return msgspec.structs.replace(summary, files=files, problems=[*summary.problems])
