"""Reads CSV, TSV and Parquet files into a DataFrame and its labels."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import BinaryIO, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa

from gpusvm.io.dataset import MAX_COLUMNS, Dataset, listing
from gpusvm.io.fields import Column, lookalikes, tidy
from gpusvm.io.layout import Header, Record, find_delimiter, find_layout, records
from gpusvm.messages import argument

HEAD = 200  # lines that decide the delimiter and the header
BLOCK = 1 << 18  # cells held as Python strings at a time


def read_delimited(
    stream: TextIO,
    target: str | int | None,
    header: Header,
    delimiter: str | None,
    decimal: str | None,
    text_columns: Collection[str],
    verbatim: Collection[str],
    for_prediction: bool,
) -> Dataset:
    head = list(itertools.islice(stream, HEAD))
    if any("\0" in line for line in head):
        raise ValueError(
            "NUL characters; if this is text, name its encoding (" + argument("encoding") + "), such as utf-16"
        )
    if head and (declared := re.fullmatch(r'"?sep=(.)"?\n', head[0])):
        delimiter = delimiter or declared[1]
        head[0] = "\n"
    delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter or find_delimiter(head, decimal)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError(f"the delimiter must be one character other than a quote, or 'tab', not {delimiter!r}")
    notes: list[str] = []
    rows = records(itertools.chain(head, stream), delimiter)
    start = list(itertools.islice(rows, HEAD))
    names, first, has_header = find_layout(start, header, target, notes)
    _check_names(names)
    keep_empty = for_prediction or target is None
    cells, lines = _body(itertools.chain(start[first:], rows), names, keep_empty, notes)
    if not (has_header or header) and not any(cell.strip() for cell in cells[-1].unique().to_pylist()):
        names = names[:-1]  # each line ends in a delimiter

    columns = {}
    raw = {}
    for j, name in enumerate(names):
        column = Column(name or f"column {j + 1}", cells[j], lines)
        if not name and column.missing.all():
            continue
        if column.name in verbatim:
            raw[column.name] = cells[j].to_pandas()
        elif j == 0 and name in ("", "Unnamed: 0") and len(column.words) == len(lines):
            notes.append("Skipped the first column, which has no name and differs in every row, as row names.")
            continue
        if column.name in columns:
            raise ValueError(f"more than one column is named {column.name!r}")
        columns[column.name] = column
    if any(re.fullmatch(r"(?i)(grand )?totals?:?|sum|average|mean", column[-1].as_py().strip()) for column in cells):
        notes.append(f"Line {lines[-1]} looks like a row of totals; if it is, remove it.")
    label = _target(list(columns), target, for_prediction, notes)
    measured = {name: column for name, column in columns.items() if name not in text_columns}
    marks = [decimal] if decimal else sorted({c.fits[0] for c in measured.values() if len(c.fits) == 1})
    if not marks and delimiter != ";" and not any(c.fits and c.has_comma() for c in measured.values()):
        marks = ["."]
    if "," in marks and not decimal:
        notes.append("Read commas in numbers as decimal marks.")
    data = {}
    for name, column in columns.items():
        values = None
        if name in measured and not (name == label and _is_code(column)):
            values = column.numbers(marks, decimal, notes)
        data[name] = raw[name] if name in raw else column.text() if values is None else values
    frame = pd.DataFrame(data)
    if label is not None and frame[label].dtype.kind == "f":
        frame[label] = _numeric_labels(frame[label], columns[label], notes)
    return _split(frame, label, "line", lines, for_prediction, notes)


def read_parquet(
    stream: BinaryIO, target: str | int | None, text_columns: Collection[str], for_prediction: bool
) -> Dataset:
    import pyarrow.parquet as pq  # It loads every cloud's file system.

    file = pq.ParquetFile(stream)
    _check_names([tidy(name) for name in file.schema_arrow.names])
    table = file.read()
    named = zip(map(tidy, table.column_names), table.columns, strict=True)
    columns = {name: column for name, column in named if not name.startswith("__index_level_")}
    data = {}
    notes = list[str]()
    label = _target(list(columns), target, for_prediction, notes)
    for name, column in columns.items():
        if pa.types.is_nested(column.type):
            raise ValueError(f"column {name!r} holds {column.type}; each cell must be one number or one text")
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if name in text_columns or pa.types.is_temporal(column.type) or pa.types.is_binary(column.type):
            column = column.cast(pa.string())
        elif pa.types.is_decimal(column.type):
            column = column.cast(pa.float64())
        data[name] = column.to_pandas(integer_object_nulls=name == label)
    if not table.num_rows:
        raise ValueError("the file has no rows")
    return _split(pd.DataFrame(data), label, "row", np.arange(table.num_rows) + 1, for_prediction, notes)


def _check_names(names: list[str]) -> None:
    if len(names) > MAX_COLUMNS:
        raise ValueError(f"{len(names):,} columns are above a table's limit of {MAX_COLUMNS:,}; use LIBSVM's format")
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"more than one column is named {listing(repeated)}")


def _body(
    rows: Iterable[Record], names: list[str], keep_empty: bool, notes: list[str]
) -> tuple[list[pa.ChunkedArray], np.ndarray]:
    """The columns as text, and each row's line. With `keep_empty`, a row of empty fields keeps its place."""
    width = len(names)
    needed = max(j for j, name in enumerate(names) if name) + 1 if any(names) else width
    blocks = []
    cells = list[str]()
    lines = list[int]()
    empty = []
    repeats = []
    end = 0
    for line, row in rows:
        if not (row and (row[0].strip() or "".join(row).strip())):
            if not (keep_empty and (len(row) == width or width == 1)):
                continue
            row = [""] * width
            empty.append(line)
        elif row[0].strip("\ufeff ") == names[0] and width > 1 and [tidy(cell) for cell in row] == names:
            repeats.append(line)
            continue
        else:
            if len(row) != width:
                if len(row) < needed or "".join(row[width:]).strip():
                    raise ValueError(
                        f"line {line}: {len(row)} fields, but the table has {width}; "
                        "correct or remove the line, or name the delimiter (" + argument("delimiter") + ")"
                    )
                row = (row + [""] * width)[:width]
            end = len(lines) + 1
        cells += row
        lines.append(line)
        if len(cells) >= max(BLOCK, 256 * width):
            blocks.append(pa.array(cells, pa.string()))
            cells = []
    if not end:
        raise ValueError("the file has a header but no rows")
    blocks.append(pa.array(cells, pa.string()))
    if empty := [line for line in empty if line < lines[end - 1]]:
        notes.append(f"Kept rows in which every value is missing (line {listing(empty)}).")
    if repeats:
        notes.append(f"Skipped the repeated header (line {listing(repeats)}).")
    columns = [pa.chunked_array([block[j::width] for block in blocks])[:end] for j in range(width)]
    return columns, np.array(lines[:end])


