"""A batch's index: the viewer's ranking, with links to each run's files in place of its data."""

from collections.abc import Mapping, Sequence
from urllib.parse import quote

from ... import analyze
from ...common.text import to_json
from ..views.checkpoints.verdict import comparison_data
from ..views.plain import Data
from .page import json_block, report_page

_UNRANKED: Data = {"ranking": [], "agreement": [], "summary": "No run has a verdict."}


def index_html(
    title: str, comparison: "analyze.Comparison | None", details: Mapping[str, Data], tables: Sequence[str] = ()
) -> str:
    """One file that loads nothing.

    Args:
        title: What the runs are.
        comparison: None if no run has a verdict.
        details: For every run, any of `links` (relative paths by title), `problems`, `notes`, `summary`, and `curve`
            (pairs of a step and a value). A link to an .html file is the way into the run.
        tables: Files beside the page to link to.
    """
    linked = {
        name: each | {"links": {title: quote(path) for title, path in each.get("links", {}).items()}}
        for name, each in details.items()
    }
    answer = (comparison_data(comparison) if comparison else _UNRANKED) | {"details": linked, "tables": tables}
    entry = {"view": "comparison", "parameters": {"run": [*details]}, "id": "ranking-data"}
    index = {"title": title, "runs": [*details], "isIndex": True, "entries": [entry]}
    blocks = [json_block("report-index", to_json(index)), json_block("ranking-data", to_json(answer))]
    return report_page(title, blocks, has_charts=False)
