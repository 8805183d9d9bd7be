"""The viewer and its data as one HTML file."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...analyze.embedding.checks import whole_number
from ...analyze.wide_rows import keeping_products
from ...common.errors import InputError, PenultError
from ...common.outputs import check_output, write_output
from ...common.text import to_json
from ...store import Address, Run, SharedRun, StorageError, require_local, shared_view
from ..views.plain import Data, Progress, part_of
from ..views.registry import all_views
from ..views.report_scope import ReportScope, shown_layers
from ..views.steps import MAX_STEPS
from .naming import Runs, as_text, explain, open_by_name
from .page import GENERATOR, json_block, packed_block, report_page
from .side_by_side import side_by_side

log = logging.getLogger("penult")

Names = str | Sequence[str] | None

_COMPRESS_FROM_BYTES = 20_000


def write_report(runs: Runs, path: Address, *, overwrite: bool = False, **options: Any) -> Path:
    """Write the viewer for one run or several as an HTML file, and return its path.

    Args:
        runs: Runs or their addresses. A mapping gives them names of your own.
        path: A file that ends in .html. An earlier report is replaced only by a whole new one.
        overwrite: Replace a file that is not a report, too.
        options: Those of `report_html`.

    Example:
        >>> write_report({"slow": "sweep/lr-0.002.zarr", "fast": "sweep/lr-0.05.zarr"}, "two.html", methods=[])
    """
    require_local(path, "A report")
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write a report to {path}: name a file that ends in .html.")
    path = check_output(path, overwrite, GENERATOR.encode())
    path.parent.mkdir(parents=True, exist_ok=True)  # fails before the work, not after it
    return write_output(path, report_html(runs, **options).encode(), overwrite, GENERATOR.encode())


@keeping_products()
def report_html(
    runs: Runs,
    *,
    methods: Names = None,
    probes: Names = None,
    layers: Names = None,
    frames: int | None = None,
    keep_ids: bool = False,
    keep_settings: bool = False,
    keep_previews: bool = False,
    keep_metadata: bool = False,
    using: str = "auto",
    objective: str = "loss",
    signal: str | None = None,
    maximize: str | None = None,
    minimize: str | None = None,
    title: str | None = None,
    progress: Progress | None = None,
) -> str:
    """The report's text. It holds only what a shared copy of each run would.

    Args:
        runs: Runs or their addresses. A mapping gives them names of your own.
        methods: The embeddings to include. By default PCA, and for up to four runs t-SNE of the main layer.
        probes, layers: What to show. By default the main layer's probes, then other layers, up to six pairs in all.
        frames: The most steps that each method embeds, from 2 to 200. By default as many as fit.
        keep_ids: Keep the real sample ids and, where rows are tokens, their labels and order, which spell the text.
        keep_settings: Keep free text in the settings, and in the names of checkpoints.
        keep_previews: Keep the samples' texts and thumbnails.
        keep_metadata: Keep the samples' metadata.
        using, objective, signal, maximize, minimize: How the step to keep is chosen, as in `best_step`.
        title: By default the runs' names.
        progress: Called with the work done and its total.

    Example:
        >>> html = report_html("run.zarr", methods="pca", probes="test", layers="penultimate")
    """
    if frames is not None:
        whole_number("frames", frames, 2, MAX_STEPS)
    opened = [
        shared_view(
            run,
            name=name,
            keep_ids=keep_ids,
            keep_text=keep_ids,
            keep_settings=keep_settings,
            keep_previews=keep_previews,
            keep_metadata=keep_metadata,
        )
        for name, run in open_by_name(runs).items()
    ]
    if not any(run.steps for run in opened):
        raise InputError(f"{opened[0].name} has no steps yet, so there is nothing to report.")
    methods, probes, layers = ([names] if isinstance(names, str) else names for names in (methods, probes, layers))
    shown, answers = shown_layers(opened, probes, layers), _Answers(opened)
    choosing = {"using": using, "objective": objective, "signal": signal, "maximize": maximize, "minimize": minimize}
    verdicts = [answers.answer(answers.ask("verdict", choosing, [run])) for run in opened]
    if (signal or maximize or minimize) and not any(verdicts):
        raise InputError(answers.entries[0]["error"])
    for index, (run, verdict) in enumerate(zip(opened, verdicts, strict=True)):
        kept, shares = verdict["step"] if verdict else None, max(1, sum(map(len, shown)))
        with run.keeping_chunks():
            scope = ReportScope(run, shown[index], shares, len(opened), methods, frames, kept)
            _answer_all(scope, answers, part_of(progress, index, len(opened)))
    names = [run.name for run in opened]
    if len(opened) > 1:
        answers.answer(answers.ask("comparison", choosing, opened))
    title = title and as_text(title)
    contents = to_json({"title": title, "runs": names, "entries": answers.entries})
    blocks = [json_block("report-index", contents), *filter(None, answers.blocks)]
    return report_page(title or (", ".join(names) if len(names) <= 3 else f"{len(names)} runs"), blocks)


def _answer_all(scope: ReportScope, answers: "_Answers", progress: Progress) -> None:
    # Now, since SciPy's parts import each other, which is not safe from two threads at once.
    import scipy.linalg
    import scipy.special  # noqa: F401

    own: list[int] = []
    beside: list[int] = []
    is_local = scope.run.requests_at_once == 1  # of a remote run, both threads would fetch the same chunks
    for name, view in all_views().items():
        for options in view.in_report(scope):
            # A layer's totals are mostly matrix products, which fill the cores that the rest leaves idle.
            tasks = beside if is_local and view.is_totals and "layer" in options else own
            tasks.append(answers.ask(name, options, [scope.run]))
    side_by_side(answers.answer, own, beside, progress)


class _Answers:
    """A question that a run cannot answer leaves its reason in the report, and the other panels as they are."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._addresses = {run.name: run.location for run in runs}
        self._damaged: set[tuple[str, int]] = set()
        self._questions: list[tuple[str, Data, Sequence[SharedRun]]] = []
        self.entries: list[Data] = []
        self.blocks: list[str] = []

    def ask(self, view: str, options: Data, runs: Sequence[SharedRun]) -> int:
        """Gives the question its number, so that the file is the same in whichever order they are answered."""
        names = [run.name for run in runs]
        self._questions.append((view, options, runs))
        self.entries.append({"view": view, "parameters": {"run": names if names[1:] else names[0], **options}})
        self.blocks.append("")
        return len(self.entries) - 1

    def answer(self, number: int, progress: Progress = lambda done, total: None) -> Data | None:
        (view, options, runs), entry = self._questions[number], self.entries[number]
        try:
            asked = all_views()[view]
            found = asked.answer([run.for_totals if asked.is_totals else run for run in runs], progress, **options)
        except PenultError as error:
            if isinstance(error, StorageError):  # not the run's own answer: a later attempt may succeed
                raise
            entry["error"] = explain(error, self._addresses)
            return None
        for step in sorted({(runs[0].name, step) for step in found.get("damaged", ())} - self._damaged):
            self._damaged.add(step)
            log.warning("%s is damaged at step %s, which the report leaves out.", *step)
        entry["id"], body = f"answer-{number}", to_json(found)
        self.blocks[number] = (json_block if len(body) < _COMPRESS_FROM_BYTES else packed_block)(entry["id"], body)
        return found
