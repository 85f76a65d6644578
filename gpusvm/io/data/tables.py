"""Reads CSV, TSV and Parquet files into a DataFrame and its labels."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa

from gpusvm.io.data.dataset import MAX_COLUMNS, NUL_CHARACTERS, Dataset, listing
from gpusvm.io.data.fields import Column, lookalikes, tidy
from gpusvm.io.data.layout import HEAD, Header, Record, find_delimiter, find_layout, records
from gpusvm.messages import argument

BLOCK = 1 << 18  # cells held as Python strings at a time


class Wanted(NamedTuple):
    """What to make of a table's columns; see `read_data`."""

    target: str | int | None
    text_columns: Collection[str]
    verbatim_columns: Collection[str]
    used_columns: Collection[str | int] | None
    for_prediction: bool

    def verbatim(self, names: list[str]) -> set[str]:
        if self.used_columns is not None:
            return {*names} - {*columns_named(names, self.used_columns)} | {*self.verbatim_columns}
        return {*columns_named(names, self.verbatim_columns)}

    def distinct(self, names: list[str]) -> list[bool]:
        """Which columns to read. A repeated name is an error, unless no model needs it."""
        if len(names) > MAX_COLUMNS:
            raise ValueError(
                f"{len(names):,} columns are above a table's limit of {MAX_COLUMNS:,}; use LIBSVM's format"
            )
        counts = Counter(names)
        needed = counts if self.used_columns is None else {*self.used_columns, self.target}
        if repeated := [name for name, count in counts.items() if name and count > 1 and name in needed]:
            raise ValueError(f"more than one column is named {listing(repeated)}")
        return [not name or counts[name] == 1 for name in names]


def column_named(names: list[str], word: str | int) -> str | None:
    return next(columns_named(names, [word]), None)


def columns_named(names: list[str], words: Iterable[str | int]) -> Iterator[str]:
    """By its name, in any case if only one fits. A whole number that is no column's name is a position."""
    known = set(names)
    alike = defaultdict(list)
    for name in names:
        alike[name.casefold()].append(name)
    for word in words:
        if isinstance(word, int) and str(word) not in known and 0 < abs(word) <= len(names):
            yield names[word - (word > 0)]
        elif (word := tidy(str(word))) in known:
            yield word
        elif len(alike[word.casefold()]) == 1:
            yield alike[word.casefold()][0]


def read_delimited(
    stream: TextIO, wanted: Wanted, header: Header, delimiter: str | None, decimal: str | None
) -> Dataset:
    target = wanted.target
    for_prediction = wanted.for_prediction
    head = list(itertools.islice(stream, HEAD))
    if any("\0" in line for line in head):
        raise ValueError(NUL_CHARACTERS)
    if head and (declared := re.fullmatch(r'"?sep=(.)"?\n', head[0])):
        delimiter = delimiter or declared[1]
        head[0] = "\n"
    delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter or find_delimiter(head, decimal)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError(f"the delimiter must be one character other than a quote, or 'tab', not {delimiter!r}")
    notes: list[str] = []
    rows = records(itertools.chain(head, stream), delimiter)
    start = list(itertools.islice(rows, HEAD))
    names, first, has_header = find_layout(start, header, target, {*(wanted.used_columns or ())}, notes)
    is_read = wanted.distinct(names)
    keep_empty = for_prediction or target is None
    cells, lines = _body(itertools.chain(start[first:], rows), names, keep_empty, notes)
    if not (has_header or header) and not any(cell.strip() for cell in cells[-1].unique().to_pylist()):
        names = names[:-1]  # each line ends in a delimiter

    columns = {}
    raw = {}
    verbatim = wanted.verbatim([name or f"column {j + 1}" for j, name in enumerate(names)])
    for j, name in itertools.compress(enumerate(names), is_read):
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
    numeric = {name: column for name, column in columns.items() if name not in wanted.text_columns}
    measured = {name: column for name, column in numeric.items() if name not in raw}
    marks = [decimal] if decimal else _decimal_marks(measured.values(), numeric.values(), delimiter)
    if "," in marks and not decimal:
        notes.append("Read commas in numbers as decimal marks.")
    data = {}
    for name, column in columns.items():
        values = column.numbers(marks, decimal, notes) if name in measured and name != label else raw.get(name)
        data[name] = column.text() if values is None else values
    labels = None
    if label is not None:
        labels = _labels(columns[label], label in numeric, marks, decimal, for_prediction, notes)
        if label not in raw:
            del data[label]
    return _dataset(pd.DataFrame(data), list(columns), labels, "line", lines, for_prediction, notes)


def _decimal_marks(measured: Collection[Column], others: Iterable[Column], delimiter: str) -> list[str]:
    """Those that some column of numbers needs. The `others` have a say only if they are all that is left to ask."""
    marks = sorted({column.fits[0] for column in measured if len(column.fits) == 1})
    if not marks and delimiter != ";" and not any(column.fits and column.has_comma() for column in measured):
        return ["."]
    return marks or sorted({column.fits[0] for column in others if len(column.fits) == 1})


