"""`--metric` and `--threshold`: judging a job's model on held-out rows, and against always guessing."""

import difflib
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin, is_regressor
from sklearn.dummy import DummyClassifier, DummyRegressor

from gpusvm.cli import console
from gpusvm.cli.options import Fitting, Running
from gpusvm.cli.training.input import TrainingInput
from gpusvm.estimators.threshold import Threshold
from gpusvm.evaluation.held_out import HeldOut
from gpusvm.evaluation.outcomes import Outcomes
from gpusvm.evaluation.thresholds import best_threshold
from gpusvm.model_selection.scorers import for_labels
from gpusvm.sklearn_private import _safe_indexing

USUAL_METRICS = "accuracy", "f1_macro", "roc_auc", "r2"
NEED_PROBABILITIES = "neg_log_loss", "neg_brier_score", "roc_auc_ov", "d2_log_loss", "d2_brier"
OF_ONE_CLASS = (
    "f1",
    "precision",
    "recall",
    "jaccard",
    "average_precision",
    "positive_likelihood_ratio",
    "neg_negative_likelihood_ratio",
)


def positive_of(job: TrainingInput, purpose: str, running: Running) -> Any:
    """The class that --positive names. Of two, it is by default 1 beside 0 or −1, or else the rarer one."""
    if job.positive is not None:
        return job.positive
    classes, counts = np.unique(job.y, return_counts=True)
    if classes.size != 2:
        raise ValueError(f"{purpose} is for one class against the rest. Name it with --positive.")
    label = 1 if classes.tolist() in ([0, 1], [-1, 1]) else classes.tolist()[int(counts[1] <= counts[0])]
    console.notes([f"{purpose} is for the class {label!r}. To name the other, give --positive."], running)
    return label


class _AgainstRest(ClassifierMixin, BaseEstimator):
    """A fitted model as a classifier that says 1 for one class and 0 for the others."""

    classes_ = np.array([0, 1])

    def __init__(self, model: Any, label: Any, threshold: Threshold | None) -> None:
        self.model = model
        self.label = label
        self.threshold = threshold

    def predict(self, X: Any) -> Any:
        judged = self.threshold.applied_to(self.model) if self.threshold else self.model
        return 1 * (judged.predict(X) == self.label)

    def decision_function(self, X: Any) -> Any:
        values = self.model.decision_function(X)
        return (values if values.ndim > 1 else np.column_stack([-values, values]))[:, self._place()]

    def predict_proba(self, X: Any) -> Any:
        own = self.model.predict_proba(X)[:, self._place()]
        return np.column_stack([1 - own, own])

    def _place(self) -> int:
        classes = np.asarray(getattr(self.model, "classes_", [-1, 1])).tolist()
        if self.label not in classes:
            raise ValueError(f"All the rows of {self.label!r} are in one fold, so its model can't score that class.")
        return classes.index(self.label)


@dataclass(frozen=True)
class Scorer:
    """One of scikit-learn's, with what the flags add to it."""

    metric: str
    positive: Any
    weight_column: str | None
    threshold: Threshold | None

    def __call__(self, model: Any, X: Any, y: Any) -> float:
        weight = {} if self.weight_column is None else {"sample_weight": X[self.weight_column].to_numpy(float)}
        if self.positive is not None:
            model = _AgainstRest(model, self.positive, self.threshold)
            y = 1 * (y == self.positive)
        elif self.threshold:
            model = self.threshold.applied_to(model)
        return float(for_labels(metrics.get_scorer(self.metric), model, y)(model, X, y, **weight))


