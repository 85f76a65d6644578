"""What a model says of each of its own rows, when it is fitted without them.

Thresholds and the command line get their folds, their fits' arguments and their held-out values here.
"""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import clone, is_classifier, is_outlier_detector
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from gpusvm.backends.protocol import Floats
from gpusvm.estimators.base import BaseSVM
from gpusvm.evaluation.models import Parts, parts_of
from gpusvm.evaluation.outcomes import Outcomes, observe, observe_each
from gpusvm.fitting.splits import Split, shuffled_splits
from gpusvm.model_selection import cross_validate
from gpusvm.sklearn_private import _safe_split


def splits_of(model: Any, y: Any, cv: Any, groups: Any = None, seed: int = 0) -> list[Split]:
    """`cv` is a number of shuffled folds, or else as in scikit-learn. A one-class model's labels are −1 and +1."""
    if not isinstance(cv, Integral):
        return list(check_cv(cv).split(np.zeros(len(y)), y, groups))
    if cv < 2:
        raise ValueError(f"cv must be at least 2, not {cv}.")
    has_classes = is_classifier(model) or (is_outlier_detector(model) and set(y.tolist()) == {-1, 1})
    return shuffled_splits(int(cv), y if has_classes and y.ndim == 1 else np.zeros(len(y)), groups, seed)


def without_anomalies(splits: list[Split], y: Any) -> list[Split]:
    """A one-class model learns what is normal, so known anomalies are only scored."""
    return [(train[y[train] > 0], test) for train, test in splits]


def fit_params(model: Any, weight: Floats | None, groups: Any) -> dict[str, Any]:
    """The weights go to the model's last step. So do the groups, if it holds rows out for its probabilities."""
    prefix = ""
    while isinstance(model, Pipeline):
        if weight is not None and any(hasattr(step, "fit_resample") for _, step in model.steps):
            raise ValueError("A sampler changes the rows, so their weights can't go with it. Use class_weight instead.")
        name, model = model.steps[-1]
        prefix += "" if get_config()["enable_metadata_routing"] else f"{name}__"
    calibrates = isinstance(model, BaseSVM) and hasattr(model, "predict_proba")
    params = {"sample_weight": weight, "groups": groups if calibrates else None}
    return {prefix + name: value for name, value in params.items() if value is not None}


def fitted_alike(model: Any, X: Any, y: Any, weight: Floats | None, groups: Any) -> Any:
    """A copy that is fitted on all the rows, as the folds' models are on theirs."""
    model = clone(model)
    if not is_outlier_detector(model):
        return model.fit(X, y, **fit_params(model, weight, groups))
    if get_tags(model).input_tags.pairwise:  # It must keep a column for every row.
        return model.fit(X, **fit_params(model, (y > 0) * (1.0 if weight is None else weight), None))
    normal = np.flatnonzero(y > 0)
    rows = _safe_split(model, X, None, normal)[0]
    return model.fit(rows, **fit_params(model, None if weight is None else weight[normal], None))


class HeldOut:
    """The whole model, with any transformers and samplers, fitted on each split's training rows."""

    def __init__(
        self, model: Any, X: Any, y: Any, splits: list[Split], weight: Floats | None, groups: Any, **options: Any
    ) -> None:
        """`options` are those of `cross_validate`. With a `scoring` among them, `scores` has each fold's."""
        if any(isinstance(part, FrozenEstimator) for part in (model, *model.get_params().values())):
            raise ValueError("A frozen model can't be fitted on the folds. Give it new rows, or one that isn't frozen.")
        if is_classifier(model) and y.ndim == 1 and any(np.unique(y[train]).size < 2 for train, _ in splits):
            raise ValueError("Each fold needs two classes among its training rows, but a class has too few rows.")
        self._X = X
        self._y = y
        self._weight = np.ones(len(y)) if weight is None else weight
        self._splits = splits = [(train, test) for train, test in splits if self._weight[test].any()]
        options.setdefault("scoring", lambda *_: 0)
        params = fit_params(model, weight, groups)
        results = cross_validate(
            model, X, y, cv=splits, params=params, error_score="raise", return_estimator=True, **options
        )
        self.scores = results["test_score"]
        self._models = results["estimator"]

    @property
    def parts(self) -> Parts:
        """Of the first fold's model."""
        return parts_of(self._models[0], several_targets=True)

    def scores_by(self, scorer: Any) -> Floats:
        pairs = zip(self._models, self._splits, strict=True)
        return np.array(
            [scorer(model, *_safe_split(model, self._X, self._y, test, train)) for model, (train, test) in pairs]
        )

    def _by_fold(self, probabilities: bool = False) -> list[list[Outcomes]]:
        """For each fold, and in it for each target."""
        classes = np.unique(self._y).tolist() if self.parts.task == "classification" else None
        folds = []
        for model, (train, test) in zip(self._models, self._splits, strict=True):
            parts = parts_of(model, several_targets=True)
            X, y = _safe_split(model, self._X, self._y, test, train)
            weight = self._weight[test]
            if parts.has_several_targets:
                folds.append(list(observe_each(parts, X, y, weight)))
            else:
                anomaly = -1 if parts.task == "novelty" else None
                folds.append([observe(parts, X, y, weight, anomaly, probabilities, classes)])
        return folds

    def outcomes(self, final: Any = None, probabilities: bool = False) -> list[Outcomes]:
        """For each target, with the folds' rows one after another, in the units of the `final` model if it is given."""
        each = list(map(list, zip(*self._by_fold(probabilities), strict=True)))
        if self.parts.task == "novelty":
            each = [self._as_one_detector(each[0], final)]
        return [replace(Outcomes.pooled(folds), epsilon=np.mean([fold.epsilon for fold in folds])) for folds in each]

    def _as_one_detector(self, folds: list[Outcomes], final: Any) -> list[Outcomes]:
        """A one-class model's values grow with its rows by a factor that depends on the kernel, as its offset does.

        Anomalies are new to a `final` model too, so it scores them itself.
        """
        parts = self.parts if final is None else parts_of(final)
        offset, *offsets = map(_offset, [parts, *map(parts_of, self._models)])
        if min(offset, *offsets) > 0:
            folds = [replace(fold, scores=fold.scores * offset / own) for fold, own in zip(folds, offsets, strict=True)]
        anomalies = np.flatnonzero((self._y < 0) & (self._weight > 0))
        if final is None or not anomalies.size:
            return folds
        X = _safe_split(final, self._X, None, anomalies, np.arange(len(self._y)))[0]
        scored = observe(parts, X, self._y[anomalies], self._weight[anomalies], -1)
        return [*(fold.of_rows(fold.truth == 1) for fold in folds), scored]


def _offset(parts: Parts) -> float:
    """A one-class model's, or 0."""
    return float(np.ravel(getattr(parts.final, "offset_", 0.0))[0])
