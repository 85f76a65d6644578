"""DATA, which is a file or a data set that scikit-learn ships."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sklearn import datasets

from gpusvm.cli import console
from gpusvm.cli.options import Reading, Running
from gpusvm.io import Dataset, read_data
from gpusvm.io.dataset import listing

PREFIX = "sklearn:"
SHIPPED = "breast_cancer", "diabetes", "digits", "iris", "wine"


def read(data: str, reading: Reading, running: Running, **options: Any) -> Dataset:
    if data.startswith(PREFIX):
        return _shipped(data.removeprefix(PREFIX), "target" if reading.target is None else reading.target)
    dataset = read_data(data, **vars(reading) | options)
    console.notes([] if dataset.precomputed else dataset.notes, running)  # a kernel is either asked for or refused
    return dataset


def _shipped(name: str, target: str | int) -> Dataset:
    if name not in SHIPPED:
        raise ValueError(f"There is no {PREFIX}{name}. The names are {', '.join(SHIPPED)}.")
    bunch = getattr(datasets, f"load_{name}")(as_frame=True)
    if "target_names" in bunch:
        bunch.frame["target"] = bunch.target_names[bunch.target]
    with TemporaryDirectory() as folder:  # so that it is read as any table is
        bunch.frame.to_parquet(path := Path(folder, name))
        return read_data(path, target=target, format="parquet")


def target_of(dataset: Dataset, given: str | int | None) -> str | None:
    """The label column's name. A position would pick another column from rows that have no label."""
    return getattr(dataset.X, "attrs", {}).get("target") or str(given) if isinstance(given, int) else given


def require_labels(data: str, dataset: Dataset) -> None:
    if dataset.y is None:
        names = listing(list(getattr(dataset.X, "columns", [])), 20)
        raise ValueError(
            f"Name the label column of {data} with --target: {names}." if names else f"{data} has no labels."
        )
