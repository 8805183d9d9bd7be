"""One Parquet file, as Embedding Atlas, DuckDB and pandas read it."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ...common.errors import InputError
from ...common.outputs import check_output, write_output
from .tables import ExportRequest, export_samples


def write_parquet(asked: ExportRequest, destination: str | None) -> str:
    if not destination or Path(destination).suffix.lower() != ".parquet":
        raise InputError("Name a file that ends in .parquet with -o, or another tool with --to.")
    check_output(destination, asked.overwrite).parent.mkdir(parents=True, exist_ok=True)
    samples = export_samples(asked)
    frame = samples.table.copy()
    frame.attrs = {}
    # A column of metadata may hold numbers in one probe and text in another.
    mixed = frame.columns[frame.dtypes == "object"]
    table = pa.Table.from_pandas(frame.astype(dict.fromkeys(mixed, "string")), preserve_index=False)
    table = table.append_column("step", pa.repeat(samples.step, len(table))) if "step" not in frame else table
    if any(samples.images):
        table = table.append_column("image", pa.array(samples.images, pa.binary()))
    vectors = pa.FixedSizeListArray.from_arrays(samples.vectors.ravel(), samples.vectors.shape[1])
    pq.write_table(table.append_column("vector", vectors), file := pa.BufferOutputStream())
    return str(write_output(destination, file.getvalue().to_pybytes(), asked.overwrite))
