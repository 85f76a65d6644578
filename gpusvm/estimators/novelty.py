"""Novelty detection, and the labels of its rows as users write them."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import OutlierMixin

from gpusvm.backends.arrays import on_device_of, to_host
from gpusvm.backends.protocol import Floats
from gpusvm.estimators.base import BaseSVM
from gpusvm.fitting.model import KernelModel, read_only
from gpusvm.fitting.parameters import COMMON_CONSTRAINTS, NU, ONE_FUNCTION, documented, with_constructor
from gpusvm.fitting.request import Request
from gpusvm.fitting.schemes import Scheme, Targets
from gpusvm.messages import argument
from gpusvm.solver.formulations import Formulation, OneClass


@documented(fitted=ONE_FUNCTION)
@with_constructor
class OneClassSVM(OutlierMixin, BaseSVM):
    """A region that holds most of the data.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the rows lie outside the region, and at least this share are support vectors.
    <<parameters>>

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        `score_samples` less `decision_function`.
    <<fitted>>
    <<attributes>>

    Examples
    --------
    >>> from gpusvm import OneClassSVM
    >>> OneClassSVM(nu=0.2, gamma=0.5).fit([[0.0], [0.4], [0.5], [0.6], [1.0]]).predict([[0.5], [9.0]])
    array([ 1, -1])
    """

    _sklearn_name = "OneClassSVM"
    _parameter_constraints: ClassVar[dict[str, Any]] = {**COMMON_CONSTRAINTS, "nu": NU}
    nu: float = 0.5

    def _formulation(self) -> Formulation:
        return OneClass(self.nu)

    def _request(self, y: Any, weight: Floats) -> Request:
        return Request(Scheme(), self._formulation(), Targets.in_one_segment(np.ones(weight.size), weight))

    def _publish(self, model: KernelModel) -> None:
        super()._publish(model)
        self.offset_ = read_only(-self.intercept_)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on X. y is ignored."""
        return super().fit(X, None, sample_weight)

    def decision_function(self, X: Any) -> Any:
        """Positive inside the region."""
        return self._values(X).reshape(-1)

    def score_samples(self, X: Any) -> Any:
        """The decision values without their offset."""
        return on_device_of(to_host(self.decision_function(X)) + self.offset_, X)

    def predict(self, X: Any) -> Any:
        """1 inside the region, and −1 for an outlier."""
        return on_device_of(1 - 2 * self._outputs(X).winners(2).astype(np.intp), X)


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
