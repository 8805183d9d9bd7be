"""A table of numbers that needs no pandas, whose import takes longer than VOVU over a gigabyte."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import pandas as pd


class NumberTable(NamedTuple):
    label_name: str
    labels: list[Any]  # of the rows
    columns: dict[Any, list[float]]  # NaN where there is no value
    attrs: dict[Any, Any]

    @classmethod
    def of(cls, table: pd.DataFrame) -> NumberTable:
        return cls(str(table.index.name), table.index.tolist(), table.to_dict("list"), table.attrs)

    def to_pandas(self) -> pd.DataFrame:
        import pandas as pd

        index = pd.Index(self.labels, dtype=None if self.labels else "int64", name=self.label_name)
        table = pd.DataFrame(self.columns, index, list(self.columns), dtype=float)
        table.attrs = self.attrs
        return table
