"""The figures in a report."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import metrics

from gpusvm.estimators.threshold import LEVEL
from gpusvm.evaluation import intervals
from gpusvm.evaluation.importance import importance_of, metric_for
from gpusvm.evaluation.models import Parts, parts_of
from gpusvm.evaluation.outcomes import Outcomes, observe, observe_each
from gpusvm.evaluation.report import Report
from gpusvm.messages import argument

MOST_NAMED = 10  # classes in a note


def evaluate(
    model: Any, X: Any, y: Any = None, *, sample_weight: Any = None, pos_label: Any = None, importance: bool = False
) -> Report:
    """Measure a fitted model on rows that it wasn't trained on.

    Parameters
    ----------
    model : estimator
        Any fitted classifier, regressor or outlier detector with scikit-learn's interface, such as a gpusvm estimator,
        a ``Pipeline``, a search or the result of ``choose_threshold``. Figures that it can't give are left out.
    X : array, DataFrame or sparse matrix
        The rows, on the host or on a GPU.
    y : array, default=None
        Their labels or targets. Optional for a one-class model, where the anomalies have 1 and the others 0, or else
        -1 and +1.
    sample_weight : array, default=None
        How much each row counts. A row whose weight isn't positive is left out.
    pos_label : label, default=None
        The class that matters. It gets figures among the headline ones, and the plots show it. For a one-class model,
        it is the label that marks the anomalies in y.
    importance : bool, default=False
        Whether to measure how much the model depends on each column of X. That takes five predictions for each.

    Returns
    -------
    report : Report
        The figures, ready to print, plot or save.
    """
    parts = parts_of(model, several_targets=True)
    if pos_label is not None and (parts.task == "regression" or parts.has_several_targets):
        raise ValueError(argument("pos_label", text="pos_label") + " names a class, but this model has none to choose.")
    if parts.has_several_targets:
        report = report_of(parts, list(observe_each(parts, X, y, sample_weight)))
    else:
        report = report_of(parts, [observe(parts, X, y, sample_weight, pos_label, calibration=True)])
    if importance:
        report.importance_metric = metric_for(parts, report._outcomes)
        report.importance = importance_of(model, parts, X, y, sample_weight, pos_label, report.importance_metric)
    return report


def report_of(parts: Parts, each: list[Outcomes]) -> Report:
    """From the outcomes for each target."""
    return _of_several(parts, each) if parts.has_several_targets else _of_one(parts, each[0])


def _of_one(parts: Parts, seen: Outcomes) -> Report:
    report = Report(parts.task, type(parts.final).__name__, seen)
    if parts.task == "regression":
        _add_errors(report, seen)
        if parts.is_ours:
            _add_tube(report, seen)
    elif seen.truth is not None:
        _add_classes(report, seen)
        _add_chosen_class(report, seen)
        _add_probabilities(report, seen)
        _add_guessing(report, seen)
    if parts.task == "novelty":
        report.metrics["outlier_share"] = _mean(seen.predicted == 0, seen.weight)
        report.intervals["outlier_share"] = intervals.of_share(seen.predicted == 0, seen.weight)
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
        names = [name for name in ("accuracy", "brier_score", "log_loss") if name in reports[0].metrics]
        report.per_target = [{name: one.metrics[name] for name in names} | one.per_class[1] for one in reports]
        right = np.all([seen.truth == seen.predicted for seen in each], axis=0)
        report.metrics["exact_match"] = _mean(right, each[0].weight)
        report.intervals["exact_match"] = intervals.of_share(right, each[0].weight)
    for name in (name for name in report.per_target[0] if name != "support"):
        values = np.array([row[name] for row in report.per_target])
        if name == "precision":  # A label that is never predicted counts, with 0.
            values = np.nan_to_num(values)
        report.metrics[name] = _mean(values, np.ones(values.size))
        if name in reports[0].intervals:  # The ends' means hold however the targets go together.
            low, high = np.mean([one.intervals[name] for one in reports], axis=0).tolist()
            report.intervals[name] = low, high
    report.notes = _notes_on_weights(each[0])
    return report


def _mean(values: Any, weight: Any) -> float:
    """Of the values that are defined."""
    defined = ~np.isnan(values) & (weight > 0)
    return float(np.average(values[defined], weights=weight[defined])) if defined.any() else np.nan


def _add_errors(report: Report, seen: Outcomes) -> None:
    def measured(metric: Any) -> float:
        return float(metric(seen.truth, seen.predicted, sample_weight=seen.weight))

    report.metrics = {
        "rmse": measured(metrics.root_mean_squared_error),
        "mae": measured(metrics.mean_absolute_error),
        "r2": measured(metrics.r2_score) if np.ptp(seen.truth) else np.nan,
    }
    errors = np.abs(seen.truth - seen.predicted)
    low, high = intervals.of_mean_loss(errors**2, seen.weight)
    spread = np.square(seen.truth - _mean(seen.truth, seen.weight)) * bool(np.ptp(seen.truth))
    least, most = intervals.of_mean_loss(errors**2, seen.weight, spread)
    report.intervals = {
        "rmse": (low**0.5, high**0.5),
        "mae": intervals.of_mean_loss(errors, seen.weight),
        "r2": (1 - most, 1 - least),
    }


def _add_chosen_class(report: Report, seen: Outcomes) -> None:
    if seen.chosen is None:
        return
    report.pos_label = seen.labels[seen.chosen]
    figures = report.per_class[report.pos_label]
    report.metrics |= {name: figures[name] for name in ("precision", "recall", "average_precision") if name in figures}
    own, called = seen.truth == seen.chosen, seen.predicted == seen.chosen
    report.intervals["precision"] = intervals.of_share(own[called], seen.weight[called])
    report.intervals["recall"] = intervals.of_share(called[own], seen.weight[own])
    if seen.method:  # as a share of the class's rows (Boyd, Eng and Page, 2013)
        rows = intervals.effective_rows(seen.weight[own])
        report.intervals["average_precision"] = intervals.wilson(figures["average_precision"], rows)


def _add_probabilities(report: Report, seen: Outcomes) -> None:
    """As scikit-learn defines them. A label that the model never saw has the probability 0."""
    if seen.probabilities is None:
        return
    table = np.pad(seen.probabilities, [(0, 0), (0, 1)])
    own = table[np.arange(len(table)), np.minimum(seen.truth, len(seen.known))]
    squares = np.maximum(np.square(table).sum(axis=1) - np.square(own), 0) + np.square(1 - own)
    losses = {
        "brier_score": squares / 2 if len(seen.known) == 2 else squares,
        "log_loss": -np.log(np.clip(own, np.finfo(float).eps, 1)),
    }
    # A rare class has most of the loss, and the other rows can't show how much.
    has_enough = seen.focus is None or np.count_nonzero(seen.truth == seen.focus) >= intervals.LOSS_ROWS
    for name, loss in losses.items():
        report.metrics[name] = _mean(loss, seen.weight)
        report.intervals[name] = intervals.of_mean_loss(loss, seen.weight) if has_enough else intervals.UNKNOWN


def _add_guessing(report: Report, seen: Outcomes) -> None:
    """The figures of giving every row the commonest class, and the same score."""
    shares = np.bincount(seen.truth, seen.weight, len(seen.labels)) / seen.weight.sum()
    if (present := np.count_nonzero(shares)) < 2:
        return
    figures = {
        "accuracy": shares.max(),
        "error_rate": 1 - shares.max(),
        "balanced_accuracy": 1 / present,
        "roc_auc": 0.5,
    }
    figures |= {} if seen.chosen is None else {"average_precision": shares[seen.chosen]}
    report.guessing = {name: float(value) for name, value in figures.items() if name in report.metrics}
    if all(report.metrics[name] <= report.guessing[name] + 1e-12 for name in ("accuracy", "balanced_accuracy")):
        report.notes.append("The model's predictions are no better than always guessing the commonest class.")


def _add_tube(report: Report, seen: Outcomes) -> None:
    inside = np.abs(seen.truth - seen.predicted) <= seen.epsilon
    share = np.nan if np.isnan(seen.epsilon) else _mean(inside, seen.weight)
    report.metrics |= {"inside_tube": share, "epsilon": seen.epsilon}
    report.intervals["inside_tube"] = intervals.wilson(share, intervals.effective_rows(seen.weight))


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
    report.intervals = {
        "accuracy": intervals.of_share(seen.truth == seen.predicted, seen.weight),
        "error_rate": intervals.of_share(seen.truth != seen.predicted, seen.weight),
        "balanced_accuracy": intervals.of_balanced_accuracy(seen),
    }
    if seen.method:
        report.metrics["roc_auc"] = report.averages["macro"]["roc_auc"]
        report.intervals["roc_auc"] = intervals.of_roc_auc(seen, report.metrics["roc_auc"])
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
