"""What the estimators share: their fitted attributes, and the way from X to a model's outputs."""

import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp

from gpusvm.backends import arrays, devices
from gpusvm.backends.columns import weighted_sums
from gpusvm.backends.errors import DeviceError, DeviceWarning
from gpusvm.backends.kernel import BY_NAME, Kind
from gpusvm.backends.protocol import Backend, Indices, Matrix, Precision
from gpusvm.estimators import conversion, stored_state
from gpusvm.fitting import inputs
from gpusvm.fitting.assembly import warn_unless_converged
from gpusvm.fitting.fit import fit
from gpusvm.fitting.model import KernelModel, fitted_of, read_only
from gpusvm.fitting.outputs import Outputs
from gpusvm.fitting.parameters import COMMON_CONSTRAINTS
from gpusvm.fitting.request import Estimator
from gpusvm.sklearn_private import _safe_indexing


class BaseSVM(Estimator):
    _parameter_constraints: ClassVar[dict[str, Any]] = COMMON_CONSTRAINTS
    _sklearn_name: ClassVar[str]
    _known: Any = None  # `KnownValues`, on the copy of a fold's model that is being scored
    # Set by `model.install`
    support_: Indices
    device_: str

    def _publish(self, model: KernelModel) -> None:
        """Set the fitted attributes whose shapes and signs depend on the scheme."""
        scheme = model.scheme
        self.n_support_ = scheme.support_counts(model.segment)
        self.n_iter_ = scheme.attribute(model.record.steps)
        self.intercept_ = read_only(scheme.sign * model.intercept)
        table = scheme.sign * scheme.coefficient_table(model.coef, model.segment)
        # scikit-learn's coefficients are sparse when its data is.
        self.dual_coef_ = read_only(type(model.vectors)(table) if model.is_sparse else table)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on X, an array, DataFrame or sparse matrix on the host or a GPU. `sample_weight` scales penalties."""
        fit(self, X, y, sample_weight)
        warn_unless_converged(self)
        return self

    def _against_vectors(self, X: Any, model: KernelModel) -> tuple[Matrix, KernelModel]:
        """A callable kernel's values, and the model whose vectors are their columns."""
        if not self._vectors_suffice:
            return inputs.called_values(self.kernel, X, model.training_data), model
        values = inputs.called_values(self.kernel, X, _safe_indexing(model.training_data, model.vectors))
        return values, replace(model, kept_vectors=np.arange(values.shape[1], dtype=np.int32))

    def _outputs(self, X: Any) -> Outputs:
        """The model on the device that should evaluate X, and X as that device takes it."""
        model = fitted_of(self)
        if self._known is not None and self._known.X is X:
            return Outputs(self._known, np.arange(len(self._known.values)), self._precision())
        if model.training_data is None:
            X = inputs.checked_matrix(X, self)
        else:
            X, model = self._against_vectors(X, model)
        if model.is_sparse and not sp.issparse(X):
            X = inputs.checked_matrix(sp.csr_array(arrays.to_host(X)))
        elif sp.issparse(X) and model.kernel.kind == Kind.PRECOMPUTED:
            raise ValueError(f"cannot use sparse input in {type(self).__name__!r} with a precomputed kernel")
        backend = self._prediction_backend(X)
        if arrays.is_device_array(X):
            X = inputs.for_backend(X, backend)
            inputs.finite_moments(X)
        inputs.check_sign(X, model.kernel.kind)
        return Outputs(model.on(backend), X, self._precision(), densifies=sp.issparse(X) and not model.is_sparse)

    def _prediction_backend(self, X: Matrix) -> Backend:
        job = X, fitted_of(self).kernel, self.support_.size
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
        return arrays.on_device_of(self._outputs(X).values(), X)

    def _precision(self) -> Precision:
        if self.prediction_precision not in ("float64", "float32"):  # It may have been set since the fit.
            raise ValueError(f"prediction_precision must be 'float64' or 'float32', not {self.prediction_precision!r}.")
        return np.float32 if self.prediction_precision == "float32" else np.float64

    @cached_property
    def support_vectors_(self) -> Any:
        model = fitted_of(self)
        return np.empty((0, 0)) if model.kernel.kind == Kind.PRECOMPUTED else read_only(model.float64_vectors())

    @property
    def gamma_(self) -> float:
        """The number that `gamma` came to."""
        kernel = fitted_of(self).kernel
        if "gamma" not in kernel.description.parameters:
            raise AttributeError("gamma_ is only available for a kernel that has a gamma")
        return kernel.gamma

    @property
    def compression_error_(self) -> float:
        """What `compress` measured, if the model comes from it."""
        if (error := fitted_of(self).compression_error) is None:
            raise AttributeError("compression_error_ is only available on the result of gpusvm.compress")
        return error

    @property
    def coef_(self) -> Any:
        """w for each function, shaped (n_functions, n_features). For the linear kernel only, and read-only."""
        model = fitted_of(self)
        if model.kernel.kind != Kind.LINEAR:
            raise AttributeError("coef_ is only available when using a linear kernel")
        weights = model.scheme.sign * weighted_sums(model.coef, model.vectors)
        if sp.issparse(weights):
            weights = type(model.vectors)(weights)
        return read_only(weights)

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
