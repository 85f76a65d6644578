"""What every estimator does around its formulation."""

import copy
import math
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.validation import _num_samples

from gpusvm.backends import devices
from gpusvm.backends.cuda import interchange
from gpusvm.backends.cuda.driver import is_device_array
from gpusvm.backends.errors import DeviceError, DeviceWarning, GpuDistrustedError
from gpusvm.backends.kernel import Kind
from gpusvm.backends.protocol import Backend, Expansion, Floats, Indices, Matrix
from gpusvm.estimators import conversion, inputs
from gpusvm.estimators.model import Function, KernelModel, Record, record_of, support_of
from gpusvm.estimators.parameters import COMMON_CONSTRAINTS, CommonParameters
from gpusvm.estimators.progress import gap_bar
from gpusvm.estimators.workbench import Workbench, set_up
from gpusvm.journal import LIMITS, Journal
from gpusvm.solver.checkpoint import Checkpoint
from gpusvm.solver.control import Control
from gpusvm.solver.formulations import Fit, Formulation, Task
from gpusvm.solver.training import train
from gpusvm.solver.waves import Solver


class Targets(NamedTuple):
    """For each training row."""

    y: Any  # a number, or a class's place in `classes_`
    sample_weight: Floats
    weight: Floats  # times its class's weight
    segment: Indices  # support vectors are listed segment by segment


