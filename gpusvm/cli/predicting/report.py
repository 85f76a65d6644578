"""The work of `gpusvm evaluate`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_outlier_detector
from sklearn.pipeline import make_pipeline

from gpusvm.cli import console
from gpusvm.cli.labels import as_anomalies, as_the_models, positive_among
from gpusvm.cli.models import PredictionInput
from gpusvm.cli.options import Running
from gpusvm.cli.outputs import write_text
from gpusvm.evaluation import Report, evaluate
from gpusvm.fitting.model import fitted_of


def report_on(job: PredictionInput, positive: str | None, importance: bool, running: Running) -> Report:
    y, pos_label = _labels(job, positive, running)
    model = job.svm
    X = job.rows
    if importance and job.table is not None and job.loaded.steps:  # It is the table's own columns that are shuffled.
        model = make_pipeline(*job.loaded.steps, job.svm)
        X = job.table
    if threshold := job.loaded.threshold:
        model = threshold.applied_to(model)
    report = evaluate(model, X, y, sample_weight=job.weight, pos_label=pos_label, importance=importance)
    for row in report.importance if not hasattr(X, "columns") else ():
        place = int(row["column"].removeprefix("x"))
        row["column"] = f"index {place + (not job.zero_based)}" if job.table is None else job.table.columns[place]
    return report


def write_page(path: Path, report: Report, title: str) -> None:
    if not (plots := find_spec("matplotlib") is not None):
        console.tell("warning", 'The page has no plots. For them, run `pip install ".[plot]"` in a clone.')
    write_text(path, report.to_html(title=title, plots=plots))


def _labels(job: PredictionInput, positive: str | None, running: Running) -> tuple[Any, Any]:
    """y in the model's spelling, and `pos_label`."""
    if not is_outlier_detector(job.svm):
        y, mismatch = as_the_models(job.svm, job.y, job.is_libsvm)
        if mismatch:
            raise ValueError(mismatch)
        has_classes = is_classifier(job.svm) and job.svm.classes_.ndim == 1
        return y, positive_among(positive, job.svm.classes_.tolist()) if positive and has_classes else positive
    if job.y is None and positive:
        raise ValueError("--positive needs labels in every row: name their column with --target.")
    if job.y is None:
        return None, None
    stored = fitted_of(job.svm).anomaly_label
    if not (positive or stored) and np.unique(job.y).size > 2:
        console.notes(["The labels are unused. To use them, name the anomalies' label with --positive."], running)
        return None, None
    return as_anomalies(job.y, positive, job.is_libsvm, stored), -1
