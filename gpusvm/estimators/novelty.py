"""Novelty detection."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin

from gpusvm.backends.arrays import on_device_of, to_host
from gpusvm.backends.protocol import Floats
from gpusvm.estimators.base import BaseSVM
from gpusvm.fitting.model import KernelModel, read_only
from gpusvm.fitting.parameters import COMMON_CONSTRAINTS, NU, ONE_FUNCTION, documented, with_constructor
from gpusvm.fitting.request import Request
from gpusvm.fitting.schemes import Scheme, Targets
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
