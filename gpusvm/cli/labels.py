"""A test file's labels in the model's spelling. Formats and programs write one truth value or number in many ways."""

from collections import defaultdict
from decimal import Decimal
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from gpusvm.cli.predictions import NUMBER
from gpusvm.io.dataset import listing
from gpusvm.io.fields import tidy


def meaning(label: Any) -> Decimal | str:
    """True is 1 and false is 0. Decimal keeps long codes apart, which a float wouldn't."""
    text = tidy(str(label))
    text = {"true": "1", "false": "0"}.get(text.lower(), text)
    return Decimal(text) if len(text) < 100 and NUMBER.fullmatch(text) and np.isfinite(float(text)) else text


def as_the_models(svm: Any, y: Any) -> tuple[Any, str]:
    """The labels, and a complaint if they can't be compared with the model's predictions."""
    if y is None or y.ndim > 1 or (is_regressor(svm) and y.dtype.kind in "biuf"):
        return y, ""
    distinct, inverse = np.unique(y, return_inverse=True)
    labels = distinct.tolist()
    if is_regressor(svm):
        if words := [label for label in labels if isinstance(meaning(label), str)]:
            return None, f"A regression's labels must be numbers, but these include {listing(words)}."
        return np.array([float(meaning(label)) for label in labels])[inverse], ""
    classes = svm.classes_.tolist() if hasattr(svm, "classes_") else [-1, 1]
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