def _labels(
    column: Column, may_be_numbers: bool, marks: list[str], decimal: str | None, optional: bool, notes: list[str]
) -> pd.Series:
    """Where they are `optional`, labels that can't be read as numbers stay text."""
    values = None
    if may_be_numbers and not _is_code(column):
        with suppress(*[ValueError] * optional):
            values = column.numbers(marks, decimal, notes)
    return (column.text() if values is None else _numeric_labels(pd.Series(values), column, notes)).rename(column.name)


def read_parquet(stream: BinaryIO, wanted: Wanted) -> Dataset:
    import pyarrow.parquet as pq  # It loads every cloud's file system.

    file = pq.ParquetFile(stream)
    is_read = wanted.distinct([tidy(name) for name in file.schema_arrow.names])
    table = file.read()
    named = itertools.compress(zip(map(tidy, table.column_names), table.columns, strict=True), is_read)
    columns = {name: column for name, column in named if not name.startswith("__index_level_")}
    data = {}
    notes = list[str]()
    label = _target(list(columns), wanted.target, wanted.for_prediction, notes)
    verbatim = wanted.verbatim(list(columns))
    texts = {*wanted.text_columns, *columns_named(list(columns), wanted.verbatim_columns)}
    labels = None
    for name, column in columns.items():
        if name == label:
            labels = _converted(name, column, name in wanted.text_columns).to_pandas(integer_object_nulls=True)
        if name in verbatim:
            is_number = pa.types.is_signed_integer(column.type) or pa.types.is_float64(column.type)
            as_text = not is_number or name in texts
            with suppress(ValueError, pa.ArrowException):  # What can't be text is left out.
                data[name] = _converted(name, column, as_text).to_pandas(integer_object_nulls=True)
        elif name != label:
            data[name] = _converted(name, column, name in wanted.text_columns).to_pandas()
    if not table.num_rows:
        raise ValueError("the file has no rows")
    labels = None if labels is None else labels.rename(label)
    return _dataset(
        pd.DataFrame(data), list(columns), labels, "row", np.arange(table.num_rows) + 1, wanted.for_prediction, notes
    )


def _converted(name: str, column: pa.ChunkedArray, as_text: bool) -> pa.ChunkedArray:
    if pa.types.is_nested(column.type):
        raise ValueError(f"column {name!r} holds {column.type}; each cell must be one number or one text")
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if as_text or pa.types.is_temporal(column.type) or pa.types.is_binary(column.type):
        return column.cast(pa.string())
    return column.cast(pa.float64()) if pa.types.is_decimal(column.type) else column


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
    """The label column's name."""
    if target is None:
        return None
    is_position = isinstance(target, int) and str(target) not in names
    if name := column_named(names, target):
        notes += [f"Took the labels from {name!r}."] * is_position
        return name
    if optional:
        return None
    if is_position:
        raise ValueError(
            f"no column is named or numbered {target}; positions run from 1 to {len(names)}, and -1 is the last"
        )
    target = tidy(str(target))
    message = f"no column is named {target!r}; there are {listing(names, 20)}"
    if names[0] == "column 1":
        message += "; without a header, give the label's position (" + argument("target") + ")"
    if len(names) == 1:
        message += "; if those are several columns, name the delimiter (" + argument("delimiter") + ")"
    raise ValueError(message)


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


def _dataset(
    frame: pd.DataFrame,
    names: list[str],
    labels: pd.Series | None,
    unit: str,
    places: np.ndarray,
    for_prediction: bool,
    notes: list[str],
) -> Dataset:
    """Leaves out the rows that lack a label, unless they are to be predicted."""
    y = None
    target = None if labels is None else labels.name
    if labels is not None:
        absent = (labels.isna() | labels.isin([""])).to_numpy()
        which = f"{absent.sum():,} of {len(absent):,} rows ({unit} {listing(places[absent])})"
        if absent.any() and for_prediction:
            notes.append(f"The label {target!r} is missing in {which}.")
        elif absent.all():
            raise ValueError(f"the label column {target!r} is empty")
        else:
            if absent.any():
                notes.append(f"Skipped {which} in which the label {target!r} is missing.")
                frame = frame[~absent].reset_index(drop=True) if frame.shape[1] else frame
            y = np.array(labels[~absent].tolist())
            if y.dtype.kind == "U" and (alike := lookalikes(labels[~absent].unique())):
                notes.append(f"Labels that differ only in case or a final period stay apart: {listing(alike)}.")
    if not frame.shape[1]:
        raise ValueError("the table has no columns to learn from")
    frame.attrs |= {"target": target, "columns": tuple(names)}
    return Dataset(frame, y, None, False, None, notes)
