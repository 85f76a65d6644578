"""The estimator inside pipelines, searches and thresholds, and what it says about rows."""

import copy
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils import gen_batches, get_tags, indexable
from sklearn.utils.validation import check_is_fitted

from gpusvm.backends.arrays import is_device_array, to_host
from gpusvm.backends.protocol import Floats
from gpusvm.estimators.base import BaseSVM
from gpusvm.estimators.threshold import LEVEL, layers_of, level_of, method_of
from gpusvm.fitting.model import fitted_of
from gpusvm.fitting.schemes import most_voted

TASKS = {"classifier": "classification", "regressor": "regression", "outlier_detector": "novelty"}

PAIR_VALUES = 1 << 22  # held at a time


class Decisions(NamedTuple):
    place: Any  # of the class that `predict` gives
    scores: Floats  # a column for each class; NaN if the model gives none
    leads: Floats | None = None  # where the scores are votes: each class's least decision value against another


class Parts(NamedTuple):
    final: Any  # the estimator at the end
    steps: list[Any]  # the transformers before it
    task: str
    method: str | None  # that gives its scores
    positive: int  # of two classes, the one that a threshold detects
    threshold: float | None = None  # on that class's score, if a wrapper sets one

    @property
    def is_ours(self) -> bool:
        return isinstance(self.final, BaseSVM)

    @property
    def has_several_targets(self) -> bool:
        return self.is_ours and fitted_of(self.final).scheme.targets > 1

    @property
    def classes(self) -> list[Any]:
        return [-1, 1] if self.task == "novelty" else np.asarray(self.final.classes_).tolist()

    @property
    def chosen(self) -> int | None:
        """The class that the model itself says matters: a threshold's, an outlier, or one that was stored with it."""
        if self.threshold is not None or self.task == "novelty":
            return self.positive
        return fitted_of(self.final).positive if self.is_ours else None

    def probabilities(self, rows: Any) -> Floats | None:
        if not hasattr(self.final, "predict_proba") or (self.is_ours and not self.final.probA_.size):
            return None
        return np.asarray(to_host(self.final.predict_proba(rows)), np.float64)

    @property
    def cut(self) -> float:
        """The second class's score that parts two classes."""
        level = LEVEL.get(self.method or "", 0.0)
        if self.threshold is None:
            return level
        return self.threshold if self.positive else 2 * level - self.threshold

    def transform(self, X: Any) -> Any:
        for step in self.steps:
            X = step.transform(to_host(X))
        return X if self.is_ours else to_host(X)

    def decide(self, rows: Any) -> Decisions:
        """For transformed rows. Our own estimators' predictions follow from their scores, which saves a pass."""
        final = self.final
        (scores, leads) = self._scores(rows)
        if self.threshold is not None or (self.is_ours and len(self.classes) == 2):
            detected = scores[:, self.positive] >= (self.threshold or 0.0)
            return Decisions(np.where(detected, self.positive, 1 - self.positive), scores)
        if self.is_ours:
            by_votes = leads is not None and not final.break_ties
            place = most_voted(scores, fitted_of(final).tie_order) if by_votes else scores.argmax(axis=1)
            return Decisions(place, scores, leads)
        places = {label: place for place, label in enumerate(self.classes)}
        place = np.array([places[label] for label in self.predict(rows).tolist()])
        if scores.shape != (shape := (place.size, len(places))):
            scores = np.full(shape, np.nan)
        return Decisions(place, scores, leads)

    def predict(self, rows: Any) -> Any:
        said = np.asarray(to_host(self.final.predict(rows)))
        if said.size != len(said):
            raise ValueError(f"A report covers one target, but the model predicts {said.shape[1]}.")
        return said.ravel()

    def _scores(self, rows: Any) -> tuple[Floats, Floats | None]:
        final = self.final
        if self.method is None:
            return np.empty(0), None
        if len(self.classes) > 2 and hasattr(final, "decision_function_shape"):
            if not (self.is_ours and fitted_of(final).scheme.against_rest):
                return scores_by_class(final, rows)
            final = copy.copy(final).set_params(decision_function_shape="ovr")
        scores = np.asarray(to_host(getattr(final, self.method)(rows)), np.float64)
        return np.column_stack([-scores, scores]) if scores.ndim == 1 else scores, None


