"""The labels of a one-class model's rows, as users write them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusvm.messages import argument


def as_signs(y: NDArray[Any], anomaly: Any = None) -> NDArray[Any]:
    """−1 for an anomaly and +1 for a normal row, as the model predicts. By default y has those, or else 1 and 0."""
    labels = set(y.tolist())
    if anomaly is None and (labels <= {0, 1} or labels <= {-1, 1}):
        anomaly = anomaly_label(y)
    if anomaly is None:
        shown = ", ".join(map(repr, sorted(labels, key=str)[:3]))
        fault = "Every label is 1, which is an anomaly among 0 and 1, but normal among -1 and +1"
        fault += ", so the anomalies' label is 1 if all these rows are anomalies, and -1 if none is"
        if labels != {1}:
            fault = f"A one-class model's labels are 1 (anomaly) and 0, or -1 (anomaly) and +1, but y has {shown}"
        raise ValueError(f"{fault}. Name the anomalies' label with " + argument("pos_label", text="pos_label") + ".")
    if anomaly not in labels and len(labels) > 1:
        raise ValueError(f"No row has the label {anomaly!r}, which was to mark the anomalies.")
    return np.array([-1 if label == anomaly else 1 for label in y.tolist()])


def anomaly_label(y: NDArray[Any]) -> int | None:
    """1 beside 0, or −1 beside +1. None if every label is 1, which could be either."""
    labels = np.unique(y)
    if set(labels.tolist()) == {1}:
        return None
    if not (set(labels.tolist()) <= {0, 1} or set(labels.tolist()) <= {-1, 1}):
        raise ValueError(
            "To score a one-class model, y must be 1 (anomaly) and 0, or -1 (anomaly) and +1, but it has "
            f"{', '.join(map(repr, labels[:3].tolist()))}. Pass y == label, with the anomalies' label."
        )
    return -1 if labels[0] == -1 else 1
