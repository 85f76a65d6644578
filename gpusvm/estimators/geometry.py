"""A classifier's margin, in the kernel's feature space."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.arrays import on_device_of, to_host
from gpusvm.backends.kernel import Kind
from gpusvm.backends.protocol import Floats
from gpusvm.estimators.base import BaseSVM
from gpusvm.fitting.model import fitted_of
from gpusvm.fitting.schemes import ClassScheme

NORM_VALUES = 1 << 22  # decision values held at a time


class MarginGeometry(BaseSVM):
    """With two classes each result is shaped (rows,). With more it has a column for each function, as `intercept_`."""

    classes_: NDArray[Any]

    def _scheme(self) -> ClassScheme:
        return cast(ClassScheme, fitted_of(self).scheme)

    @property
    def margin_width_(self) -> Floats:
        """2/‖w‖ for each function. It has a meaning only under a positive semi-definite kernel."""
        with np.errstate(divide="ignore"):
            return 2 / self._norms()

    def signed_distance(self, X: Any) -> Any:
        """Each row's distance from the boundary, f(x)/‖w‖, with the sign of the decision value."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return on_device_of(
                self._scheme().shaped(self._scheme().sign * to_host(self._values(X)) / self._norms()), X
            )

    def slack(self, X: Any, y: Any) -> Any:
        """ξ = max(0, 1 − y·f(x)), with y as ±1. NaN in the column of a pair of classes that the row isn't in."""
        return on_device_of(self._scheme().shaped(np.maximum(0, 1 - self._margins(X, y))), X)

    def margin_position(self, X: Any, y: Any) -> NDArray[np.str_]:
        """Where each row lies: "outside" the margin, "on" it to within `tol`, "inside" it, or on the "wrong side".

        The text is empty in the column of a pair of classes that the row isn't in.
        """
        margins = self._margins(X, y)
        record = fitted_of(self).record
        tolerance = np.minimum(record.scale * np.fmax(self.tol, record.gap), 0.5)
        cases = [margins < 0, margins < 1 - tolerance, margins <= 1 + tolerance, margins > 1]
        return self._scheme().shaped(np.select(cases, ["wrong side", "inside", "on", "outside"], ""))

    def _margins(self, X: Any, y: Any) -> Floats:
        values = to_host(self._values(X))
        return values * self._scheme().sides(to_host(y), len(values), self)

    def _norms(self) -> Floats:
        """‖w‖² = Σⱼ coefⱼ·(f(vectorⱼ) − intercept). NaN where an indefinite kernel makes that negative."""
        model = fitted_of(self)
        if model.squared_norm is None:
            if model.kernel.kind == Kind.PRECOMPUTED:
                raise AttributeError(
                    "An imported or compressed model with a precomputed kernel doesn't hold its margin's width."
                )
            vectors = model.vectors
            expansion = model.on(self._prediction_backend(vectors))
            total = np.zeros(model.intercept.size)
            step = max(1, NORM_VALUES // total.size)
            for first in range(0, self.support_.size, step):
                values = expansion.evaluate(vectors[first : first + step]) - model.intercept
                total += model.coef[first : first + step].multiply(values).sum(axis=0)
            model.squared_norm = total
        with np.errstate(invalid="ignore"):
            return np.sqrt(model.squared_norm)
