"""The figures in a report."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import metrics

from gpusvm.estimators.model import fitted_of
from gpusvm.estimators.threshold import LEVEL
from gpusvm.evaluation.models import Parts, parts_of
from gpusvm.evaluation.outcomes import Outcomes, observe, observe_each
from gpusvm.evaluation.report import Report

MOST_NAMED = 10  # classes in a note


def evaluate(model: Any, X: Any, y: Any = None, *, sample_weight: Any = None) -> Report:
    """Measure a fitted model on rows that it wasn't trained on.

    Parameters
    ----------
    model : estimator
        Any fitted classifier, regressor or outlier detector with scikit-learn's interface, such as a gpusvm estimator,
        a ``Pipeline``, a search or the result of ``choose_threshold``. Figures that it can't give are left out.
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
    parts = parts_of(model, several_targets=True)
    if parts.is_ours and fitted_of(parts.final).scheme.targets > 1:
        return _of_several(parts, list(observe_each(parts, X, y, sample_weight)))
    return _of_one(parts, observe(parts, X, y, sample_weight))


def _of_one(parts: Parts, seen: Outcomes) -> Report:
    report = Report(parts.task, type(parts.final).__name__, seen)
    if parts.task == "regression":
        report.metrics = _regression(seen) | (_tube(seen) if parts.is_ours else {})
    elif seen.truth is not None:
        _add_classes(report, seen)
    if parts.task == "novelty":
        report.metrics["outlier_share"] = _mean(seen.predicted == 0, seen.weight)
        report.metrics["mean_decision_value"] = _mean(seen.scores[:, 1], seen.weight)
    if parts.threshold is not None and parts.threshold != LEVEL.get(parts.method or ""):
        report.metrics["threshold"] = parts.threshold
    report.notes += _notes_on_weights(seen)
    return report


def _notes_on_weights(seen: Outcomes) -> list[str]:
    return ["Rows are weighted, so counts are sums of weights."] if (seen.weight != 1).any() else []


def _of_several(parts: Parts, each: list[Outcomes]) -> Report:
    """Its residuals and curves pool the targets."""
    reports = [_of_one(parts, seen) for seen in each]
    report = Report(parts.task, reports[0].estimator, Outcomes.pooled(each))
    report.n_samples = reports[0].n_samples
    if parts.task == "regression":
        report.per_target = [one.metrics for one in reports]
    else:
        report.per_target = [{"accuracy": one.metrics["accuracy"], **one.per_class[1]} for one in reports]
        right = np.all([seen.truth == seen.predicted for seen in each], axis=0)
        report.metrics["exact_match"] = _mean(right, each[0].weight)
    for name in (name for name in report.per_target[0] if name != "support"):
        values = np.array([row[name] for row in report.per_target])
        if name == "precision":  # A label that is never predicted counts, with 0.
            values = np.nan_to_num(values)
        report.metrics[name] = _mean(values, np.ones(values.size))
    report.notes = _notes_on_weights(each[0])
    return report


def _mean(values: Any, weight: Any) -> float:
    """Of the values that are defined."""
    defined = ~np.isnan(values) & (weight > 0)
    return float(np.average(values[defined], weights=weight[defined])) if defined.any() else np.nan


def _regression(seen: Outcomes) -> dict[str, float]:
    def measured(metric: Any) -> float:
        return float(metric(seen.truth, seen.predicted, sample_weight=seen.weight))

    return {
        "rmse": measured(metrics.root_mean_squared_error),
        "mae": measured(metrics.mean_absolute_error),
        "r2": measured(metrics.r2_score) if np.ptp(seen.truth) else np.nan,
    }


def _tube(seen: Outcomes) -> dict[str, float]:
    inside = np.abs(seen.truth - seen.predicted) <= seen.epsilon
    return {"inside_tube": np.nan if np.isnan(seen.epsilon) else _mean(inside, seen.weight), "epsilon": seen.epsilon}


def _add_classes(report: Report, seen: Outcomes) -> None:
    matrix = seen.confusion()
    places = range(len(seen.labels))
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        seen.truth, seen.predicted, labels=places, sample_weight=seen.weight, zero_division=np.nan
    )
    support, called = matrix.sum(axis=1), matrix.sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        specificity = 1 - (called - matrix.diagonal()) / (support.sum() - support)
    columns = {"precision": precision, "recall": recall, "specificity": specificity, "f1": f1}
    rankings = {"roc_auc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score}
    for name, metric in rankings.items() if seen.method else ():
        columns[name] = np.array([seen.ranked(metric, k) if seen.can_rank(k) else np.nan for k in places])

    report.labels = list(seen.labels)
    report.confusion_matrix = matrix
    report.per_class = {
        label: {name: column[k].item() for name, column in (columns | {"support": support}).items()}
        for k, label in enumerate(seen.labels)
    }
    # As in scikit-learn, a class that is in y or is predicted counts, with 0 for an undefined precision or recall.
    occurs = support + called > 0
    averaged = columns | {
        name: np.where(occurs, np.nan_to_num(columns[name]), np.nan) for name in ("precision", "recall")
    }
    report.averages = {
        way: {name: _mean(column, weight) for name, column in averaged.items()}
        for way, weight in (("macro", np.ones(support.size)), ("weighted", support))
    }
    report.metrics = {
        "accuracy": float(metrics.accuracy_score(seen.truth, seen.predicted, sample_weight=seen.weight)),
        "error_rate": _mean(seen.truth != seen.predicted, seen.weight),
        "balanced_accuracy": _mean(recall, np.ones(support.size)),
    }
    if seen.method:
        report.metrics["roc_auc"] = report.averages["macro"]["roc_auc"]
    report.notes += _notes(seen, support > 0, called > 0)


def _notes(seen: Outcomes, in_y: Any, predicted: Any) -> Iterator[str]:
    for note, which in {
        "Classes that are never predicted, whose precision counts as 0 in the averages": in_y & ~predicted,
        "Classes that are predicted but have no rows in y, whose recall counts as 0 in the averages": predicted & ~in_y,
        "Classes with no rows in y": ~in_y & ~predicted,
        "Labels that the model never saw, counted as errors": np.arange(in_y.size) >= len(seen.known),
    }.items():
        if labels := [repr(seen.labels[k]) for k in np.flatnonzero(which)]:
            more = f" and {len(labels) - MOST_NAMED} more" if len(labels) > MOST_NAMED else ""
            yield f"{note}: {', '.join(labels[:MOST_NAMED])}{more}."
