"""Support vector regression."""

from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import assert_all_finite

from gpusvm.backends.arrays import on_device_of, to_host
from gpusvm.backends.protocol import Floats
from gpusvm.estimators.base import BaseSVM
from gpusvm.fitting import labels
from gpusvm.fitting.model import KernelModel, fitted_of
from gpusvm.fitting.parameters import COMMON_CONSTRAINTS, NU, ONE_FUNCTION, PENALTY, documented, with_constructor
from gpusvm.fitting.request import Request
from gpusvm.fitting.schemes import Targets, scheme_for
from gpusvm.sklearn_private import Interval
from gpusvm.solver.formulations import Formulation, NuTube, Tube

SEVERAL_TARGETS = (
    """ With several targets, `dual_coef_`, `intercept_`, `n_iter_` and `epsilon_` have an entry for each."""
)


@with_constructor
class BaseSVR(RegressorMixin, BaseSVM):
    C: float = 1.0

    def _request(self, y: Any, weight: Floats) -> Request:
        y = labels.checked_targets(y, weight.size, self).astype(np.float64)
        if not np.isfinite(y).all():  # as text such as "nan" becomes
            assert_all_finite(y, estimator_name=type(self).__name__, input_name="y")
        return Request(scheme_for(None, labels.column_count(y)), self._formulation(), Targets.in_one_segment(y, weight))

    def _publish(self, model: KernelModel) -> None:
        super()._publish(model)
        self.epsilon_ = model.scheme.attribute(model.record.epsilon)

    def predict(self, X: Any) -> Any:
        """f(x) for each row. With several targets it is shaped (rows, targets)."""
        return fitted_of(self).scheme.shaped(self._values(X))

    def slack(self, X: Any, y: Any) -> Any:
        """Each row's distance beyond the tube: max(0, |y − f(x)| − ε)."""
        values = to_host(self.predict(X))
        errors = labels.of_shape(to_host(y), values.shape, self) - values
        return on_device_of(np.maximum(0, np.abs(errors) - self.epsilon_), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² on X, averaged over the targets."""
        from sklearn.metrics import r2_score

        return r2_score(labels.as_array(to_host(y)), to_host(self.predict(X)), sample_weight=to_host(sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@documented(fitted=ONE_FUNCTION + SEVERAL_TARGETS)
@with_constructor
class SVR(BaseSVR):
    """ε-support vector regression: minimise ½‖w‖² + C Σ max(0, |yᵢ − f(xᵢ)| − ε).

    Parameters
    ----------
    C : float, default=1.0
        The penalty on slack. ``float("inf")`` allows none, so some function must hold every row in its tube.
    epsilon : float, default=0.1
        The half-width of the tube within which errors cost nothing, in the units of y.
    <<parameters>>

    Attributes
    ----------
    epsilon_ : float
        The fit's `epsilon`.
    <<fitted>>
    <<attributes>>

    Examples
    --------
    >>> from gpusvm import SVR
    >>> SVR(kernel="linear", C=10).fit([[0.0], [1.0], [2.0]], [0.0, 2.0, 4.0]).coef_.round(2)
    array([[1.9]])
    """

    _sklearn_name = "SVR"
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **COMMON_CONSTRAINTS,
        "C": PENALTY,
        "epsilon": [Interval(Real, 0.0, None, closed="left")],
    }
    epsilon: float = 0.1

    def _formulation(self) -> Formulation:
        return Tube(self.C, self.epsilon)


@documented(fitted=ONE_FUNCTION + SEVERAL_TARGETS)
@with_constructor
class NuSVR(BaseSVR):
    """ν-support vector regression, which finds the tube's width by itself.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the rows lie outside the tube, and at least this share are support vectors.
    C : float, default=1.0
        The penalty on slack.
    <<parameters>>

    Attributes
    ----------
    epsilon_ : float
        The half-width of the tube that was found.
    <<fitted>>
    <<attributes>>

    Examples
    --------
    >>> from gpusvm import NuSVR
    >>> NuSVR(kernel="linear", C=10).fit([[0.0], [1.0], [2.0]], [0.0, 2.0, 4.0]).predict([[3.0]]).round(2)
    array([6.])
    """

    _sklearn_name = "NuSVR"
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **COMMON_CONSTRAINTS,
        "C": [Interval(Real, 0.0, None, closed="neither")],
        "nu": NU,
    }
    nu: float = 0.5

    def _formulation(self) -> Formulation:
        return NuTube(self.C, self.nu)
