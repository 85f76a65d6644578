"""From flags and a file to an estimator and its prepared data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier, is_outlier_detector, is_regressor
from sklearn.pipeline import Pipeline
from typer import BadParameter

import gpusvm
from gpusvm.backends.kernel import BY_NAME, Kernel, Kind
from gpusvm.cli import console, labels
from gpusvm.cli.console import flag_of
from gpusvm.cli.data import PREFIX, column_for, name_of, read, require_labels, row_weights, target_of
from gpusvm.cli.labels import label_named
from gpusvm.cli.options import ESTIMATORS, Fitting, Reading, Running
from gpusvm.io import Dataset, Preparation
from gpusvm.sklearn_private import Interval, _safe_indexing


@dataclass
class TrainingInput:
    svm: Any
    preparation: Any  # fitted on all rows; None for a precomputed kernel
    X: Any
    rows: Any  # X, prepared
    y: Any
    ids: Any = None  # of a precomputed kernel's rows: their columns in X, from 0
    groups: Any = None  # a number for each row
    weight_column: str | None = None
    positive: Any = None  # the label in y that --positive names
    anomaly_label: str | None = None  # in the file, for a one-class model
    skips_anomalies: bool = False  # A one-class model is fitted on the rows whose label is +1.

    @property
    def weight(self) -> Any:
        """With a mean of 1, so that the column's unit doesn't multiply C."""
        if self.weight_column is None:
            return None
        weight = self.X[self.weight_column].to_numpy(float)
        weight = weight / weight.max()
        return weight / weight.mean()

    def with_preparation(self, svm: Any) -> Any:
        return Pipeline([("prepare", self.preparation), ("svm", svm)]) if self.preparation else svm

    def for_folds(self, probabilities: bool = False, as_pipeline: bool = False) -> tuple[Any, Any]:
        """An unfitted model and its input. A bare estimator's folds run as one batch. Probabilities change no label."""
        svm = clone(self.svm)
        if hasattr(svm, "probability") and not probabilities:
            svm.set_params(probability=False)
        if self.preparation is None or (self.preparation.is_identity_ and not as_pipeline):
            return svm, self.rows
        return clone(self.with_preparation(svm)), self.X

    def folds(self, count: int, seed: int) -> list[tuple[Any, Any]]:
        from gpusvm.evaluation import held_out

        if self.groups is not None and not self.groups.any():
            raise ValueError("--groups needs two groups or more, but all rows are in one.")
        splits = held_out.splits_of(self.svm, self.y, count, self.groups, seed)
        return held_out.without_anomalies(splits, self.y) if self.skips_anomalies else splits