class BaseSVM(CommonParameters, BaseEstimator):
    _parameter_constraints: ClassVar[dict[str, Any]] = COMMON_CONSTRAINTS
    _sklearn_name: ClassVar[str]
    _known: Any = None  # `KnownValues`, on the copy of a fold's model that is being scored

    def _formulation(self) -> Formulation:
        raise NotImplementedError

    def _targets(self, y: Any, weight: Floats) -> Targets:
        raise NotImplementedError

    def _tasks(self, targets: Targets, rows: Indices) -> Iterator[Task]:
        """The functions to be fitted on these rows."""
        yield Task(self._formulation(), rows, targets.y[rows], targets.weight[rows])

    def _functions(self, fits: Iterable[Fit], solver: Solver, targets: Targets) -> list[Function]:
        return list(map(Function.of, fits))

    def _publish(self, segment: Indices) -> None:
        """Set the fitted attributes whose shapes and signs depend on the kind of estimator."""
        self.n_support_ = np.array([segment.size], np.int32)
        self.n_iter_: Any = int(self._record.steps[0])
        self.intercept_ = self._model.intercept.copy()
        self.dual_coef_ = self._like_vectors(self._model.coef.toarray().T)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on X, an array, DataFrame or sparse matrix on the host or a GPU. `sample_weight` scales penalties."""
        self._validate_params()
        control = Control(deadline=time.monotonic() + (self.max_time or math.inf))
        before = copy.copy(self)
        try:
            self._fit(X, devices.to_host(y), devices.to_host(sample_weight), control, before)
        except GpuDistrustedError:
            self.__dict__ = before.__dict__
            return BaseSVM.fit(self, X, y, sample_weight)
        except BaseException:  # a failed fit leaves the model as it was
            self.__dict__ = before.__dict__
            raise
        self._warn_unless_converged(control.timed_out)
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, control: Control, before: "BaseSVM") -> None:
        X = self._training_matrix(X)
        targets = self._targets(y, inputs.checked_weights(sample_weight, X.shape[0]))
        if self.checkpoint is not None:
            data = devices.to_host(X), targets.y, targets.sample_weight
            control.checkpoint = Checkpoint(
                Journal(self.checkpoint, self.checkpoint_interval, {"data": data, "parameters": self}, LIMITS)
            )
        with (
            gap_bar(self.tol) if self.verbose else nullcontext() as control.on_progress,
            set_up(self, X, targets.segment, control) as bench,
        ):
            tasks = self._tasks(targets, np.flatnonzero(targets.weight).astype(np.int32))
            if self.warm_start and self._continues(before):
                tasks = before._guessing(tasks, X.shape[0])
            functions = self._functions(train(bench.solver, tasks), bench.solver, targets)
            self._assemble(functions, bench, targets.segment)
        self.fit_status_ |= control.timed_out
        if control.checkpoint and self.fit_status_:
            control.checkpoint.write()
        elif control.checkpoint:
            control.checkpoint.journal.remove()

    def _continues(self, before: "BaseSVM") -> bool:
        """Whether the last fit's functions are those that are now wanted."""
        layouts = [(list(getattr(svm, "classes_", [])), getattr(svm, "_against_rest", False)) for svm in (self, before)]
        return hasattr(before, "_model") and layouts[0] == layouts[1]

    def _guessing(self, tasks: Iterable[Task], count: int) -> Iterator[Task]:
        """The tasks, with this model's coefficients for the rows that they share with it."""
        functions, guess = self._model.coef.tocsc(), np.zeros(max(count, self.support_.max(initial=0) + 1))
        for k, (task, scale) in enumerate(zip(tasks, self._record.scale, strict=True)):
            own = slice(*functions.indptr[k : k + 2])
            rows = self.support_[functions.indices[own]]
            guess[rows] = functions.data[own] / scale
            yield task._replace(guess=guess[task.row], guessed_intercept=self._model.intercept[k] / scale)
            guess[rows] = 0

    def _training_matrix(self, X: Any) -> Matrix:
        if self.kernel == "precomputed" and (sp.issparse(X) or interchange.is_sparse(X)):
            raise TypeError("Sparse precomputed kernels are not supported.")
        self.__dict__.pop("_libsvm_header", None)
        self._training_data = X if callable(self.kernel) else None
        X = self._called_kernel(X) if callable(self.kernel) else inputs.checked_matrix(X, self, reset=True)
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError("Precomputed matrix must be a square matrix. Input is a {}x{} matrix.".format(*X.shape))
        return X

    def _assemble(self, functions: list[Function], bench: Workbench, segment: Indices) -> None:
        (support, coef), record = support_of(functions, segment), record_of(functions)
        intercept = np.array([function.intercept for function in functions])
        checked = bench.solver.control.timed_out or np.isfinite(record.gap).all()
        if not (np.isfinite(coef.data).all() and np.isfinite(intercept).all() and checked):
            raise ValueError(
                "The dual coefficients or intercepts are not finite. The input data may contain large values and "
                "need to be scaled; with squared slack or C=inf, the kernel must also be positive semi-definite."
            )
        kernel, shape = bench.solver.rows.kernel, bench.X.shape
        if kernel.kind == Kind.PRECOMPUTED:
            norms = np.array([function.squared_norm for function in functions])
            model = KernelModel(kernel, None, support, coef, intercept, norms)
        else:
            model = KernelModel(kernel, bench.shift, inputs.host_rows(bench.X, support), coef, intercept)
        if self._training_data is not None:
            shape = getattr(self._training_data, "shape", shape[:1])
        self._install(model, record, support, segment[support], shape, bench.solver.backend.name)

    def _install(
        self, model: KernelModel, record: Record, support: Indices, segment: Indices, shape: Any, device: str
    ) -> None:
        """Become this model, whether it was fitted, converted or loaded. `segment` is that of each support vector."""
        self._model, self._record, self._segment = model, record, segment
        self.support_, self.shape_fit_, self.device_ = support, tuple(shape), device
        self.support_vectors_: Any = np.empty((0, 0)) if model.kernel.kind == Kind.PRECOMPUTED else model.vectors
        self.kkt_gap_ = float(record.gap.max())
        self.fit_status_ = int(self.kkt_gap_ > self.tol)
        self.dual_objective_, self.primal_objective_ = record.dual_objective, record.primal_objective
        self._publish(segment)

    def _warn_unless_converged(self, timed_out: bool = False) -> None:
        if not self.fit_status_:
            return
        if timed_out:
            unfinished = "The gap wasn't checked" if np.isinf(self.kkt_gap_) else "The probabilities are unfinished"
            if untouched := np.count_nonzero(np.isinf(self._record.gap) & (self._record.steps == 0)):
                unfinished += f", and {untouched} of {self._record.gap.size} functions weren't reached"
            advice = "Raise max_time; warm_start=True continues from here."
            message = f"Solver terminated early (max_time={self.max_time:g}). {unfinished}. {advice}"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
            return
        cause, advice = "The solver could get no further", "lower C, gamma or degree"
        if self.max_iter != -1 and np.max(self.n_iter_) >= self.max_iter:
            cause, advice = f"Solver terminated early (max_iter={self.max_iter})", "raise max_iter"
        warnings.warn(
            f"{cause}: the gap is {self.kkt_gap_:.3g}, above tol={self.tol:g}. Scale the data, for example with "
            f"StandardScaler or MinMaxScaler, or {advice}, or raise tol.",
            ConvergenceWarning,
            stacklevel=3,
        )

    def _called_kernel(self, X: Any) -> Matrix:
        values = inputs.dense(inputs.checked_matrix(self.kernel(X, self._training_data)))
        if values.shape != (expected := (_num_samples(X), _num_samples(self._training_data))):
            raise ValueError(f"The kernel function returned shape {values.shape}; it should be {expected}.")
        return values

    def _fitted_model(self) -> KernelModel:
        if not hasattr(self, "_model"):
            name = type(self).__name__
            raise NotFittedError(f"This {name} instance is not fitted yet. Call 'fit' before using this estimator.")
        return self._model

    def _ready_for(self, X: Any) -> tuple[Expansion, Matrix]:
        """The model on the device that should evaluate X, and X as that device takes it."""
        model = self._fitted_model()
        if self._known is not None and self._known.X is X:
            return self._known, np.arange(len(self._known.values))
        X = inputs.checked_matrix(X, self) if self._training_data is None else self._called_kernel(X)
        if sp.issparse(model.vectors) and not sp.issparse(X):
            X = inputs.checked_matrix(sp.csr_array(devices.to_host(X)))
        elif sp.issparse(X) and not sp.issparse(model.vectors):
            raise ValueError(f"cannot use sparse input in {type(self).__name__!r} trained on dense data")
        backend = self._prediction_backend(X)
        if is_device_array(X):
            X = inputs.for_backend(X, backend)
            inputs.finite_moments(X, backend)
        return model.on(backend), X

    def _prediction_backend(self, X: Matrix) -> Backend:
        try:
            return devices.choose_backend(self.device, self.n_jobs, X, work=float(X.size) * self.support_.size)
        except DeviceError as error:
            if self.device_ == "cpu":
                raise
            message = f"This model was fitted on {self.device_}, but predicts on the CPU here. {error}"
            warnings.warn(message, DeviceWarning, stacklevel=4)
            return devices.cpu_backend(self.n_jobs)

    def _values(self, X: Any) -> Any:
        """The model's functions on X, shaped (rows, functions), on X's device."""
        expansion, rows = self._ready_for(X)
        return devices.beside(expansion.evaluate(rows), X)

    def _like_vectors(self, dense: Floats) -> Any:
        """scikit-learn's coefficients are sparse when its data is."""
        return type(self.support_vectors_)(dense) if sp.issparse(self.support_vectors_) else dense

    def _sign(self) -> float:
        """Of the public decision values, against the model's."""
        return 1.0

    @property
    def coef_(self) -> Any:
        """w for each function, shaped (n_functions, n_features). For the linear kernel only, and read-only."""
        model = self._fitted_model()
        if model.kernel.kind != Kind.LINEAR:
            raise AttributeError("coef_ is only available when using a linear kernel")
        weights = self._sign() * (model.coef.T @ model.vectors)
        if sp.issparse(weights):
            weights = type(model.vectors)(weights).sorted_indices()
        (weights.data if sp.issparse(weights) else weights).flags.writeable = False
        return weights

    def to_sklearn(self) -> Any:
        """The fitted model as scikit-learn's class of the same name, which predicts without gpusvm.

        It has no exponential kernel and no multi_class="ovr", so those raise ValueError.
        """
        return conversion.to_sklearn(self)

    @classmethod
    def from_sklearn(cls, model: Any) -> Self:
        """A fitted model of scikit-learn's class of the same name. What that doesn't record is NaN: the gap, the
        objectives and ν-regression's `epsilon_`.
        """
        return conversion.from_sklearn(cls, model)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags
