"""What a batch returns, and the files that show it. A rerun with nothing new needs neither pandas nor Arrow."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from ...common.text import to_csv
from ...common.wording import counted
from ...store import checksum
from .folder import INDEX, TABLES, Folder
from .outcome import Summary

if TYPE_CHECKING:
    import pandas as pd

    from ...analyze.ranking.comparison import Comparison


@dataclass(frozen=True)
class BatchResult:
    """What `run_batch` found and wrote.

    Attributes:
        folder: Where the results are. Its index.html shows them.
        analysed: The runs that this call worked on. The others were up to date.

    Example:
        >>> done = run_batch("sweep", "results", metrics="vovu", workers=0)
        >>> done.problems, len(done.ranking)
        ({}, 3)
        >>> vovu = done.table().query("kind == 'metric' and name == 'vovu'")
        >>> vovu.pivot(index="step", columns="run", values="value").shape
        (6, 3)
    """

    folder: Path
    analysed: list[str]
    _runs: Mapping[str, Summary] = field(repr=False)
    _kind: str = field(repr=False)
    _unreplayed: Mapping[str, str] = field(repr=False)  # the reasons in full, each in place of its run's first problem

    @cached_property
    def problems(self) -> dict[str, list[str]]:
        """By run. Empty if all went well."""
        troubled = {name: run.problems for name, run in self._runs.items() if run.problems}
        return troubled | {name: [reason, *troubled[name][1:]] for name, reason in self._unreplayed.items()}

    @cached_property
    def comparison(self) -> Comparison | None:
        """As from `compare`, with its summary and notes. None if no run has a verdict."""
        from .ranking import comparison

        return comparison(self._runs)

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """A row for each run, as in ranking.csv."""
        from .ranking import ranking_table

        return ranking_table(self._runs, self.comparison, f"test_{self._kind}")

    def table(self) -> pd.DataFrame:
        """All results as one long table, read from results.parquet. A row holds one `value` or one `text`.

        Its other columns are `run`, `kind`, `name`, `statistic` and `step`. By `kind`:

        - "metric" and "series": `name` is the metric or series, with a row for each `step`.
        - "correlation": `name` is the signal, and `statistic` is "against" or a column of `correlate`.
        - "verdict": `name` is step, checkpoint, state, since, confidence, evidence, regret, first_good or last_good.
        - "ranking": `name` is rank, p_best, group, ranked_by or score.
        - "problem": `name` is "partial" or "failed", and `text` says why.
        """
        import pandas as pd

        return pd.read_parquet(self.folder / "results.parquet").astype({"step": "Int64"})

    @property
    def summary(self) -> str:
        """One line that counts each run once."""
        failed = {name for name, run in self._runs.items() if run.status == "failed"}
        fresh = set(self.analysed) - failed
        partial = sum(self._runs[name].status == "partial" for name in fresh)
        parts = [f"{len(fresh):,} analysed" + f" ({partial:,} only in part)" * bool(partial)]
        others = {"up to date": len(self._runs) - len(fresh) - len(failed), "failed": len(failed)}
        parts += [f"{count:,} {state}" for state, count in others.items() if count]
        return f"{counted(len(self._runs), 'run')}: {', '.join(parts)}. Open {self.folder / INDEX}."


def write_out(result: BatchResult, folder: Folder, title: str) -> None:
    runs = result._runs
    contents = checksum(msgspec.msgpack.encode([title, result._kind, runs]))
    if folder.shows(contents):
        return
    from ..viewer.index import index_html
    from .results_table import write_results

    shown = ("links", "problems", "notes", "summary", "curve")
    details = {name: {part: getattr(run, part) for part in shown} for name, run in runs.items()}
    with folder.showing(contents):
        write_results(folder, runs, result.ranking)
        folder.write("ranking.csv", to_csv(result.ranking).encode())
        folder.write(INDEX, index_html(title, result.comparison, details, TABLES).encode())