def read_jobs(
    data: str, penalties: dict[str, Any], fitting: Fitting, reading: Reading, running: Running, tuning: bool = False
) -> list[TrainingInput]:
    """One for each kernel. By default `tuning` scales any data, and training only a table."""
    console.hear_library(running)
    svms = [estimator_of(penalties, kernel, fitting, running) for kernel in fitting.kernel.split(",")]
    is_given = "precomputed" in fitting.kernel
    if len(svms) > 1 and (is_given or not tuning):
        raise BadParameter("Only tune takes several kernels, and precomputed can't be among them.")
    words = [*(fitting.drop or ()), *(fitting.text or ()), *filter(None, [fitting.groups])]
    if is_given and (fitting.scale or words or fitting.sample_weight):
        raise BadParameter("--scale, --drop, --text, --groups and --sample-weight don't go with a precomputed kernel.")
    texts = [*words, *(f"column {word}" for word in words)]  # The second are their names if the file has no header.
    # Index 0 of a precomputed kernel is an id.
    dataset = read(data, reading, running, zero_based=False if is_given else None, text_columns=texts)
    name = name_of(data)
    codes = [column_for(name, dataset.X, word, "--text") for word in fitting.text or ()]
    if set(codes) - set(texts):  # They were named by position, or in another case.
        dataset = read(data, reading, replace(running, quiet=True), text_columns=[*texts, *codes])
    weight_column = fitting.sample_weight and column_for(name, dataset.X, fitting.sample_weight, "--sample-weight")
    if weight_column:
        dataset = _with_weight(name, dataset, weight_column)
    y, positive = _labels(name, dataset, svms[0], fitting, tuning)
    of_labels: dict[str, Any] = {"positive": positive}
    skips_anomalies = is_outlier_detector(svms[0]) and _skips_anomalies(name, dataset, y, fitting, running)
    if is_outlier_detector(svms[0]):
        of_labels |= {"anomaly_label": _anomaly_label(dataset, fitting), "skips_anomalies": skips_anomalies}
    if (
        fitting.given_type is None
        and y.dtype.kind in "iuf"
        and (count := np.unique(y).size) > labels.MOST_PLAIN_CLASSES
    ):
        console.notes([f"Took the {count:,} different numbers as classes. For a regression, give -s 3."], running)
    if fitting.weights and not is_classifier(svms[0]):
        console.tell("warning", f"Class weights have no effect on {fitting.svm_type}.")
    elif fitting.weights:
        class_weight = class_weight_of(fitting.weights, np.unique(y).tolist())
        for svm in svms:
            svm.class_weight = class_weight
    if is_given:
        return [replace(_with_given_kernel(name, dataset, svms[0], y), **of_labels)]
    if dataset.precomputed:
        raise ValueError(f"The rows of {name} start with 0:id, like a precomputed kernel's. Give -t 4.")

    X = dataset.X
    drop = [column_for(name, X, word, "--drop") for word in fitting.drop or ()]
    groups = None
    if fitting.groups:
        drop.append(column_for(name, X, fitting.groups, "--groups"))
        groups = _groups(name, X[drop[-1]])
    drop += [weight_column] if weight_column else []
    prepared: dict[bool, tuple[Preparation, Any]] = {}
    jobs = []
    for svm in svms:
        by_default = (isinstance(X, pd.DataFrame) or tuning) and _takes_scaling(svm.kernel)
        if (scale := by_default if fitting.scale is None else fitting.scale) not in prepared:
            target = target_of(dataset, reading.columns) or ("target" if data.startswith(PREFIX) else None)
            fitted = Preparation(
                scale=scale, drop=list(dict.fromkeys(drop)), target=target, zero_based=dataset.zero_based
            )
            rows = fitted.fit(_safe_indexing(X, y > 0)).transform(X) if skips_anomalies else fitted.fit_transform(X)
            prepared[scale] = fitted, rows
        preparation, rows = prepared[scale]
        if svm.gamma == "auto" and dataset.zero_based:  # LIBSVM divides by the largest index
            svm.gamma = 1 / max(1, rows.shape[1] - 1)
        job = TrainingInput(svm, preparation, X, rows, y, groups=groups, weight_column=weight_column, **of_labels)
        jobs.append(job)
    console.notes(dict.fromkeys(note for job in jobs for note in job.preparation.describe()), running)
    return jobs


def _with_weight(data: str, dataset: Dataset, column: str) -> Dataset:
    """Only the rows that have any, so that the others don't even enter the scaling."""
    if not (used := row_weights(data, dataset.X[column]) > 0).any():
        raise ValueError(f"Every weight in {column!r} of {data} is 0.")
    return dataset._replace(X=dataset.X[used], y=None if dataset.y is None else dataset.y[used])


def _skips_anomalies(data: str, dataset: Dataset, y: Any, fitting: Fitting, running: Running) -> bool:
    """LIBSVM trains on all the rows of its files, whatever their labels."""
    if y is None or y.ndim > 1 or (dataset.zero_based is not None and not fitting.positive) or (y > 0).all():
        return False
    if (y < 0).all():
        raise ValueError(f"A one-class model is fitted on normal rows, but every row of {data} is labelled an anomaly.")
    console.notes([f"The model is fitted without the {np.count_nonzero(y < 0):,} rows labelled as anomalies."], running)
    return True


