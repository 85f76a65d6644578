"""The choice of a threshold on a classifier's scores."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.metrics import roc_curve
from sklearn.model_selection import FixedThresholdClassifier

from gpusvm.backends.arrays import to_host
from gpusvm.estimators.threshold import Threshold
from gpusvm.evaluation.held_out import held_out_scores, training_rows
from gpusvm.evaluation.models import parts_of
from gpusvm.evaluation.outcomes import Outcomes, observe

RULES = "corner", "f1", "sensitivity", "specificity", "precision"
ROUNDING = 1e-12  # in a rate


def choose_threshold(
    model: Any,
    X: Any,
    y: Any,
    rule: str = "corner",
    *,
    at_least: float | None = None,
    pos_label: Any = None,
    sample_weight: Any = None,
) -> FixedThresholdClassifier:
    """Choose where a two-class or one-class model's scores are cut.

    Give it rows that the model wasn't trained on. If its support vectors show that these are its training rows, the
    scores come from five-fold cross-validation instead, since its own would promise too much.

    Parameters
    ----------
    model : estimator
        Any fitted classifier of two classes, or a one-class model. Its scores are its decision values, or else its
        probabilities. It isn't changed.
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
        How much each row counts.

    Returns
    -------
    classifier : sklearn.model_selection.FixedThresholdClassifier
        Ready to ``predict`` on host arrays. Its ``threshold`` lies midway between two rows' values.
    """
    check_rule(rule, at_least)
    parts = parts_of(model)
    if parts.task == "regression" or len(parts.classes) != 2:
        raise ValueError("choose_threshold needs a classifier of two classes, or a one-class model.")
    anomaly = None
    if parts.task == "novelty" and y is not None and set(np.ravel(to_host(y)).tolist()) != {-1, 1}:
        anomaly, pos_label = pos_label, None
    seen = observe(parts, X, y, sample_weight, anomaly)
    if count := training_rows(parts, X, y):
        held_out = held_out_scores(parts, X, y, sample_weight, count)
        seen.scores[: len(held_out)] = held_out
    place = seen.place(pos_label)
    return best_threshold(seen, place, rule, at_least).applied_to(model)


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