def _target(names: list[str], target: str | int | None, optional: bool, notes: list[str]) -> str | None:
    """The label column's name. A whole number that is no column's name is a position."""
    if target is None:
        return None
    if isinstance(target, int) and str(target) not in names:
        if 0 < abs(target) <= len(names):
            notes.append(f"Took the labels from {(name := names[target - (target > 0)])!r}.")
            return name
        if not optional:
            raise ValueError(
                f"no column is named or numbered {target}; positions run from 1 to {len(names)}, and -1 is the last"
            )
    if (target := tidy(str(target))) in names:
        return target
    alike = [name for name in names if name.casefold() == target.casefold()]
    if len(alike) == 1:
        return alike[0]
    if optional:
        return None
    hint = (
        "; without a header, give the label's position (" + argument("target") + ")" if names[0] == "column 1" else ""
    )
    hint += (
        "; if those are several columns, name the delimiter (" + argument("delimiter") + ")" if len(names) == 1 else ""
    )
    raise ValueError(f"no column is named {target!r}; there are {listing(names, 20)}" + hint)


def _is_code(column: Column) -> bool:
    """Whether labels would lose something as numbers: leading zeros, digits beyond a double's, or the word itself."""
    words = column.words.filter(~column.missing).to_pylist()
    if any(re.fullmatch(r"0\d+|[+-]?\d{16,}", word) for word in words):
        return True
    return len(words) <= 10 and any(word.isalpha() for word in words)


def _numeric_labels(labels: pd.Series, column: Column, notes: list[str]) -> pd.Series:
    words = set(column.words.filter(~column.blank).to_pylist())
    if len(words) > labels.nunique():
        notes.append(f"Labels in {column.name!r} that are the same number, as 1 and 1.0 are, count as one label.")
    return labels.astype("Int64") if all(re.fullmatch(r"[+-]?\d+", word) for word in words) else labels


def _split(
    frame: pd.DataFrame, target: str | None, unit: str, places: np.ndarray, for_prediction: bool, notes: list[str]
) -> Dataset:
    """Takes the labels out of the table."""
    y = None
    if target is not None:
        labels = frame.pop(target)
        absent = (labels.isna() | labels.isin([""])).to_numpy()
        which = f"{absent.sum():,} of {len(absent):,} rows ({unit} {listing(places[absent])})"
        if absent.any() and for_prediction:
            notes.append(f"The label {target!r} is missing in {which}.")
        elif absent.all():
            raise ValueError(f"the label column {target!r} is empty")
        else:
            if absent.any():
                notes.append(f"Skipped {which} in which the label {target!r} is missing.")
                frame = frame[~absent].reset_index(drop=True)
            y = np.array(labels[~absent].tolist())
            if y.dtype.kind == "U" and (alike := lookalikes(labels[~absent].unique())):
                notes.append(f"Labels that differ only in case or a final period stay apart: {listing(alike)}.")
    if not frame.shape[1]:
        raise ValueError("the table has no columns to learn from")
    frame.attrs["target"] = target
    return Dataset(frame, y, None, False, None, notes)