def _labels(data: str, dataset: Dataset, svm: Any, fitting: Fitting, tuning: bool) -> tuple[Any, Any]:
    """y, and the label that --positive names."""
    y: Any = dataset.y
    if is_outlier_detector(svm):
        is_libsvm = dataset.zero_based is not None
        is_judged = tuning or fitting.threshold or fitting.metric
        if not (is_judged or fitting.positive):
            return labels.as_signs_if_plain(y, is_libsvm), None
        require_labels(data, dataset)
        y = labels.as_anomalies(y, fitting.positive, is_libsvm)
        if is_judged and np.ptp(y) == 0:
            raise ValueError(f"A one-class model is judged on both anomalies and normal rows, but {data} has one kind.")
        return y, -1
    require_labels(data, dataset)
    if is_regressor(svm) and y.dtype.kind not in "biuf":
        raise ValueError(f"A regression needs numbers as labels, but {data} has {str(y[0])!r}.")
    if fitting.given_type is None and labels.is_quantity(y):
        raise ValueError(
            f"The labels of {data} look like a quantity: {np.unique(y).size:,} different numbers from {y.min():g} to "
            f"{y.max():g}. To predict it, give -s epsilon-svr (-s 3). If they are classes, give -s c-svc (-s 0)."
        )
    if fitting.positive is None:
        return y, None
    if is_regressor(svm) or y.ndim > 1:
        raise BadParameter("--positive names a class, so it doesn't go with a regression or several targets.")
    return y, labels.positive_among(fitting.positive, np.unique(y).tolist())


def _anomaly_label(dataset: Dataset, fitting: Fitting) -> str | None:
    """LIBSVM's format needs some label in every row, so a 0 there may mean nothing."""
    if fitting.positive is None and dataset.zero_based is None and labels.is_zero_or_one(dataset.y):
        return "1"
    if fitting.positive is None or labels.meaning(fitting.positive) != 1:
        return fitting.positive
    return labels.PLUS_ONE if labels.has_minus_one(dataset.y) else "1"


def _with_given_kernel(data: str, dataset: Dataset, svm: Any, y: Any) -> TrainingInput:
    X = dataset.X.toarray() if hasattr(dataset.X, "toarray") else np.asarray(dataset.X)
    if (ids := dataset.ids) is None:
        return TrainingInput(svm, None, X, X, y)
    if not 1 <= ids.min() <= ids.max() <= X.shape[1]:
        raise ValueError(f"Each row of {data} must start with 0:id, with an id from 1 to {X.shape[1]}.")
    return TrainingInput(svm, None, X, X[:, ids - 1], np.ones(ids.size) if y is None else y, ids - 1)


def _takes_scaling(kernel: str) -> bool:
    """The others compare counts, bits or directions, which scaling would change."""
    return not (BY_NAME[kernel].non_negative or Kernel(Kind[kernel.upper()]).divides)


def _groups(data: str, column: pd.Series) -> Any:
    codes = pd.factorize(column)[0]
    if (codes < 0).any():
        raise ValueError(f"The group {column.name!r} is missing in {np.count_nonzero(codes < 0):,} rows of {data}.")
    return codes


def estimator_of(penalties: dict[str, Any], kernel: str, fitting: Fitting, running: Running) -> Any:
    """As in LIBSVM, a flag that the type has no use for is ignored."""
    svm = getattr(gpusvm, ESTIMATORS[fitting.svm_type])()
    given = {name: getattr(fitting, name) for name in ("degree", "coef0", "cache_size", "tol", "max_time")}
    given |= {"kernel": kernel, "shrinking": bool(fitting.shrinking), "probability": bool(fitting.probability)}
    given |= penalties
    given |= {"random_state": fitting.seed, "device": running.device, "n_jobs": running.threads}
    svm.set_params(**{name: given[name] for name in svm.get_params() if given.get(name) is not None})
    check_parameters(svm)
    return svm


def check_parameters(svm: Any) -> None:
    """Of the numbers. Typer has checked the choices."""
    for name, value in svm.get_params().items():
        ranges = [rule for rule in svm._parameter_constraints[name] if isinstance(rule, Interval)]
        if ranges and isinstance(value, int | float) and not ranges[0].is_satisfied_by(value):
            raise BadParameter(f"{flag_of(name)} must be {ranges[0]}. Got {value!r} instead.")


def class_weight_of(words: list[str], classes: list[Any]) -> Any:
    if words == ["balanced"]:
        return "balanced"
    weights = dict.fromkeys(classes, 1.0)
    for word in words:
        name, _, number = word.rpartition("=")
        weight = pd.to_numeric(number, errors="coerce")
        if not (name and 0 <= weight < np.inf):
            raise BadParameter(f"a weight is --weight LABEL=X or -wLABEL X, with X at least 0, unlike {word!r}.")
        if (label := label_named(name, classes)) is not None:
            weights[label] *= float(weight)
        else:
            console.tell("warning", f"No row has the label {name}, so its weight is unused.")
    return weights
