"""scikit-learn's metrics, told how a model's outputs go with the labels.

A metric reads that from the rows that it scores. But those may lack a class, and a one-class model says −1 for an
anomaly whatever the labels are. A function of the user's is left alone, since it may allow for this itself.
"""

import copy
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier, is_outlier_detector
from sklearn.utils.metaestimators import available_if

from gpusvm.backends.arrays import to_host
from gpusvm.estimators.novelty import anomaly_label
from gpusvm.fitting.labels import as_array
from gpusvm.sklearn_private import _MultimetricScorer


def for_labels(scorer: Any, estimator: Any, y: Any) -> Any:
    """The scorer, for the estimator's fits on any of the rows that have the labels y."""
    if isinstance(scorer, _MultimetricScorer):
        several = copy.copy(scorer)
        several._scorers = {name: for_labels(part, estimator, y) for name, part in scorer._scorers.items()}
        return several
    metric: Any = getattr(scorer, "_score_func", None)
    if y is None or not getattr(getattr(metric, "func", metric), "__module__", "").startswith("sklearn.metrics"):
        return scorer
    if not hasattr(estimator, "__sklearn_tags__"):
        return scorer
    if is_outlier_detector(estimator):
        return _OfAnomalies(scorer, anomaly_label(as_array(y)))
    reads_columns = scorer._response_method != "predict" and "labels" in signature(metric).parameters
    if is_classifier(estimator) and reads_columns and "labels" not in scorer._kwargs:
        return _OfEveryClass(scorer)
    return scorer


@dataclass(frozen=True, repr=False)
class Adapted:
    """One of scikit-learn's scorers, whose weights and metadata still reach it."""

    scorer: Any

    def __repr__(self) -> str:
        return repr(self.scorer)

    def _accept_sample_weight(self) -> bool:
        return bool(self.scorer._accept_sample_weight())

    def get_metadata_routing(self) -> Any:
        return self.scorer.get_metadata_routing()


@dataclass(frozen=True, repr=False)
class _OfAnomalies(Adapted):
    anomaly: int | None  # by all the rows, for a fold whose labels are all 1

    def __call__(self, model: Any, X: Any, y: Any, **params: Any) -> Any:
        if (anomaly_label(as_array(to_host(y))) or self.anomaly) == 1:
            model = _Flagging(model)
        return self.scorer(model, X, y, **params)


class _Flagging(ClassifierMixin, BaseEstimator):
    """A fitted one-class model as a classifier that says 1 for an anomaly, and scores anomalies high."""

    classes_ = np.array([0, 1])

    def __init__(self, detector: Any) -> None:
        self.detector = detector

    def predict(self, X: Any) -> Any:
        return 1 * (to_host(self.detector.predict(X)) == -1)

    def decision_function(self, X: Any) -> Any:
        return -to_host(self.detector.decision_function(X))

    def score_samples(self, X: Any) -> Any:
        return -to_host(self.detector.score_samples(X))


class _OfEveryClass(Adapted):
    """For a metric that reads a column for each class, such as the log loss."""

    def __call__(self, model: Any, X: Any, y: Any, **params: Any) -> Any:
        labels = as_array(to_host(y))
        if labels.ndim != 1 or np.array_equal(np.unique(labels), model.classes_):
            return self.scorer(model, X, y, **params)
        classes = np.union1d(labels, model.classes_)
        scorer = copy.copy(self.scorer)
        scorer._kwargs = scorer._kwargs | {"labels": classes}
        return scorer(model if classes.size == len(model.classes_) else _Widened(model, classes), X, y, **params)


class _Widened(ClassifierMixin, BaseEstimator):
    """A fitted classifier that gives a probability of 0 to the classes that its training rows lacked."""

    def __init__(self, model: Any, classes: NDArray[Any]) -> None:
        self.model = model
        self.classes = classes

    @property
    def classes_(self) -> NDArray[Any]:
        return self.classes

    @available_if(lambda self: hasattr(self.model, "predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        known = to_host(self.model.predict_proba(X))
        result = np.zeros((len(known), self.classes.size))
        result[:, self.classes.searchsorted(self.model.classes_)] = known
        return result
