"""The choice of a threshold on a classifier's scores."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import roc_curve
from sklearn.model_selection import FixedThresholdClassifier

from gpusvm.backends.devices import to_host
from gpusvm.evaluation.models import parts_of
from gpusvm.evaluation.outcomes import observe

RULES = "corner", "f1", "sensitivity", "specificity"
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
    """Choose where a two-class model's scores are cut, on rows that it wasn't trained on.

    Parameters
    ----------
    model : estimator
        Any fitted classifier of two classes. Its scores are its decision values, or else its probabilities. It isn't
        changed.
    X, y : arrays
        The rows and their labels.
    rule : {"corner", "f1", "sensitivity", "specificity"}, default="corner"
        The ROC point nearest (0, 1); the best F1; or the named rate held to ``at_least``, with the other at its best.
    at_least : float, default=None
        The required sensitivity or specificity, from 0 to 1.
    pos_label : label, default=None
        The class to detect, by default ``classes_[1]``. The decision values are negated for ``classes_[0]``.
    sample_weight : array, default=None
        How much each row counts.

    Returns
    -------
    classifier : sklearn.model_selection.FixedThresholdClassifier
        Ready to ``predict`` on host arrays. Its ``threshold`` lies midway between two rows' values.
    """
    if rule not in RULES:
        raise ValueError(f"rule must be one of {RULES}, not {rule!r}.")
    if rule in RULES[2:] and not (isinstance(at_least, Real) and 0 <= float(at_least) <= 1):
        raise ValueError(f"rule={rule!r} needs at_least, a number from 0 to 1, not {at_least!r}.")
    if rule in RULES[:2] and at_least is not None:
        raise ValueError(f"at_least goes with rule='sensitivity' or 'specificity', not with {rule!r}.")
    parts = parts_of(model)
    if parts.task != "classification" or len(parts.classes) != 2:
        raise ValueError("choose_threshold needs a classifier of two classes.")
    seen = observe(parts, X, y, sample_weight)
    place = seen.place(pos_label)
    fpr, tpr, values = seen.ranked(roc_curve, place, drop_intermediate=False)
    share = np.average(seen.truth == place, weights=seen.weight)
    best = _best_point(rule, at_least or 0.0, fpr, tpr, share)
    # Point k accepts the scores from values[k] up. The first accepts none, and the last all.
    edges = np.r_[values[1] + 2, values[1:], values[-1] - 2]
    threshold = max(edges[best : best + 2].mean(), np.nextafter(edges[best + 1], np.inf))
    return FixedThresholdClassifier(
        FrozenEstimator(model),
        threshold=float(threshold),
        pos_label=seen.labels[place],
        response_method=seen.method,
    ).fit(None, to_host(y))  # A frozen model looks at no rows.


def _best_point(rule: str, at_least: float, fpr: Any, tpr: Any, share: float) -> int:
    if rule == "corner":
        return int(np.hypot(fpr, 1 - tpr).argmin())
    if rule == "f1":
        return int((2 * share * tpr / (share * (1 + tpr) + (1 - share) * fpr)).argmax())
    held, other = (tpr, 1 - fpr) if rule == "sensitivity" else (1 - fpr, tpr)
    return int(np.lexsort((held, other, held >= at_least - ROUNDING))[-1])
