"""What the estimators share: the hooks through which `fitting` meets their formulations, and prediction."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator

from gpusvm.backends import arrays, devices
from gpusvm.backends.columns import weighted_sums
from gpusvm.backends.errors import DeviceError, DeviceWarning
from gpusvm.backends.kernel import BY_NAME, Kind
from gpusvm.backends.protocol import Backend, Counts, Expansion, Floats, Indices, Mask, Matrix, Precision
from gpusvm.estimators import callables, conversion, fitting, inputs, stored_state
from gpusvm.estimators.fitting import Targets
from gpusvm.estimators.functions import Functions, Summary
from gpusvm.estimators.model import Densifying, FittedModel, KernelModel, fitted_of
from gpusvm.estimators.parameters import COMMON_CONSTRAINTS, CommonParameters
from gpusvm.sklearn_private import _safe_indexing
from gpusvm.solver.formulations import Fit, Formulation, Task
from gpusvm.solver.waves import Solver


class BaseSVM(CommonParameters, BaseEstimator):
    _parameter_constraints: ClassVar[dict[str, Any]] = COMMON_CONSTRAINTS
    _sklearn_name: ClassVar[str]
    _known: Any = None  # `KnownValues`, on the copy of a fold's model that is being scored
    _vectors_suffice = False  # see `callables.vectors_suffice`
    # Set by `model.install`
    support_: Indices
    device_: str

    def _formulation(self) -> Formulation:
        raise NotImplementedError

    def _targets(self, y: Any, weight: Floats) -> Targets:
        raise NotImplementedError

    def _tasks(self, targets: Targets, rows: Indices, which: Counts | None = None, together: int = 1) -> Iterator[Task]:
        """The functions to be fitted on these rows: all, or those with these numbers. A task has up to `together`."""
        columns = targets.y[rows].reshape(rows.size, -1).T
        for column in columns if which is None else columns[which]:
            yield Task(self._formulation(), rows, np.ascontiguousarray(column), targets.weight[rows])

    def _together(self, solver: Solver, targets: Targets) -> int:
        """How many functions one task may hold."""
        return 1

    def _opponents_of(self, targets: Targets) -> Counts:
        """Each function's two segments, shaped (functions, 2), or −1 where it has all the rows."""
        return np.full((targets.columns, 2), -1)

    def _with_folds(self, targets: Targets) -> Targets:
        return targets

    def _summaries(self, fits: Iterable[Fit], solver: Solver, targets: Targets) -> list[Summary]:
        return list(map(Summary.of, fits))

    def _stand_ins(self, targets: Targets, earlier: Functions | None) -> Functions:
        """For the functions that time doesn't reach."""
        return earlier or Functions.unfitted(sp.csr_array((targets.columns, targets.segment.size)))

    def _against_rest(self) -> bool:
        """Whether a fit is to give each class a function of its own."""
        return False

    def _take_sigmoids(self, sigmoids: Floats) -> None:
        """Only classifiers have any."""

    def _publish(self, fitted: FittedModel) -> None:
        """Set the fitted attributes whose shapes and signs depend on the kind of estimator."""
        self.n_support_ = np.array([fitted.support.size], np.int32)
        self.n_iter_: Any = fitted.record.steps if fitted.targets > 1 else int(fitted.record.steps[0])
        self.intercept_ = fitted.functions.intercept.copy()
        self.dual_coef_ = self._like_vectors(fitted.functions.coef.toarray().T)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on X, an array, DataFrame or sparse matrix on the host or a GPU. `sample_weight` scales penalties."""
        fitting.warn_unless_converged(self, fitting.fit(self, X, y, sample_weight))
        return self

    def _finished(self, functions: Functions) -> Mask:
        return functions.record.gap <= self.tol

    def _training_matrix(self, X: Any) -> Matrix:
        if self.kernel == "precomputed" and (sp.issparse(X) or arrays.is_sparse(X)):
            raise TypeError("Sparse precomputed kernels are not supported.")
        if callable(self.kernel):
            return callables.values(self.kernel, X, X)
        X = inputs.checked_matrix(X, self, reset=True)
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError("Precomputed matrix must be a square matrix. Input is a {}x{} matrix.".format(*X.shape))
        return X

    def _against_vectors(self, X: Any, model: KernelModel, training_data: Any) -> tuple[Matrix, KernelModel]:
        """A callable kernel's values, and the model whose vectors are their columns."""
        if not self._vectors_suffice:
            return callables.values(self.kernel, X, training_data), model
        values = callables.values(self.kernel, X, _safe_indexing(training_data, model.vectors))
        return values, replace(model, vectors=np.arange(values.shape[1], dtype=np.int32), _ready=None)

    def _ready_for(self, X: Any) -> tuple[Expansion, Matrix]:
        """The model on the device that should evaluate X, and X as that device takes it."""
        model, training_data = fitted_of(self).functions, fitted_of(self).training_data
        if self._known is not None and self._known.X is X:
            return self._known, np.arange(len(self._known.values))
        X, model = (
            (inputs.checked_matrix(X, self), model)
            if training_data is None
            else self._against_vectors(X, model, training_data)
        )
        if sp.issparse(model.vectors) and not sp.issparse(X):
            X = inputs.checked_matrix(sp.csr_array(arrays.to_host(X)))
        elif sp.issparse(X) and model.kernel.kind == Kind.PRECOMPUTED:
            raise ValueError(f"cannot use sparse input in {type(self).__name__!r} with a precomputed kernel")
        backend = self._prediction_backend(X)
        if arrays.is_device_array(X):
            X = inputs.for_backend(X, backend)
            inputs.finite_moments(X, backend)
        inputs.check_sign(X, model.kernel.kind)
        in_blocks = sp.issparse(X) and not sp.issparse(model.vectors)
        return Densifying(model.on(backend)) if in_blocks else model.on(backend), X

    def _prediction_backend(self, X: Matrix) -> Backend:
        job = X, fitted_of(self).functions.kernel, self.support_.size
        try:
            return devices.backend_for_values(self.device, self.n_jobs, *job)
        except DeviceError as error:
            if self.device_ == "cpu":
                raise
            message = f"This model was fitted on {self.device_}, but predicts on the CPU here. {error}"
            warnings.warn(message, DeviceWarning, stacklevel=4)
            return devices.backend_for_values("cpu", self.n_jobs, *job)

    def _values(self, X: Any) -> Any:
        """The model's functions on X, shaped (rows, functions), on X's device."""
        expansion, rows = self._ready_for(X)
        return arrays.on_device_of(expansion.evaluate(rows, self._precision()), X)

    def _precision(self) -> Precision:
        if self.prediction_precision not in ("float64", "float32"):  # It may have been set since the fit.
            raise ValueError(f"prediction_precision must be 'float64' or 'float32', not {self.prediction_precision!r}.")
        return np.float32 if self.prediction_precision == "float32" else np.float64

    def _like_vectors(self, dense: Floats) -> Any:
        """scikit-learn's coefficients are sparse when its data is."""
        vectors = fitted_of(self).functions.vectors
        return type(vectors)(dense) if sp.issparse(vectors) else dense

    def _sign(self) -> float:
        """Of the public decision values, against the model's."""
        return 1.0

    @cached_property
    def support_vectors_(self) -> Any:
        model = fitted_of(self).functions
        return np.empty((0, 0)) if model.kernel.kind == Kind.PRECOMPUTED else model.float64_vectors()

    @property
    def coef_(self) -> Any:
        """w for each function, shaped (n_functions, n_features). For the linear kernel only, and read-only."""
        model = fitted_of(self).functions
        if model.kernel.kind != Kind.LINEAR:
            raise AttributeError("coef_ is only available when using a linear kernel")
        weights = self._sign() * weighted_sums(model.coef, model.vectors)
        if sp.issparse(weights):
            weights = type(model.vectors)(weights)
        (weights.data if sp.issparse(weights) else weights).flags.writeable = False
        return weights

    def to_sklearn(self) -> Any:
        """The fitted model as scikit-learn's class of the same name, which predicts without gpusvm.

        The kernels that it lacks, such as the exponential one, and multi_class="ovr" raise ValueError.
        """
        return conversion.to_sklearn(self)

    @classmethod
    def from_sklearn(cls, model: Any) -> Self:
        """A fitted model of scikit-learn's class of the same name. What that doesn't record is NaN: the gap, the
        objectives and ν-regression's `epsilon_`.
        """
        return conversion.from_sklearn(cls, model)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __getstate__(self) -> dict[str, Any]:
        return stored_state.pickled(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        stored_state.unpickle(self, state)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        tags.input_tags.positive_only = any(self.kernel == name for name, row in BY_NAME.items() if row.non_negative)
        return tags
