"""The choice of a threshold on a classifier's scores."""

from numbers import Real
from typing import Any

import joblib
import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.base import is_classifier, is_outlier_detector
from sklearn.metrics import roc_curve
from sklearn.model_selection import FixedThresholdClassifier

from gpusvm.backends.arrays import to_host
from gpusvm.estimators.novelty import as_signs
from gpusvm.estimators.threshold import Threshold, split_threshold
from gpusvm.evaluation.models import Parts, parts_of
from gpusvm.evaluation.outcomes import Outcomes, observe
from gpusvm.fitting.inputs import checked_matrix, checked_weights, dense
from gpusvm.fitting.labels import checked_column
from gpusvm.fitting.model import fitted_of
from gpusvm.sklearn_private import _num_samples

RULES = "corner", "f1", "sensitivity", "specificity", "precision"
NEEDS_TWO_CLASSES = "choose_threshold needs a classifier of two classes, or a one-class model."
ROUNDING = 1e-12  # in a rate

STANDARD_ERRORS = 3  # by which the support vectors among new rows may exceed their expected number


def choose_threshold(
    model: Any,
    X: Any,
    y: Any,
    rule: str = "corner",
    *,
    at_least: float | None = None,
    pos_label: Any = None,
    sample_weight: Any = None,
    cv: Any = None,
    groups: Any = None,
) -> FixedThresholdClassifier:
    """Choose where a two-class or one-class model's scores are cut.

    A model's scores on its own training rows promise too much. So either give it new rows, or pass `cv`.

    Parameters
    ----------
    model : estimator
        Any fitted classifier of two classes, or a one-class model. Its scores are its decision values, or else its
        probabilities. It isn't changed. With a `cv` other than "prefit" it needn't be fitted.
    X, y : arrays
        The rows and their labels. For a one-class model the anomalies have 1 and the others 0, or else −1 and +1.
    rule : {"corner", "f1", "sensitivity", "specificity", "precision"}, default="corner"
        The ROC point nearest (0, 1); the best F1; or the named rate held to ``at_least``, with the other at its best.
        Under "precision" the other is the sensitivity. A precision that no threshold reaches raises ValueError.
    at_least : float, default=None
        The required sensitivity, specificity or precision, from 0 to 1.
    pos_label : label, default=None
        The class to detect, by default ``classes_[1]``, or a one-class model's outliers.
        The decision values are negated for ``classes_[0]``. If a one-class model's y has other labels than −1 and +1,
        this is the one that marks the anomalies.
    sample_weight : array, default=None
        How much each row counts. With `cv`, that holds for the fits too.
    cv : int, splitter, iterable or "prefit", default=None
        With a number of shuffled folds or one of scikit-learn's splitters, a copy of the whole model is fitted on each
        fold and on all the rows, and the threshold comes from the held-out scores. A one-class model is fitted on the
        normal rows only. By default the rows are taken to be new, and are refused if they hold more of an SVM's
        support vectors than duplicates explain. "prefit" leaves out that check.
    groups : array, default=None
        With `cv`, the rows of a group, such as one patient's visits, stay in one fold.

    Returns
    -------
    classifier : sklearn.model_selection.FixedThresholdClassifier
        Ready to ``predict`` on host arrays. Its ``threshold`` lies midway between two rows' values.
    """
    check_rule(rule, at_least)
    anomaly = None
    if is_outlier_detector(inner := split_threshold(model)[0]) and set(np.ravel(to_host(y)).tolist()) != {-1, 1}:
        anomaly, pos_label = pos_label, None
    if cv is None or (isinstance(cv, str) and cv == "prefit"):
        if groups is not None:
            raise ValueError("groups only says how rows are held out, so it needs a cv such as cv=5.")
        seen = _on_new_rows(model, X, y, sample_weight, anomaly, check=cv is None)
    else:
        model, seen = _on_folds(inner, X, y, sample_weight, anomaly, cv, groups)
    return best_threshold(seen, seen.place(pos_label), rule, at_least).applied_to(model)


def _on_new_rows(model: Any, X: Any, y: Any, sample_weight: Any, anomaly: Any, check: bool) -> Outcomes:
    parts = parts_of(model)
    if parts.task == "regression" or len(parts.classes) != 2:
        raise ValueError(NEEDS_TWO_CLASSES)
    seen = observe(parts, X, y, sample_weight, anomaly)
    if check and _holds_support_vectors(parts, X):
        raise ValueError(
            "These rows hold the model's support vectors, so it was trained on them, and a threshold from their scores "
            'would not hold on new rows. Pass cv=5 to cross-validate and refit, or cv="prefit" if the rows are new.'
        )
    return seen


