"""A test file's labels in the model's spelling. Formats and programs write one truth value or number in many ways."""

from collections import defaultdict
from decimal import Decimal
from typing import Any

import numpy as np
from sklearn.base import is_outlier_detector, is_regressor

from gpusvm.cli.predicting.predictions import NUMBER
from gpusvm.fitting.model import fitted_of
from gpusvm.io.data.dataset import listing
from gpusvm.io.data.fields import tidy

MOST_PLAIN_CLASSES = 20  # Numeric labels with no more values pass for classes.
LONE_SHARE = 0.1
PLUS_ONE = "+1"  # how a model spells its anomalies' label if that was 1 beside −1, against the usual coding
UNCLEAR_ANOMALIES = (
    "The labels don't say which rows are anomalies. `train` and `evaluate` take their label as --positive."
)


def meaning(label: Any) -> Decimal | str:
    """True is 1 and false is 0. Decimal keeps long codes apart, which a float wouldn't."""
    text = tidy(str(label))
    text = {"true": "1", "false": "0"}.get(text.lower(), text)
    return Decimal(text) if len(text) < 100 and NUMBER.fullmatch(text) and np.isfinite(float(text)) else text


def label_named(word: str, labels: list[Any]) -> Any:
    """The one that is spelled so, or else means the same. None if there is none."""
    named = [label for label in labels if word == str(label)]
    return next(iter(named + [label for label in labels if meaning(word) == meaning(label)]), None)


def positive_among(word: str, labels: list[Any]) -> Any:
    if (label := label_named(word, labels)) is None:
        raise ValueError(f"--positive {word} is not one of the labels, which are {listing(labels)}.")
    return label


def as_anomalies(y: Any, positive: str | None, is_libsvm: bool, stored: str | None = None) -> Any:
    """−1 and +1, for a one-class model. In LIBSVM's files +1 alone is normal.

    The label that is `stored` with the model counts unless y is plainly coded in another way.
    """
    from gpusvm.estimators.novelty import as_signs

    distinct, inverse = np.unique(y, return_inverse=True)
    labels = distinct.tolist()
    if positive is None and stored is not None and (len(labels) == 1 or label_named(stored, labels) is not None):
        if stored != PLUS_ONE and meaning(stored) != -1 and has_minus_one(distinct):
            raise ValueError(
                f"The model's anomalies had the label {stored}, but these rows have -1, which usually marks them. "
                "Name the anomalies' label with --positive."
            )
        positive = stored
    if positive is not None:
        anomaly = label_named(positive, labels)
        return as_signs(distinct, positive if anomaly is None else anomaly)[inverse]
    plain = [int(own) if (own := meaning(label)) in (-1, 0, 1) else label for label in labels]
    return as_signs(np.array(plain, object), -1 if is_libsvm and plain == [1] else None)[inverse]


def has_minus_one(y: Any) -> bool:
    return any(meaning(label) == -1 for label in np.unique(y).tolist())


def is_zero_or_one(y: Any) -> bool:
    """Labels that are all 1 don't count, since they may as well be +1."""
    return y is not None and {meaning(label) for label in np.unique(y).tolist()} in ({0}, {0, 1})


def as_signs_if_plain(y: Any, is_libsvm: bool, stored: str | None = None) -> Any:
    """For an accuracy, or None. LIBSVM's own files are compared as they are, as it does, unless they have 0 and 1."""
    if y is None or y.ndim > 1 or (is_libsvm and stored is None and not is_zero_or_one(y)):
        return y
    try:
        return as_anomalies(y, None, is_libsvm, stored)
    except ValueError:
        return None


def is_quantity(y: Any) -> bool:
    """Whether numbers are plainly measurements: many values that aren't numbered 0, 1, 2, ... as classes would be.

    Then either many occur only once, or neighbouring values are about equally common.
    """
    if y.ndim > 1 or y.dtype.kind not in "iuf":
        return False
    values, counts = np.unique(y, return_counts=True)
    if values.size <= MOST_PLAIN_CLASSES or (values[0] in (0, 1) and (np.diff(values) == 1).all()):
        return False
    if np.mean(counts == 1) >= LONE_SHARE:
        return True
    sizes = np.log(counts)
    return bool(sizes.std() > 0.5 and np.diff(sizes).std() < 0.7 * sizes.std())


def as_the_models(svm: Any, y: Any, is_libsvm: bool) -> tuple[Any, str]:
    """The labels, and a complaint if they can't be compared with the model's predictions."""
    if y is None or y.ndim > 1 or (is_regressor(svm) and y.dtype.kind in "biuf"):
        return y, ""
    if is_outlier_detector(svm):
        signs = as_signs_if_plain(y, is_libsvm, fitted_of(svm).anomaly_label)
        return signs, UNCLEAR_ANOMALIES if signs is None else ""
    distinct, inverse = np.unique(y, return_inverse=True)
    labels = distinct.tolist()
    if is_regressor(svm):
        if words := [label for label in labels if isinstance(meaning(label), str)]:
            return None, f"A regression's labels must be numbers, but these include {listing(words)}."
        return np.array([float(meaning(label)) for label in labels])[inverse], ""
    classes = svm.classes_.tolist()
    alike = defaultdict(list)
    for known in classes:
        alike[meaning(known)].append(known)
    # Where a model tells 007 from 7, only the exact spelling counts.
    spelled = {str(known): known for known in classes}
    matched = [
        same[0] if len(same := alike[meaning(label)]) == 1 else spelled.get(str(label), label) for label in labels
    ]
    if set(matched).isdisjoint(classes):
        return y, f"No label matches the model's: the data has {listing(labels)}, and the model {listing(classes)}."
    return np.array(matched, object if len(set(map(type, matched))) > 1 else None)[inverse], ""
