"""The page that ranks the runs: one file, with no script, that loads nothing."""

from collections.abc import Iterable, Mapping
from html import escape
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import quote

import pandas as pd

from ...analyze.ranking.comparison import Comparison
from ...common.text import printable
from ...common.wording import counted
from .folder import TABLES
from .outcome import Summary

_SKETCH_WIDTH, _SKETCH_HEIGHT = 110, 24
_MOST_NOTES = 20


class _Markup(str):
    """Text that is HTML already. All other text is escaped."""


def _tag(name: str, *children: str, **attributes: Any) -> _Markup:
    opening = "".join(f' {key.rstrip("_")}="{escape(str(value))}"' for key, value in attributes.items())
    inside = "".join(child if isinstance(child, _Markup) else escape(printable(child)) for child in children)
    return _Markup(f"<{name}{opening}>{inside}</{name}>")


def index_page(title: str, summaries: Mapping[str, Summary], compared: Comparison | None) -> str:
    troubled = {name: summary for name, summary in summaries.items() if summary.problems}
    lead = [f"{counted(len(summaries), 'run')}. "]
    lead += [_tag("a", f"{len(troubled):,} with problems", href="#problems", class_="bad"), ". "] * bool(troubled)
    downloads = [_tag("a", name, href=name) for name in TABLES]
    parts = [_tag("header", _tag("h1", title), _tag("p", *lead), _tag("nav", *downloads))]
    parts += [_comparison("Ranking", compared, summaries)] if compared else []
    if troubled:
        rows = (
            [_tag("th", name), _tag("td", each.status, class_="bad"), _tag("td", _list(each.problems)), _links(each)]
            for name, each in troubled.items()
        )
        table = _table(["Run", "Status", "Problem", ""], rows)
        parts.append(_tag("section", _tag("h2", "Problems"), table, id="problems"))
    page = Template(Path(__file__).with_name("index.html").read_text(encoding="utf-8"))
    return page.substitute(title=_tag("title", f"{title} · Penult"), body="\n".join(parts))


def _comparison(heading: str, comparison: Comparison, summaries: Mapping[str, Summary]) -> _Markup:
    scores = [str(name) for name in comparison.ranking.select_dtypes("float")]
    rows = (
        _run_row(str(name), row["rank"], [row[score] for score in scores], summaries[str(name)])
        for name, row in comparison.ranking.to_dict("index").items()
    )
    columns = ["Rank", "Run", "Keep", "Evidence", "State", "Confidence", *scores, ""]
    parts = [_tag("h2", heading), _tag("p", comparison.summary), _list(comparison.notes), _table(columns, rows)]
    if len(agreement := comparison.agreement):
        rows = ([_tag("th", str(signal)), *map(_number, values)] for signal, *values in agreement.itertuples())
        question = _tag("summary", "Which signals put these runs in the order of their test scores?")
        parts.append(_tag("details", question, _table(["Signal", *agreement.columns], rows)))
    return _tag("section", *parts)


def _run_row(name: str, rank: Any, scores: list[float], summary: Summary) -> list[_Markup]:
    verdict = summary.verdict
    flag = [_tag("a", summary.status, href="#problems", class_="bad flag")] if summary.problems else []
    details = _tag("details", _tag("summary", name, *flag), _tag("p", summary.sentence), _list(summary.notes))
    return [
        _number(rank),
        _tag("th", details),
        _tag("td", f"{summary.step_unit} {verdict['step']}", _tag("small", verdict["checkpoint"] or ""), class_="keep"),
        _tag("td", _sketch(summary.curve, verdict["step"])),
        _tag("td", verdict["state"], class_=verdict["state"].replace(" ", "-")),
        _tag("td", verdict["confidence"]),
        *map(_number, scores),
        _links(summary),
    ]


def _links(summary: Summary) -> _Markup:
    return _tag("td", _tag("nav", *(_tag("a", title, href=quote(path)) for title, path in summary.files.items())))


def _number(value: Any) -> _Markup:
    text = "" if pd.isna(value) else f"{value:.4g}" if isinstance(value, float) else str(value)
    return _tag("td", text, class_="number")


def _list(notes: Iterable[str]) -> _Markup:
    notes = list(notes)
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES - 1 :] = [f"And {len(notes) - _MOST_NOTES + 1:,} more."]
    return _tag("ul", *(_tag("li", note) for note in notes))


def _table(columns: Iterable[str], rows: Iterable[list[_Markup]]) -> _Markup:
    head = _tag("thead", _tag("tr", *(_tag("th", column, scope="col") for column in columns)))
    return _tag("div", _tag("table", head, _tag("tbody", *(_tag("tr", *row) for row in rows))), class_="scrolls")


def _sketch(curve: list[tuple[int, float]], chosen: int) -> str:
    """The curve that made the choice, with a dot at the step to keep."""
    if len(curve) < 2:
        return ""
    steps, values = zip(*curve, strict=True)
    high, span = max(values), max(values) - min(values) or 1
    points = {
        step: (
            f"{(step - steps[0]) / (steps[-1] - steps[0]) * _SKETCH_WIDTH:.1f}",
            f"{(high - value) / span * _SKETCH_HEIGHT:.1f}",
        )
        for step, value in curve
    }
    line = _tag("polyline", points=" ".join(map(",".join, points.values())))
    dot = [_tag("circle", cx=points[chosen][0], cy=points[chosen][1], r=3)] if chosen in points else []
    return _tag("svg", line, *dot, width=_SKETCH_WIDTH, height=_SKETCH_HEIGHT, **{"aria-hidden": "true"})
