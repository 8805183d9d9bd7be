"""Reads a data set's rows from a file, or from a folder that `datasets` saved."""

import csv
import io
import json
import re
from pathlib import Path
from typing import Any

import pandas as pd

from .errors import InputError
from .text_files import DELIMITERS, MAX_TEXT_BYTES, has_decimal_commas, parse_json, read_text, split_cells

# No leading zeros: 007 is a name.
_PLAIN_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]{0,14})(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_NOT_A_NUMBER = {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL"}


def read_table(path: Path) -> pd.DataFrame:
    """The rows of a CSV, TSV, JSON Lines, Parquet or text file, or of a saved data set.

    The cells of a CSV or TSV file stay text, and a text file is the one column `text`. `attrs["class_names"]` has the
    names of each column that `datasets` declared to be class numbers.
    """
    read = _read_arrow if path.is_dir() else _READERS.get(path.suffix.lower())
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not read:
        raise InputError(f"{path} is not a table: give one of {', '.join(_READERS)}.")
    table = read(path)
    if table.empty:
        raise InputError(f"{path} has no rows.")
    if table.columns.has_duplicates:
        raise InputError(f"{path} has two columns named {table.columns[table.columns.duplicated()][0]!r}: rename one.")
    return table


def is_table(path: Path) -> bool:
    return (path / "state.json").is_file() if path.is_dir() else path.suffix.lower() in _READERS


def saved_splits(folder: Path) -> dict[str, Path]:
    """The data sets of a saved `DatasetDict`, by name. None for any other path."""
    index = folder / "dataset_dict.json"
    try:
        return (
            {name: folder / Path(name).name for name in parse_json(read_text(index))["splits"]}
            if index.exists()
            else {}
        )
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{index} is damaged: save the data set again.") from None


def cells_of(column: pd.Series) -> list[Any]:
    """Python's own values: None for a blank, and numbers for text in which every other cell is one."""
    cells = [None if blank else cell for cell, blank in zip(column.tolist(), column.isna(), strict=True)]
    cells = [cell.strip() or None if isinstance(cell, str) else cell for cell in cells]
    numbers = [None if isinstance(cell, str) and cell in _NOT_A_NUMBER else cell for cell in cells]
    # Only beside semicolons is 1,3 surely a number, and not a list of two classes.
    if column.attrs.get("delimiter") == ";" and has_decimal_commas(filter(None, numbers)):
        numbers = [cell and cell.replace(",", ".") for cell in numbers]
    known = [cell for cell in numbers if cell is not None]
    if known and all(isinstance(cell, str) and _PLAIN_NUMBER.fullmatch(cell) for cell in known):
        return [cell and (int(cell) if cell.lstrip("+-").isdecimal() else float(cell)) for cell in numbers]
    return cells


def _read_delimited(path: Path) -> pd.DataFrame:
    text = read_text(path).lstrip("\n")
    header = text.partition("\n")[0]
    delimiter = "\t" if path.suffix.lower() == ".tsv" else max(DELIMITERS, key=lambda d: len(split_cells(header, d)))
    # Tab-separated corpora, such as GLUE's, leave quotation marks as they are. A program that quotes does so strictly.
    csv.field_size_limit(MAX_TEXT_BYTES)
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE) if delimiter == "\t" else (csv.QUOTE_MINIMAL,):
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, quoting=quoting, strict=True)
        try:
            names, rows = [name.strip() for name in next(reader, [])], []
            for row in reader:
                if len(row) < 2 and not "".join(row).strip():
                    continue
                if len(row) != len(names):
                    raise csv.Error(f"{len(row)} cells under a header of {len(names)}")
                rows.append(row)
        except csv.Error as error:
            problem = f"Cannot read line {reader.line_num:,} of {path} ({error}): check its quotes and delimiters."
        else:
            table = _named_cells(path, pd.DataFrame(rows, columns=names, dtype=object))
            table.attrs["delimiter"] = delimiter
            return table
    raise InputError(problem)


def _named_cells(path: Path, table: pd.DataFrame) -> pd.DataFrame:
    """Without the row numbers that pandas puts first, and the empty rows and columns that spreadsheets leave."""
    is_filled, is_named = table.to_numpy() != "", table.columns != ""
    if is_filled[:, 1:][:, ~is_named[1:]].any():
        raise InputError(f"The first line of {path} does not name every column: put the header there.")
    return table.loc[is_filled[:, is_named].any(axis=1), is_named]


def _read_json(path: Path) -> pd.DataFrame:
    text = read_text(path)
    is_list = text.lstrip().startswith("[")
    rows: list[Any] = []
    for number, line in enumerate([text] if is_list else text.split("\n"), 1):
        try:
            found = parse_json(line) if is_list else [parse_json(line)] if line.strip() else []
            if not all(isinstance(row, dict) for row in found):
                raise ValueError("a row is not an object")
        except ValueError as error:
            raise InputError(f"Cannot read line {number:,} of {path} ({error}): put one object on each line.") from None
        rows += found
    return pd.DataFrame(rows, dtype=object)


def _read_lines(path: Path) -> pd.DataFrame:
    text = read_text(path)
    return pd.DataFrame({"text": text.removesuffix("\n").split("\n") if text else []}, dtype=object)


def _read_arrow(path: Path) -> pd.DataFrame:
    """A saved data set is mapped into memory, not copied."""
    import pyarrow as pa
    from pyarrow import parquet

    try:
        if path.is_dir():
            names = [Path(file["filename"]).name for file in parse_json(read_text(path / "state.json"))["_data_files"]]
            rows = pa.concat_tables(pa.ipc.open_stream(pa.memory_map(str(path / name))).read_all() for name in names)
        else:
            rows = parquet.read_table(path)
        features = json.loads((rows.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features")
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"Cannot read {path} ({error!s:.200}): save it again.") from None
    table = rows.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
    items = {name: kind.get("feature", kind) for name, kind in (features or {}).items() if isinstance(kind, dict)}
    table.attrs["class_names"] = {
        name: kind["names"] for name, kind in items.items() if kind.get("_type") == "ClassLabel"
    }
    return table


_READERS = {
    ".csv": _read_delimited,
    ".tsv": _read_delimited,
    ".jsonl": _read_json,
    ".json": _read_json,
    ".parquet": _read_arrow,
    ".txt": _read_lines,
}