def _on_folds(
    model: Any, X: Any, y: Any, sample_weight: Any, anomaly: Any, cv: Any, groups: Any
) -> tuple[Any, Outcomes]:
    """The model fitted on all the rows, and their held-out scores."""
    from gpusvm.evaluation import held_out  # which imports the searches

    X, groups = to_host(X), to_host(groups)
    y = checked_column(to_host(y), _num_samples(X), model)
    weight = None if sample_weight is None else checked_weights(to_host(sample_weight), y.size)
    if is_outlier_detector(model):
        y = as_signs(y, anomaly)
    elif not is_classifier(model) or np.unique(y).size != 2:
        raise ValueError(NEEDS_TWO_CLASSES)
    splits = held_out.splits_of(model, y, cv, groups)
    if is_outlier_detector(model):
        splits = held_out.without_anomalies(splits, y)
    folds = held_out.HeldOut(model, X, y, splits, weight, groups)
    final = held_out.fitted_alike(model, X, y, weight, groups)
    return final, folds.outcomes(final)[0]


def check_rule(rule: str, at_least: Any) -> None:
    if rule not in RULES:
        raise ValueError(f"rule must be one of {RULES}, not {rule!r}.")
    if rule in RULES[2:] and not (isinstance(at_least, Real) and 0 <= float(at_least) <= 1):
        raise ValueError(f"rule={rule!r} needs at_least, a number from 0 to 1, not {at_least!r}.")
    if rule in RULES[:2] and at_least is not None:
        raise ValueError(f"at_least goes with rule='sensitivity', 'specificity' or 'precision', not with {rule!r}.")


def best_threshold(seen: Outcomes, place: int, rule: str, at_least: float | None) -> Threshold:
    fpr, tpr, values = seen.ranked(roc_curve, place, drop_intermediate=False)
    share = np.average(seen.truth == place, weights=seen.weight)
    best = _best_point(rule, at_least or 0.0, fpr, tpr, share)
    # Point k accepts the scores from values[k] up. The first accepts none, and the last all.
    edges = np.r_[values[1] + 2, values[1:], values[-1] - 2]
    threshold = max(edges[best : best + 2].mean(), np.nextafter(edges[best + 1], np.inf))
    return Threshold(float(threshold), seen.labels[place], str(seen.method))


def _best_point(rule: str, at_least: float, fpr: Any, tpr: Any, share: float) -> int:
    if rule == "corner":
        return int(np.hypot(fpr, 1 - tpr).argmin())
    if rule == "f1":
        return int((2 * share * tpr / (share * (1 + tpr) + (1 - share) * fpr)).argmax())
    if rule == "precision":
        precision = np.r_[-1, share * tpr[1:] / (share * tpr[1:] + (1 - share) * fpr[1:])]  # The first accepts no row.
        if precision.max() < at_least - ROUNDING:
            raise ValueError(
                f"No threshold has a precision of {at_least:g} on these rows. The best is {precision.max():.4g}."
            )
        return int(np.lexsort((precision, tpr, precision >= at_least - ROUNDING))[-1])
    held, other = (tpr, 1 - fpr) if rule == "sensitivity" else (1 - fpr, tpr)
    return int(np.lexsort((held, other, held >= at_least - ROUNDING))[-1])


def _holds_support_vectors(parts: Parts, X: Any) -> bool:
    """More of them than duplicates explain. New rows repeat a vector about as often as they repeat one another."""
    svm = parts.final
    if hasattr(svm, "calibrated_classifiers_"):
        return _holds_support_vectors(parts_of(svm.calibrated_classifiers_[0].estimator), parts.transform(X))
    if not hasattr(svm, "shape_fit_"):
        return False
    rows = to_host(parts.transform(X))
    if callable(svm.kernel):
        return parts.is_ours and joblib.hash(rows) == joblib.hash(to_host(fitted_of(svm).training_data))
    rows = checked_matrix(rows)
    if svm.kernel == "precomputed":  # Only the training rows' own matrix is symmetric.
        square = dense(rows[svm.support_])[:, svm.support_] if rows.shape[0] >= rows.shape[1] else np.empty((0, 0))
        return len(square) > 2 and bool(np.allclose(square, square.T))
    digests, counts = np.unique(_digests(rows), return_counts=True)
    vectors = np.unique(_digests(svm.support_vectors_))
    repeated = min((counts[counts > 1].sum() + 2) / counts.sum(), 1)  # One more pair allows for the luck of few rows.
    expected = repeated * vectors.size
    return bool(np.isin(vectors, digests).sum() > expected + STANDARD_ERRORS * np.sqrt(expected * (1 - repeated)) + 1)


@np.errstate(over="ignore")
def _digests(rows: Any) -> NDArray[np.uint64]:
    """Equal for rows that are equal in float32, which hides a transformer's rounding. A zero adds nothing."""
    factors = np.random.default_rng(0).integers(2**63, size=rows.shape[1], dtype=np.uint64) | np.uint64(1)
    if not sp.issparse(rows):
        return np.einsum("ij,j->i", (rows.astype(np.float32) + 0).view(np.uint32), factors)
    bits = (rows.data.astype(np.float32) + 0).view(np.uint32).astype(np.uint64)
    return sp.csr_array((bits, rows.indices, rows.indptr), rows.shape) @ factors
