"""Writes the tidy table, a few runs at a time."""

from collections.abc import Iterator, Mapping

import msgspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ...common.files import replacing
from ...common.text import to_csv
from .folder import Folder
from .outcome import Row, Summary, cell
from .ranking import PLACE_COLUMNS

_SCHEMA = pa.schema(
    dict.fromkeys(("run", "kind", "name", "statistic"), pa.string())
    | {"step": pa.int64(), "value": pa.float64(), "text": pa.string()}
)
_ROWS_AT_A_TIME = 2**15


def write_results(folder: Folder, summaries: Mapping[str, Summary], ranking: pd.DataFrame) -> None:
    with (
        replacing(folder.path / "results.parquet") as parquet_path,
        replacing(folder.path / "results.csv") as csv_path,
        pq.ParquetWriter(parquet_path, _SCHEMA, compression="zstd") as parquet,
        open(csv_path, "w", encoding="utf-8", newline="") as csv,
    ):
        csv.write(",".join(_SCHEMA.names) + "\n")
        for table in _tables(folder, summaries, ranking):
            parquet.write_table(table)
            frame = table.to_pandas(strings_to_categorical=True, types_mapper={pa.int64(): pd.Int64Dtype()}.get)
            csv.write(to_csv(frame).partition("\n")[2])


def _tables(folder: Folder, summaries: Mapping[str, Summary], ranking: pd.DataFrame) -> Iterator[pa.Table]:
    places = ranking[PLACE_COLUMNS].dropna(subset="rank").to_dict("index")
    names: list[str] = []
    rows: list[Row] = []
    for count, (name, summary) in enumerate(summaries.items(), 1):
        if summary.steps:
            rows += msgspec.msgpack.decode(folder.load(name).outcome.rows)
        rows += (row for key, value in places.get(name, {}).items() for row in cell("ranking", str(key), None, value))
        rows += (("problem", summary.status, None, None, None, problem) for problem in summary.problems)
        names += [name] * (len(rows) - len(names))
        if rows and (len(rows) >= _ROWS_AT_A_TIME or count == len(summaries)):
            yield pa.table([names, *zip(*rows, strict=True)], _SCHEMA)
            names, rows = [], []
