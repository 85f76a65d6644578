"""What is said about a fitted estimator."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_outlier_detector

from gpusvm.cli import console
from gpusvm.cli.options import ESTIMATORS
from gpusvm.cli.predicting.predictions import score_sign
from gpusvm.estimators.threshold import Threshold
from gpusvm.fitting.model import fitted_of
from gpusvm.fitting.schemes import ExclusiveClasses

MOST_WEIGHTS = 10
ADVICE_ROWS = 2000  # enough to tell, and cheap to predict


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


def check_cost(svm: Any, parts: list[tuple[Any, Any]]) -> None:
    """Warn if C is what keeps a regression almost constant. `parts` are labels and predictions, one pair a model.

    No coefficient exceeds C. Under a small C the predictions still follow the labels, but at a fraction of their size.
    Predictions that are flat for another reason, such as labels that are noise, don't follow them.
    """
    y = np.concatenate([labels for labels, _ in parts]).astype(float)
    if y.ndim > 1:  # Several targets share one C, so no one value can be advised.
        return
    y = np.clip(y, *np.quantile(y, [0.05, 0.95]))  # so that a few outliers don't set the spread
    moved = np.concatenate([predicted - predicted.mean() for _, predicted in parts])
    spread = y.std()
    if spread < max(10 * svm.C, 2 * getattr(svm, "epsilon", 0)) or not moved.std():
        return
    correlation = np.corrcoef(y, moved)[0, 1]
    share = moved.std() / spread
    if correlation > max(0.4, 3 * share):
        console.tell(
            "warning",
            f"C = {svm.C:g} is far too small for labels whose spread is {spread:.3g}: the predictions vary only "
            f"{100 * share:.2g}% as much. Try -c {float(f'{spread:.1g}'):g}, or let `gpusvm tune` choose.",
        )
