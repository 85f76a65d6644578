"""From flags and a file to an estimator and its prepared data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from typer import BadParameter

from gpusvm.backends.kernel import BY_NAME, Kernel, Kind
from gpusvm.cli import console
from gpusvm.cli.data import PREFIX, having_columns, name_of, read, require_labels, target_of
from gpusvm.cli.options import Fitting, Reading, Running
from gpusvm.cli.settings import class_weight_of, estimator_of
from gpusvm.io import Preparation


@dataclass
class Job:
    svm: Any
    preparation: Any  # fitted on all rows; None for a precomputed kernel
    X: Any
    rows: Any  # X, prepared
    y: Any
    ids: Any = None  # of a precomputed kernel's rows: their columns in X, from 0
    groups: Any = None  # a number for each row

    def for_folds(self) -> tuple[Any, Any]:
        """An unfitted model and its input. A bare estimator's folds run as one batch."""
        if self.preparation is None or self.preparation.is_identity_:
            return clone(self.svm), self.rows
        return clone(Pipeline([("prepare", self.preparation), ("svm", self.svm)])), self.X

    def folds(self, count: int, seed: int) -> Any:
        """Shuffled and stratified, as in LIBSVM. More folds than rows, or than groups, leave one out."""
        from sklearn import model_selection

        stratified = is_classifier(self.svm) and self.y.ndim == 1
        stratified = stratified and np.unique(self.y, return_counts=True)[1].max() >= count
        if self.groups is not None and not self.groups.any():
            raise ValueError("--groups needs two groups or more, but all rows are in one.")
        kind = "Stratified" * bool(stratified) + "Group" * (self.groups is not None) + "KFold"
        count = max(2, min(count, len(self.y) if self.groups is None else int(self.groups.max()) + 1))
        return getattr(model_selection, kind)(count, shuffle=True, random_state=seed)


def read_job(
    data: str,
    penalties: dict[str, Any],
    fitting: Fitting,
    reading: Reading,
    running: Running,
    tuning: bool = False,
    groups: str | None = None,
) -> Job:
    """By default `tuning` scales any data, and training only a table."""
    console.hear_library(running)
    svm = estimator_of(penalties, fitting, running)
    zero_based = False if svm.kernel == "precomputed" else None  # so that index 0 is an id
    numbered = {word: f"column {word}" for word in fitting.drop or ()}  # its name, if the file has no header
    numbered |= {groups: f"column {groups}"} if groups else {}
    dataset = read(data, reading, running, zero_based=zero_based, text_columns=[*numbered, *numbered.values()])
    data = name_of(data)
    grouping = _groups(data, dataset.X, groups) if groups else None
    X, ids = dataset.X, dataset.ids
    y: Any = dataset.y
    if fitting.svm_type != "one-class":
        require_labels(data, dataset)
    if is_regressor(svm) and y.dtype.kind not in "biuf":
        raise ValueError(f"A regression needs numbers as labels, but {data} has {str(y[0])!r}.")
    if fitting.weights and is_classifier(svm):
        svm.class_weight = class_weight_of(fitting.weights, np.unique(y).tolist())
    elif fitting.weights:
        console.tell("warning", f"Class weights have no effect on {fitting.svm_type}.")
    if svm.kernel == "precomputed":
        if fitting.scale or numbered:
            raise BadParameter("--scale, --drop and --groups don't go with a precomputed kernel.")
        X = X.toarray() if hasattr(X, "toarray") else np.asarray(X)
        if ids is None:
            return Job(svm, None, X, X, y)
        if not 1 <= ids.min() <= ids.max() <= X.shape[1]:
            raise ValueError(f"Each row of {data} must start with 0:id, with an id from 1 to {X.shape[1]}.")
        return Job(svm, None, X, X[:, ids - 1], np.ones(ids.size) if y is None else y, ids - 1)
    if dataset.precomputed:
        raise ValueError(f"The rows of {data} start with 0:id, like a precomputed kernel's. Give -t 4.")
    is_table = isinstance(X, pd.DataFrame)
    preparation = Preparation(
        scale=(is_table or tuning) and _takes_scaling(svm.kernel) if fitting.scale is None else fitting.scale,
        drop=[name if is_table and name in X and word not in X else word for word, name in numbered.items()],
        target=target_of(dataset, reading.columns) or ("target" if data.startswith(PREFIX) else None),
        zero_based=dataset.zero_based,
    )
    rows = preparation.fit_transform(X)
    console.notes(preparation.describe(), running)
    if svm.gamma == "auto" and dataset.zero_based:  # LIBSVM divides by the largest index
        svm.gamma = 1 / max(1, rows.shape[1] - 1)
    return Job(svm, preparation, X, rows, y, groups=grouping)


def _takes_scaling(kernel: str) -> bool:
    """The others compare counts, bits or directions, which scaling would change."""
    return not (BY_NAME[kernel].non_negative or Kernel(Kind[kernel.upper()]).divides)


def _groups(data: str, X: Any, name: str) -> Any:
    columns = list(getattr(X, "columns", []))
    if not (found := [own for own in (name, f"column {name}") if own in columns]):
        raise ValueError(f"{data} has no column {name!r} for --groups. {having_columns(columns)}")
    codes = pd.factorize(X[found[0]])[0]
    if (codes < 0).any():
        raise ValueError(f"The group {found[0]!r} is missing in {np.count_nonzero(codes < 0):,} rows of {data}.")
    return codes
