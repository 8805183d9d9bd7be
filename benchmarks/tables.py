"""How every benchmark prints its results: as Markdown, ready for docs/benchmarks.md."""

from collections.abc import Iterable, Mapping


def show(rows: Iterable[Mapping[str, object]], title: str = "") -> None:
    """Print one table. Its columns are the rows' keys, and floats get three significant digits."""
    rows = list(rows)
    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [columns, ["---"] * len(columns), *([_cell(row.get(key, "")) for key in columns] for row in rows)]
    print(f"{title}\n\n" * bool(title) + "".join(f"| {' | '.join(line)} |\n" for line in lines), flush=True)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)
