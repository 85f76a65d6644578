"""DATA, which is a file or a data set that scikit-learn ships."""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from gpusvm.cli import console
from gpusvm.cli.console import with_flags
from gpusvm.cli.options import STREAM, Reading, Running, name_or_position
from gpusvm.io import Dataset, read_data
from gpusvm.io.data.dataset import listing
from gpusvm.io.data.tables import column_named

PREFIX = "sklearn:"
SHIPPED = "breast_cancer", "diabetes", "digits", "iris", "wine"


def read(data: str, reading: Reading, running: Running, **options: Any) -> Dataset:
    target = options.pop("target", reading.columns)
    if isinstance(target, list):
        dataset = read(data, reading, running, **options, target=target[0])
        return _with_more_targets(dataset, name_of(data), target, options)
    if data.startswith(PREFIX):
        return _shipped(data.removeprefix(PREFIX), "target" if reading.target is None else target, options)
    options = vars(reading) | options | {"target": target}
    dataset = _from_standard_input(options) if data == STREAM else read_data(data, **options)
    console.notes([] if dataset.precomputed else dataset.notes, running)  # a kernel is either asked for or refused
    return dataset


def name_of(data: str) -> str:
    return "standard input" if data == STREAM else data


def column_for(data: str, X: Any, word: str, flag: str) -> str:
    """The column that a flag names, in any case. A number is a position among all the file's columns."""
    columns = list(getattr(X, "columns", []))
    in_file = list(getattr(X, "attrs", {}).get("columns", columns))
    if (name := column_named(columns, f"column {word}") or column_named(in_file, name_or_position(word))) in columns:
        return str(name)
    if name and name == X.attrs.get("target"):
        raise ValueError(f"{name!r} holds the labels of {data}, so it can't go with {flag}.")
    if name:
        raise ValueError(f"{flag} needs one number or text in each cell, which {name!r} of {data} doesn't have.")
    has = f"It has {listing(columns, 20)}." if columns else "Only a table has named columns."
    raise ValueError(f"{data} has no column {word!r} for {flag}, or has it twice. {has}")


def row_weights(data: str, column: pd.Series) -> Any:
    weight = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    if (wrong := ~(np.isfinite(weight) & (weight >= 0))).any():
        raise ValueError(
            f"A weight is a number of at least 0, but {column.name!r} of {data} lacks one in {wrong.sum():,} rows. "
            f"The first has {str(column.iloc[wrong.argmax()])!r}."
        )
    return weight


def _from_standard_input(options: dict[str, Any]) -> Dataset:
    """It has no suffix, so it is a table if any option speaks of columns."""
    is_table = options["target"] is not None or options.get("verbatim_columns")
    with TemporaryDirectory() as folder:
        with open(path := Path(folder, "input.csv" if is_table else "input"), "wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        try:
            return read_data(path, **options)
        except ValueError as error:
            raise ValueError(with_flags(error).replace(str(path), name_of(STREAM))) from error


def _with_more_targets(dataset: Dataset, data: str, names: list[str], options: dict[str, Any]) -> Dataset:
    """The first one has been read as y, and the others are still columns of X."""
    columns = list(getattr(dataset.X, "columns", []))
    found = [name for name in names[1:] if name in columns]
    X = dataset.X.drop(columns=found) if found and not options.get("used_columns") else dataset.X
    try:
        if dataset.y is None or len(found) < len(names) - 1:
            raise ValueError(f"they must be columns of a table, given by name. It has {listing(columns, 20)}")
        y = np.column_stack([dataset.y, dataset.X[found]]).astype(float)
        if (incomplete := ~np.isfinite(y).all(axis=0)).any():
            raise ValueError(f"{names[incomplete.argmax()]!r} lacks a value in some row")
    except (ValueError, TypeError) as error:
        if not options.get("for_prediction"):
            raise ValueError(f"{data} doesn't have numbers in all of {listing(names)}: {error}.") from error
        y = None
    return dataset._replace(X=X, y=y)


def _shipped(name: str, target: str | int, options: dict[str, Any]) -> Dataset:
    if name not in SHIPPED:
        raise ValueError(f"There is no {PREFIX}{name}. The names are {', '.join(SHIPPED)}.")
    from sklearn import datasets

    bunch = getattr(datasets, f"load_{name}")(as_frame=True)
    if "target_names" in bunch:
        bunch.frame["target"] = bunch.target_names[bunch.target]
    with TemporaryDirectory() as folder:  # so that it is read as any table is
        bunch.frame.to_parquet(path := Path(folder, name))
        return read_data(path, target=target, format="parquet", used_columns=options.get("used_columns"))


def target_of(dataset: Dataset, given: Any) -> Any:
    """The label column's name. A position would pick another column from rows that have no label."""
    return getattr(dataset.X, "attrs", {}).get("target") or str(given) if isinstance(given, int) else given


def require_labels(data: str, dataset: Dataset) -> None:
    if dataset.y is None:
        names = listing(list(getattr(dataset.X, "columns", [])), 20)
        raise ValueError(
            f"Name the label column of {data} with --target: {names}." if names else f"{data} has no labels."
        )