def parts_of(model: Any, several_targets: bool = False) -> Parts:
    """`several_targets` admits one of our own models that has them."""
    *wrappers, model = layers_of(model)
    pipelines = [wrapper for wrapper in wrappers if isinstance(wrapper, Pipeline)]
    steps = [step for pipeline in pipelines for _, step in pipeline.steps[:-1] if hasattr(step, "transform")]
    cutter = next((w for w in wrappers if isinstance(w, FixedThresholdClassifier | TunedThresholdClassifierCV)), None)
    task = _task_of(model)
    ours = isinstance(model, BaseSVM)
    if ours and fitted_of(model).scheme.targets > 1 and not (several_targets and cutter is None):
        raise ValueError(f"This needs a model with one target, but it has {fitted_of(model).scheme.targets}.")
    if not ours and task == "classification" and np.ndim(model.classes_[0]):
        raise ValueError(f"A report covers one target, but the model predicts {len(model.classes_)}.")
    method = next((name for name in LEVEL if hasattr(model, name)), None)
    parts = Parts(model, steps, task, method, int(task == "classification"))
    return parts if cutter is None else _with_threshold(parts, cutter)


def _task_of(model: Any) -> str:
    task = TASKS.get(get_tags(model).estimator_type) if hasattr(model, "__sklearn_tags__") else None
    if task:
        check_is_fitted(model)
    if hasattr(model, "cv_results_") and not getattr(model, "refit", True):
        raise ValueError("The search kept no model. Fit it with refit=True.")
    if not task or not hasattr(model, "predict"):
        raise TypeError(f"Expected a fitted classifier, regressor or outlier detector, got {type(model).__name__}.")
    return task


def _with_threshold(parts: Parts, cutter: Any) -> Parts:
    if len(parts.classes) != 2:
        raise ValueError(f"A threshold parts two classes, but the model has {len(parts.classes)}.")
    method = method_of(cutter, parts.final)
    if isinstance(cutter, FixedThresholdClassifier):
        label = cutter.pos_label
        threshold = level_of(cutter, method)
    else:  # Only its scorer knows the positive class.
        check_is_fitted(cutter)
        label = cutter._curve_scorer._get_pos_label()
        threshold = cutter.best_threshold_
    positive = 1 if label is None else place_of(label, parts.classes)
    return parts._replace(method=method, positive=positive, threshold=float(threshold))


def place_of(label: Any, classes: list[Any]) -> int:
    if label not in classes:
        raise ValueError(f"{label!r} is not one of the model's classes, which begin {classes[:5]}.")
    return classes.index(label)


def scores_by_class(model: Any, rows: Any) -> tuple[Floats, Floats]:
    """From one pass over the pairs' values: each class's "ovr" score, and its least value against any other class."""
    model, count = copy.copy(model).set_params(decision_function_shape="ovo"), len(model.classes_)
    rows = rows if is_device_array(rows) else indexable(to_host(rows))[0]
    size = rows.shape[0] if hasattr(rows, "shape") else len(rows)
    blocks = gen_batches(max(size, 1), max(PAIR_VALUES // count**2, 1))
    results = [_tally(to_host(model.decision_function(rows[block])), count) for block in blocks]
    scores, leads = map(np.concatenate, zip(*results, strict=True))
    return scores, leads


def _tally(values: Floats, count: int) -> tuple[Floats, Floats]:
    first, second = np.triu_indices(count, 1)
    against = np.zeros((len(values), count, count))  # [row, class, rival], positive where the class wins
    against[:, first, second] = values
    against[:, second, first] = -values
    wins = against > 0
    sums = against.sum(axis=2)
    wins[:, second, first] = values <= 0  # as in `predict`
    scores = wins.sum(axis=2) + sums / (3 * (np.abs(sums) + 1))
    return scores, against.min(axis=2, where=~np.eye(count, dtype=bool), initial=np.inf)
