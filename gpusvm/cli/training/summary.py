"""What is said about a fitted estimator."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_outlier_detector

from gpusvm.cli.options import ESTIMATORS
from gpusvm.cli.predicting.predictions import score_sign
from gpusvm.estimators.threshold import Threshold
from gpusvm.fitting.model import fitted_of
from gpusvm.fitting.schemes import ExclusiveClasses

MOST_WEIGHTS = 10


def described(svm: Any, threshold: Threshold | None = None) -> dict[str, Any]:
    model = fitted_of(svm)
    kernel = model.kernel
    parameters = svm.get_params()
    fields = {"type": {name: word for word, name in ESTIMATORS.items()}[type(svm).__name__], "kernel": svm.kernel}
    fields |= {
        name: getattr(kernel, name) for name in ("gamma", "degree", "coef0") if name in kernel.description.parameters
    }
    fields |= {name: parameters[name] for name in ("C", "nu", "epsilon") if name in parameters}
    if parameters.get("class_weight") == "balanced":
        fields["class_weight"] = "balanced"
    if model.scheme.targets > 1:
        fields["targets"] = model.scheme.targets
    elif hasattr(svm, "classes_"):
        fields |= {"classes": svm.classes_, "probabilities": bool(svm.probA_.size)}
    if (anomaly := model.anomaly_label) is not None:
        fields["positive"] = anomaly
    elif (positive := model.positive) is not None and hasattr(svm, "classes_"):
        fields["positive"] = svm.classes_[positive]
    if threshold:
        fields |= threshold_fields(threshold, anomaly)
    if model.libsvm_header:
        fields |= {"probabilities": True}
    if hasattr(svm, "compression_error_"):
        fields["compression_error"] = svm.compression_error_
    return fields | {
        "rows": svm.shape_fit_[0],
        "sampled_rows": model.sample_rows or None,  # that it was fitted on, if --max-time allowed no more
        "features": svm.n_features_in_,
        "support_vectors": svm.support_.size,
        "kkt_gap": svm.kkt_gap_,
        "device": svm.device_,
    }


def threshold_fields(threshold: Threshold, anomaly_label: str | None) -> dict[str, Any]:
    """A one-class model's anomalies go by their label in the file."""
    label = anomaly_label if anomaly_label is not None and threshold.pos_label == -1 else threshold.pos_label
    return {"threshold": threshold.threshold, "threshold_class": label}


def largest_weights(svm: Any, names: Any, first_index: int) -> list[dict[str, Any]]:
    """A linear model's, over all its functions. Columns without `names` go by their index."""
    weights = sp.coo_array(svm.coef_) * score_sign(svm)
    entries = []
    for k in np.argsort(-np.abs(weights.data), kind="stable")[:MOST_WEIGHTS]:
        column = f"index {weights.col[k] + first_index}" if names is None else names[weights.col[k]]
        entries.append({"column": column, "weight": weights.data[k], "for": _meaning_of(svm, weights.row[k])})
    return entries


def _meaning_of(svm: Any, function: int) -> str | None:
    """What a positive weight speaks for."""
    scheme = fitted_of(svm).scheme
    if is_outlier_detector(svm):
        return "an anomaly"
    if not isinstance(scheme, ExclusiveClasses):
        return f"target {function + 1}" if scheme.targets > 1 else None
    first, second = (side[function] for side in scheme.opponents())
    if scheme.sign * score_sign(svm) < 0:
        first, second = second, first
    return f"{svm.classes_[first]} against {svm.classes_[second] if second >= 0 else 'the rest'}"
