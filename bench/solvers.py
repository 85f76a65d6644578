"""The solvers that are compared. A library is imported only by the process that fits with it."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from bench.certify import Coefficients

OURS = "gpusvm"
ON_THE_CPU = "gpusvm-cpu"  # a baseline for gpusvm on a GPU
PEER_CACHE = {"cache_size": 4000}  # MB; gpusvm runs at its defaults


def _standard(model: Any, y: np.ndarray) -> Coefficients:
    return Coefficients.of(model)


def _thundersvm(model: Any, y: np.ndarray) -> Coefficients:
    """It follows LIBSVM itself: `intercept_` is ρ, and classes are ordered by their first rows."""
    classes = y[np.sort(np.unique(y, return_index=True)[1])] if type(model).__name__ == "SVC" else None
    return Coefficients(model.support_, model.dual_coef_, -model.intercept_, classes)


class Solver(NamedTuple):
    module: str  # holds the estimators
    dtype: type | None  # X is converted before the clock starts, unless the solver takes it as it is
    params: dict[str, Any]
    coefficients: Callable[[Any, np.ndarray], Coefficients] = _standard

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    def converted(self, X: Any) -> Any:
        return X.astype(self.dtype or X.dtype, copy=False)

    def build(self, estimator: str, params: dict[str, Any]) -> Any:
        if self.package == OURS:
            import_module("gpusvm.backends.devices").use_compiled_code()
        if params.get("kernel") == "poly" and self.package == "thundersvm":
            params = params | {"kernel": "polynomial"}
        return getattr(import_module(self.module), estimator)(**params, **self.params)


# The peers that are usually faster come first, so that --stop-slower has a time to hold the others to.
SOLVERS = {
    OURS: Solver("gpusvm", None, {}),
    ON_THE_CPU: Solver("gpusvm", None, {"device": "cpu"}),
    "cuml": Solver("cuml.svm", np.float32, PEER_CACHE | {"output_type": "numpy"}),
    "thundersvm": Solver("thundersvm", np.float32, PEER_CACHE, _thundersvm),
    "intelex": Solver("sklearnex.svm", np.float32, PEER_CACHE),
    "sklearn": Solver("sklearn.svm", np.float64, PEER_CACHE),
}


def installed() -> list[str]:
    return [name for name, solver in SOLVERS.items() if find_spec(solver.package)]
