"""Scores for rows that a model was trained on, from models that weren't."""

from typing import Any

import joblib
import numpy as np
from sklearn.base import clone
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline

from gpusvm.backends.arrays import to_host
from gpusvm.backends.protocol import Counts, Floats
from gpusvm.estimators.inputs import checked_matrix, checked_weights, dense, host_rows
from gpusvm.estimators.labels import as_array
from gpusvm.estimators.model import fitted_of
from gpusvm.evaluation.models import Parts
from gpusvm.sklearn_private import _num_samples, _safe_indexing

FOLDS = 5
ROUNDING = 1e-6  # of a row's values, relatively


def training_rows(parts: Parts, X: Any, y: Any) -> int:
    """How many of X's first rows an SVM was trained on: all that it was, or none.

    Its support vectors are then in their places, or else somewhere among exactly as many rows, with their labels.
    """
    svm = parts.final
    if not hasattr(svm, "shape_fit_") or _num_samples(X) < (trained := svm.shape_fit_[0]):
        return 0
    places = _places_of_vectors(parts, parts.transform(X), as_many=_num_samples(X) == trained)
    if places is None or not places.size:
        return 0
    if parts.task == "novelty":
        return int(trained)
    in_second_class = as_array(to_host(y)).ravel()[places] == svm.classes_[1]
    is_second = np.arange(places.size) >= svm.n_support_[0]
    return int(trained) if np.mean(in_second_class == is_second) > 0.5 else 0  # Equal rows may differ in label.


def _places_of_vectors(parts: Parts, rows: Any, as_many: bool) -> Counts | None:
    svm = parts.final
    places = parts.final.support_
    if callable(svm.kernel):
        same = parts.is_ours and joblib.hash(to_host(rows)) == joblib.hash(to_host(fitted_of(svm).training_data))
        return places if same else None
    rows = checked_matrix(rows)
    if svm.kernel == "precomputed":
        square = dense(host_rows(rows, places))[:, places]
        return places if np.allclose(square, square.T) else None
    # A random projection tells rows apart, and a transformer's rounding hardly moves it.
    direction = np.random.default_rng(0).normal(size=rows.shape[1])
    wanted = svm.support_vectors_ @ direction
    allowed = ROUNDING * (abs(svm.support_vectors_) @ np.abs(direction))
    if as_many:
        found = to_host(rows) @ direction
        order = np.argsort(found)
        places = order[np.minimum(np.searchsorted(found[order], wanted - allowed), order.size - 1)]
    return places if (np.abs(host_rows(rows, places) @ direction - wanted) <= allowed).all() else None


def held_out_scores(parts: Parts, X: Any, y: Any, sample_weight: Any, count: int) -> Floats:
    """A column for each of the two classes, and a line for each of the first `count` rows that has weight."""
    weight = checked_weights(to_host(sample_weight), _num_samples(X))[:count]
    X = _safe_indexing(to_host(X), np.arange(count))
    y = as_array(to_host(y)).ravel()[:count]
    final = clone(parts.final)
    if parts.is_ours:
        final.set_params(checkpoint=None, verbose=False)
    if parts.task == "novelty":
        folds = KFold(min(FOLDS, count), shuffle=True, random_state=0)
    elif (fewest := np.unique(y, return_counts=True)[1].min()) < 2:
        raise ValueError("These are the model's training rows, and a class has too few to hold any out. Give others.")
    else:
        folds = StratifiedKFold(min(FOLDS, fewest), shuffle=True, random_state=0)
    model = make_pipeline(*map(clone, parts.steps), final) if parts.steps else final
    prefix = f"{model.steps[-1][0]}__" if parts.steps else ""
    params = {} if sample_weight is None else {f"{prefix}sample_weight": weight}
    labels = None if parts.task == "novelty" else y
    values = cross_val_predict(model, X, labels, cv=folds, method=parts.method, params=params)[weight > 0]
    if parts.task == "novelty":  # Its values grow with the number of rows.
        values = values * folds.n_splits / (folds.n_splits - 1)
    return np.column_stack([-values, values]) if values.ndim == 1 else values
