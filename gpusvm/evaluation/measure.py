"""The figures in a report."""

from typing import Any

import numpy as np
from sklearn import metrics

from gpusvm.evaluation.models import parts_of
from gpusvm.evaluation.outcomes import Outcomes, observe
from gpusvm.evaluation.report import Report


def evaluate(model: Any, X: Any, y: Any = None, *, sample_weight: Any = None) -> Report:
    """Measure a fitted model on rows that it wasn't trained on. Decision values are computed once.

    Parameters
    ----------
    model : estimator
        A gpusvm estimator, a ``Pipeline`` or fitted search that ends in one, or the result of ``choose_threshold``.
    X : array, DataFrame or sparse matrix
        The rows, on the host or on a GPU.
    y : array, default=None
        Their labels or targets. Optional for a one-class model, where +1 is an inlier and -1 an outlier.
    sample_weight : array, default=None
        How much each row counts. A row whose weight isn't positive is left out.

    Returns
    -------
    report : Report
        The figures, ready to print, plot or save.
    """
    parts = parts_of(model)
    seen = observe(parts, X, y, sample_weight)
    report = Report(parts.task, type(parts.svm).__name__, seen)
    if parts.task == "regression":
        report.metrics = _regression(seen)
    elif seen.truth is not None:
        _add_classes(report, seen)
    if parts.task == "novelty":
        report.metrics["outlier_share"] = _mean(seen.predicted == 0, seen.weight)
        report.metrics["mean_decision_value"] = _mean(seen.scores[:, 1], seen.weight)
    if seen.cut:
        report.metrics["threshold"] = seen.cut if seen.positive else -seen.cut
    if (seen.weight != 1).any():
        report.notes.append("Rows are weighted, so counts are sums of weights.")
    return report


def _mean(values: Any, weight: Any) -> float:
    """Of the values that are defined."""
    defined = ~np.isnan(values) & (weight > 0)
    return float(np.average(values[defined], weights=weight[defined])) if defined.any() else np.nan


def _regression(seen: Outcomes) -> dict[str, float]:
    def measured(metric: Any) -> float:
        return float(metric(seen.truth, seen.predicted, sample_weight=seen.weight))

    inside = np.abs(seen.truth - seen.predicted) <= seen.epsilon
    return {
        "rmse": measured(metrics.root_mean_squared_error),
        "mae": measured(metrics.mean_absolute_error),
        "r2": measured(metrics.r2_score) if np.ptp(seen.truth) else np.nan,
        "inside_tube": np.nan if np.isnan(seen.epsilon) else _mean(inside, seen.weight),
        "epsilon": seen.epsilon,
    }


def _add_classes(report: Report, seen: Outcomes) -> None:
    matrix, places = seen.confusion(), range(len(seen.labels))
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        seen.truth, seen.predicted, labels=places, sample_weight=seen.weight, zero_division=np.nan
    )
    support = matrix.sum(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        specificity = 1 - (matrix.sum(axis=0) - matrix.diagonal()) / (support.sum() - support)
    columns = {"precision": precision, "recall": recall, "specificity": specificity, "f1": f1}
    for name, metric in ("roc_auc", metrics.roc_auc_score), ("average_precision", metrics.average_precision_score):
        columns[name] = np.array([seen.ranked(metric, k) if seen.can_rank(k) else np.nan for k in places])

    report.labels, report.confusion_matrix = list(seen.labels), matrix
    report.per_class = {
        label: {name: column[k].item() for name, column in (columns | {"support": support}).items()}
        for k, label in enumerate(seen.labels)
    }
    report.averages = {
        way: {name: _mean(column, weight) for name, column in columns.items()}
        for way, weight in (("macro", np.ones(support.size)), ("weighted", support))
    }
    report.metrics = {
        "accuracy": float(metrics.accuracy_score(seen.truth, seen.predicted, sample_weight=seen.weight)),
        "error_rate": _mean(seen.truth != seen.predicted, seen.weight),
        "balanced_accuracy": report.averages["macro"]["recall"],
        "roc_auc": report.averages["macro"]["roc_auc"],
    }
    for note, labels in (
        ("Classes with no rows in y", [seen.labels[k] for k in np.flatnonzero(support == 0)]),
        ("Labels that the model never saw, counted as errors", seen.labels[len(seen.known) :]),
    ):
        if labels:
            more = f" and {len(labels) - 5} more" if len(labels) > 5 else ""
            report.notes.append(f"{note}: {', '.join(map(repr, labels[:5]))}{more}.")
