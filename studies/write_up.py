"""A study's results: one Markdown page, with each table also as CSV and each figure as PNG."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..common.files import replace_file, replacing
from ..common.text import to_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAGE = "results.md"


@dataclass
class WriteUp:
    folder: Path
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    _blocks: list[str] = field(default_factory=list, repr=False)

    @property
    def markdown(self) -> str:
        return "\n\n".join(self._blocks) + "\n"

    def heading(self, title: str, level: int = 2) -> None:
        self._blocks.append(f"{'#' * level} {title}")

    def text(self, text: str) -> None:
        self._blocks.append(text)

    def table(self, name: str, table: pd.DataFrame) -> None:
        """Its index is not shown."""
        self.tables[name] = table
        replace_file(self._path("tables", f"{name}.csv"), to_csv(table).encode())
        shown, percentages = table.astype(object), table.filter(like="%")
        shown[percentages.columns] = percentages.map("{:.2f}".format, na_action="ignore")  # as the papers print them
        rows: list[Iterable[Any]] = [table.columns, ["---"] * table.shape[1], *shown.itertuples(index=False)]
        self._blocks.append("\n".join(f"| {' | '.join(map(_cell, row))} |" for row in rows))

    def figure(self, name: str, figure: Figure | None = None) -> Path:
        """Without `figure`, the caller writes the picture to the path that is returned."""
        path = self._path("figures", f"{name}.png")
        if figure:
            with replacing(path) as draft:
                figure.savefig(draft, dpi=110)
        self._blocks.append(f"![{name}](figures/{path.name})")
        return path

    def save(self) -> None:
        replace_file(self.folder / PAGE, self.markdown.encode())

    def _path(self, kind: str, name: str) -> Path:
        (self.folder / kind).mkdir(exist_ok=True)
        return self.folder / kind / name


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "-"
    if isinstance(value, float):
        return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"
    return re.sub(r"[|\[\]\n]", lambda mark: f"&#{ord(mark[0])};", html.escape(str(value), quote=False))
