"""A threshold on a model's scores, put on and taken off, and the way through a model's other wrappers."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, is_outlier_detector
from sklearn.utils.validation import check_is_fitted

LEVEL = {"decision_function": 0.0, "predict_proba": 0.5}  # each method's usual threshold
THRESHOLD_LAYERS = "FixedThresholdClassifier", "FrozenEstimator", "InlierClassifier"


class InlierClassifier(ClassifierMixin, BaseEstimator):
    """A fitted one-class model as a classifier of −1 and +1, since only a classifier takes a threshold."""

    classes_ = np.array([-1, 1])

    def __init__(self, detector: Any) -> None:
        self.detector = detector

    def fit(self, X: Any, y: Any = None) -> Self:
        return self

    def decision_function(self, X: Any) -> Any:
        return self.detector.decision_function(X)

    def predict(self, X: Any) -> Any:
        return self.detector.predict(X)

    def __sklearn_is_fitted__(self) -> bool:
        return True


class Threshold(NamedTuple):
    """A row gets `pos_label` if that class's score is at least `threshold`."""

    threshold: float
    pos_label: Any
    response_method: str

    def applied_to(self, model: Any) -> Any:
        from sklearn.frozen import FrozenEstimator
        from sklearn.model_selection import FixedThresholdClassifier

        classifier = InlierClassifier(model) if is_outlier_detector(model) else model
        # A frozen model looks at no rows.
        return FixedThresholdClassifier(FrozenEstimator(classifier), **self._asdict()).fit(None, classifier.classes_)


def layers_of(model: Any) -> Iterator[Any]:
    """The model, and in turn what each pipeline, search, threshold or frozen model holds, down to the estimator."""
    from sklearn.frozen import FrozenEstimator
    from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
    from sklearn.pipeline import Pipeline

    yield model
    if isinstance(model, FrozenEstimator):
        yield from layers_of(model.estimator)
    elif isinstance(model, InlierClassifier):
        yield from layers_of(model.detector)
    elif isinstance(model, Pipeline):
        yield from layers_of(model.steps[-1][1])
    elif isinstance(model, FixedThresholdClassifier | TunedThresholdClassifierCV):
        yield from layers_of(getattr(model, "estimator_", model.estimator))
    elif hasattr(model, "best_estimator_"):
        yield from layers_of(model.best_estimator_)


def steps_of(model: Any) -> list[tuple[Any, Any]]:
    """A pipeline's steps that do something, with their names. Any other model is one step, whose name is None."""
    steps = getattr(model, "steps", [(None, model)])
    return [(name, step) for name, step in steps if step not in (None, "passthrough")]


def split_threshold(model: Any) -> tuple[Any, Threshold | None]:
    """The model under a FixedThresholdClassifier, if it is one. The outermost threshold is the one that counts."""
    if type(model).__name__ != "FixedThresholdClassifier":  # Its module is slow to import.
        return model, None
    _, *layers = layers_of(model)
    check_is_fitted(layers[0])
    label = layers[0].classes_[1] if model.pos_label is None else model.pos_label
    method = method_of(model, layers[0])
    inner = next(layer for layer in layers if type(layer).__name__ not in THRESHOLD_LAYERS)
    return inner, Threshold(level_of(model, method), label, method)


def method_of(wrapper: Any, model: Any) -> str:
    """The model's method whose scores one of scikit-learn's threshold classifiers cuts."""
    if wrapper.response_method != "auto":
        return str(wrapper.response_method)
    return "predict_proba" if hasattr(model, "predict_proba") else "decision_function"


def level_of(wrapper: Any, method: str) -> float:
    """A FixedThresholdClassifier's threshold."""
    return LEVEL[method] if wrapper.threshold == "auto" else float(wrapper.threshold)
