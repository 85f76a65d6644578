"""Fitting a job's model, and saving it."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_outlier_detector, is_regressor
from typer import BadParameter

import gpusvm
from gpusvm.backends.kernel import Kind
from gpusvm.cli import console
from gpusvm.cli.data import PREFIX
from gpusvm.cli.options import STREAM, Fitting, Running
from gpusvm.cli.outputs import LIBSVM_MODEL, MODEL, check_output
from gpusvm.cli.predicting import estimates
from gpusvm.cli.training.input import TrainingInput
from gpusvm.cli.training.summary import ADVICE_ROWS, check_cost, described
from gpusvm.fitting.labels import column_count
from gpusvm.fitting.model import fitted_of, install
from gpusvm.fitting.schemes import scheme_for
from gpusvm.io import write_libsvm_model
from gpusvm.io.models.libsvm_model import check_exportable

FOLDS = 5  # for held-out values, unless -v gives another number


def model_path(data: str, model: Path | None, fitting: Fitting) -> Path:
    if data == STREAM and not model:
        raise BadParameter("Standard input has no name for the model to take, so give MODEL.")
    path = model or Path(f"{Path(data.removeprefix(PREFIX)).name}.model")
    check_output(path, data, replaces=(MODEL, LIBSVM_MODEL))
    check_output(fitting.checkpoint, data, path)
    return path


def check_flags(job: TrainingInput, fitting: Fitting, saves: bool = True) -> None:
    """Those of the threshold and the model's format, before the work, which would otherwise be lost."""
    if fitting.threshold and fitting.libsvm:
        raise BadParameter("--threshold doesn't go with --libsvm, whose format can't hold one.")
    if fitting.threshold and (is_regressor(job.svm) or job.y.ndim > 1 or np.unique(job.y).size != 2):
        raise ValueError("--threshold needs a classifier of two classes, or a one-class model.")
    if not (saves and fitting.libsvm):
        return
    if job.preparation and not job.preparation.is_identity_:
        raise ValueError(
            "--libsvm can't be used: LIBSVM's format has no preparation of the data. "
            "Give --no-scale, and data with no text, missing values or columns to leave out."
        )
    classes = np.unique(job.y) if is_classifier(job.svm) else None
    targets = 1 if job.y is None else column_count(job.y)
    check_exportable(Kind[job.svm.kernel.upper()], scheme_for(classes, targets), classes)


def fit_and_save(
    job: TrainingInput, path: Path, fitting: Fitting, running: Running, folds: int = FOLDS
) -> dict[str, Any]:
    """`folds` is for a threshold. That is chosen first, so that a rule which can't be met loses no fit."""
    svm = job.svm
    threshold = None
    if fitting.threshold:
        from gpusvm.cli.training import scoring

        held_out = scoring.held_out(job, folds, fitting, running)
        (seen,) = held_out.outcomes()
        threshold = scoring.threshold_for(job, seen, fitting, running)
    start = time.perf_counter()
    if fitting.checkpoint:
        svm.set_params(checkpoint=str(fitting.checkpoint))
    svm.set_params(verbose=console.shows_progress(running))
    rows, y, weight = (job.rows, job.y, job.weight) if job.ids is None else _by_id(job)
    if job.skips_anomalies:
        weight = (y > 0) * (1.0 if weight is None else weight)
    svm.fit(rows, y, weight, **({"groups": job.groups} if is_classifier(svm) else {}))
    seconds = time.perf_counter() - start
    if threshold and is_outlier_detector(svm):  # Its scores have a unit of their own.
        (seen,) = held_out.outcomes(job.with_preparation(svm) if held_out.parts.steps else svm)
        threshold = scoring.threshold_for(job, seen, fitting, replace(running, quiet=True))
    if is_regressor(svm) and not svm.fit_status_:
        some = np.random.default_rng(0).permutation(len(job.y))[:ADVICE_ROWS]
        check_cost(svm, [(job.y[some], svm.predict((job.rows if job.ids is None else job.X)[some]))])
    _remember_the_file(job, threshold.pos_label if threshold else job.positive)
    svm.set_params(verbose=False)
    if fitting.probability and is_regressor(svm):
        estimates.add_error_scale(svm, _held_out_errors(job, fitting, running))
    elif fitting.probability and not is_classifier(svm):
        values = svm.decision_function(job.rows if job.ids is None else job.X)
        estimates.add_density_marks(svm, values[job.y > 0] if job.skips_anomalies else values)
    if fitting.libsvm:
        write_libsvm_model(svm, path, zero_based=bool(getattr(job.preparation, "zero_based", False)))
    else:
        model = job.with_preparation(svm)
        gpusvm.save(threshold.applied_to(model) if threshold else model, path)
    return {
        "model": path,
        **described(svm, threshold),
        **(scoring.held_out_rates(seen, threshold) if threshold else {}),
        "rows": job.rows.shape[0],
        "seconds": round(seconds, 2),
    }


def _remember_the_file(job: TrainingInput, positive: Any) -> None:
    """Give the fitted model what only the training file and the flags tell."""
    svm = job.svm
    model = replace(fitted_of(svm), anomaly_label=job.anomaly_label, weight_column=job.weight_column)
    if positive is not None:
        model.positive = svm.classes_.tolist().index(positive) if is_classifier(svm) else 0
    if is_classifier(svm) and (job.ids is not None or getattr(job.preparation, "zero_based", None) is not None):
        model.tie_order = _libsvm_order(job.y)
    install(svm, model)


def _held_out_errors(job: TrainingInput, fitting: Fitting, running: Running) -> Any:
    from gpusvm.cli.training.scoring import held_out

    return np.column_stack([seen.truth - seen.predicted for seen in held_out(job, FOLDS, fitting, running).outcomes()])


def _libsvm_order(y: Any) -> Any:
    """The classes as first seen, but +1 before −1. It breaks tied votes, and orders the probabilities."""
    classes, first = np.unique(y, return_index=True)
    return np.array([1, 0]) if classes.tolist() == [-1, 1] else np.argsort(first)


def _by_id(job: TrainingInput) -> tuple[Any, Any, Any]:
    """Test rows have a column for every id, so each training row goes to its id's place. Absent ids weigh nothing."""
    width = job.X.shape[1]
    source = np.zeros(width, np.intp)
    source[job.ids] = np.arange(job.ids.size)
    if (job.y[source][job.ids] != job.y).any():
        raise ValueError("Two rows of the precomputed kernel have the same id and different labels.")
    count = np.bincount(job.ids, minlength=width)
    gram = job.X[source]
    gram[count == 0] = 0
    gram[:, count == 0] = 0
    return gram, job.y[source], count
