"""How predictions agree with labels, in LIBSVM's words, which scripts parse."""

from typing import Any

import numpy as np
from sklearn.base import is_regressor


def figures(svm: Any, y: Any, predicted: Any, weight: Any = None) -> dict[str, Any]:
    """With several targets a row is correct if all its labels are, and a regression's figures are their means."""
    if y.shape != predicted.shape:
        raise ValueError(f"The labels have shape {y.shape}, but the model's predictions {predicted.shape}.")
    if y.ndim > 1 and is_regressor(svm):
        each = [figures(svm, *pair, weight) for pair in zip(y.T, predicted.T, strict=True)]
        return {name: np.mean([one[name] for one in each]) for name in each[0]}
    if not is_regressor(svm):
        right = (y.astype(object) == predicted.astype(object)).reshape(len(y), -1).all(axis=1)
        return {"accuracy": float(np.average(right, weights=weight)), "correct": int(right.sum())}
    y = y.astype(np.float64)
    correlation = np.nan
    if np.ptp(y) and np.ptp(predicted):
        moments = np.cov(y, predicted, aweights=weight, ddof=0)
        correlation = np.clip(moments[0, 1] / np.sqrt(moments.diagonal()).prod(), -1, 1)
    return {
        "mean_squared_error": np.average((y - predicted) ** 2, weights=weight),
        "squared_correlation": correlation**2,
    }


def with_labels(svm: Any, y: Any, predicted: Any) -> tuple[str, dict[str, Any]]:
    """svm-predict's summary, if the rows have labels, and the same as fields."""
    fields: dict[str, Any] = {"rows": len(predicted)}
    if y is None:
        return "", fields
    fields |= figures(svm, y, predicted)
    if is_regressor(svm):
        text = "Mean squared error = {mean_squared_error:g} (regression)\n"
        text += "Squared correlation coefficient = {squared_correlation:g} (regression)"
    else:
        text = f"Accuracy = {100 * fields['accuracy']:g}% ({{correct}}/{{rows}}) (classification)"
    return text.format_map(fields), fields


def across_folds(fields: dict[str, Any]) -> str:
    """svm-train's summary under -v."""
    if "accuracy" in fields:
        return f"Cross Validation Accuracy = {100 * fields['accuracy']:g}%"
    return (
        f"Cross Validation Mean squared error = {fields['mean_squared_error']:g}\n"
        f"Cross Validation Squared correlation coefficient = {fields['squared_correlation']:g}"
    )