def scorer_for(job: TrainingInput, metric: str, running: Running, threshold: Threshold | None = None) -> Any:
    if metric not in metrics.get_scorer_names():
        close = difflib.get_close_matches(metric, metrics.get_scorer_names()) or USUAL_METRICS
        raise ValueError(f"--metric {metric} is not one of scikit-learn's scorers. Try {', '.join(close)}.")
    is_for_regression = metric in ("r2", "explained_variance") or metric.endswith(("error", "deviance"))
    if is_for_regression and job.y.dtype.kind not in "biuf":
        raise ValueError(f"--metric {metric} is for a regression, but the labels are text.")
    if job.weight_column and metric == "neg_max_error":
        raise ValueError(f"--metric {metric} takes no weights, so it doesn't go with --sample-weight.")
    if metric.startswith(NEED_PROBABILITIES) and not hasattr(job.svm, "predict_proba"):
        raise ValueError(f"--metric {metric} needs a classifier's probabilities. Give -b 1.")
    labels = np.unique(job.y).tolist()
    # scikit-learn's average precision of several classes is their mean.
    is_mean = metric == "average_precision" and job.positive is None and len(labels) > 2
    positive = None
    if metric in OF_ONE_CLASS and not (is_mean or is_regressor(job.svm) or job.y.ndim > 1):
        positive = positive_of(job, f"--metric {metric}", running)
    elif "brier" in metric and job.y.ndim == 1 and len(labels) == 2:
        positive = job.y[0]  # Either class gives the same score, but scikit-learn must be told one.
    elif ("brier" in metric or metric == "roc_auc") and len(labels) > 2:
        positive = job.positive
    is_usual = positive is None or labels[1:] == [positive] == [1]
    if is_usual and job.weight_column is None and threshold is None:
        return metric  # The search can then give the scorer the values that it has already.
    return Scorer(metric, positive, job.weight_column, threshold)


def held_out(
    job: TrainingInput, folds: int, fitting: Fitting, running: Running, probabilities: bool = False, **options: Any
) -> HeldOut:
    model, X = job.for_folds(probabilities)
    splits = job.folds(folds, fitting.seed)
    return HeldOut(model, X, job.y, splits, job.weight, job.groups, verbose=console.shows_progress(running), **options)


def threshold_for(job: TrainingInput, seen: Outcomes, fitting: Fitting, running: Running) -> Threshold:
    return best_threshold(seen, seen.place(positive_of(job, "--threshold", running)), *fitting.threshold)


def held_out_rates(seen: Outcomes, threshold: Threshold) -> dict[str, float]:
    """What a threshold achieves on the rows that chose it."""
    seen = seen.cut_at(threshold)
    counts = seen.confusion()
    (passed, false_alarms), (missed, caught) = (counts if seen.positive else counts[::-1, ::-1]).tolist()
    return {
        "held_out_sensitivity": caught / (caught + missed),
        "held_out_specificity": passed / (passed + false_alarms),
        "held_out_precision": caught / (caught + false_alarms) if caught else 0.0,
    }


class _Guess(DummyClassifier):
    """What a model must beat to be of any use: the commonest class, with the same score for every row."""

    def decision_function(self, X: Any) -> Any:
        return np.zeros((X.shape[0], self.n_classes_) if self.n_classes_ > 2 else X.shape[0])


def guessing_score(job: TrainingInput, scorer: Scorer | str, splits: list[tuple[Any, Any]]) -> float | None:
    """On the same folds, of the commonest class or of the mean. None for several labels, or where it is undefined."""
    if not is_regressor(job.svm) and (job.y.ndim > 1 or np.unique(job.y).size < 2):
        return None
    guess = (DummyRegressor() if is_regressor(job.svm) else _Guess()).fit(job.y, job.y, job.weight)
    X = job.X[[job.weight_column]] if job.weight_column else np.zeros((len(job.y), 1))
    with warnings.catch_warnings(action="ignore"):
        try:
            scores = [metrics.get_scorer(scorer)(guess, _safe_indexing(X, test), job.y[test]) for _, test in splits]
        except ValueError:
            return None
    return float(np.mean(scores)) if np.isfinite(scores).all() else None


def warn_unless_better(score: float, guessing: float | None, metric: str) -> None:
    if guessing is not None and score <= guessing + 1e-12 * abs(guessing):
        console.tell(
            "warning", f"The model's {metric}, {score:.4g}, is no better than always guessing: {guessing:.4g}."
        )
