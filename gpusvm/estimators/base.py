"""What every estimator does around its formulation."""

import copy
import math
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import _num_samples

from gpusvm.backends import devices
from gpusvm.backends.columns import weighted_sums
from gpusvm.backends.cuda import interchange
from gpusvm.backends.cuda.driver import is_device_array
from gpusvm.backends.errors import DeviceError, DeviceWarning, GpuDistrustedError
from gpusvm.backends.kernel import Kind
from gpusvm.backends.protocol import Backend, Counts, Expansion, Floats, Indices, Mask, Matrix, Precision
from gpusvm.estimators import advice, conversion, inputs
from gpusvm.estimators.functions import Functions, Summary
from gpusvm.estimators.model import KernelModel, Record
from gpusvm.estimators.parameters import COMMON_CONSTRAINTS, CommonParameters
from gpusvm.estimators.progress import gap_bar
from gpusvm.estimators.workbench import Workbench, set_up
from gpusvm.identity import digest
from gpusvm.journal import LIMITS, MEANS, Journal
from gpusvm.solver.checkpoint import Checkpoint
from gpusvm.solver.control import Control
from gpusvm.solver.formulations import Fit, Formulation, NuHinge, Task
from gpusvm.solver.spans import Spans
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
    _at_step_limit = False
    _unfinished_job: str | None = None  # a digest of the data and the parameters, if `max_time` ended the fit

    def _formulation(self) -> Formulation:
        raise NotImplementedError

    def _targets(self, y: Any, weight: Floats) -> Targets:
        raise NotImplementedError

    def _tasks(self, targets: Targets, rows: Indices, which: Counts | None = None, together: int = 1) -> Iterator[Task]:
        """The functions to be fitted on these rows: all, or those with these numbers. A task has up to `together`."""
        yield Task(self._formulation(), rows, targets.y[rows], targets.weight[rows])

    def _together(self, solver: Solver, targets: Targets) -> int:
        """How many functions one task may hold."""
        return 1

    def _functions(self, fits: Iterable[Fit], solver: Solver, targets: Targets) -> list[Summary]:
        return list(map(Summary.of, fits))

    def _stand_ins(self, targets: Targets, earlier: Functions | None) -> Functions:
        """For the functions that time doesn't reach. A lone one is always reached."""
        return Functions.unfitted(sp.csr_array((1, targets.y.size)))

    def _publish(self, segment: Indices) -> None:
        """Set the fitted attributes whose shapes and signs depend on the kind of estimator."""
        self.n_support_ = np.array([segment.size], np.int32)
        self.n_iter_: Any = int(self._record.steps[0])
        self.intercept_ = self._model.intercept.copy()
        self.dual_coef_ = self._like_vectors(self._model.coef.toarray().T)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on X, an array, DataFrame or sparse matrix on the host or a GPU. `sample_weight` scales penalties."""
        self._validate_params()
        control = self._new_control()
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

    def _new_control(self) -> Control:
        return Control(deadline=time.monotonic() + (self.max_time or math.inf))

    def _fit(self, X: Any, y: Any, sample_weight: Any, control: Control, before: "BaseSVM") -> None:
        X = self._training_matrix(X)
        targets = self._targets(y, inputs.checked_weights(sample_weight, X.shape[0]))
        earlier, which = None, None
        if self.warm_start and self._continues(before):
            same_job = before._unfinished_job is not None and before._unfinished_job == self._job_digest(X, targets)
            earlier = before._as_functions(X.shape[0], certified=same_job)
            which = _neediest_first(before._record, self._finished(earlier))
        with self._solving(X, targets, control) as bench:
            rows = np.flatnonzero(targets.weight).astype(np.int32)
            tasks = self._tasks(targets, rows, which, self._together(bench.solver, targets))
            if earlier and which is not None:
                tasks = _guessing(tasks, earlier, which)
            # Past the deadline, only the tasks that a checkpoint holds are worth stating.
            stored = control.checkpoint.found if control.checkpoint else 0
            timely = takewhile(lambda pair: pair[0] < stored or not control.timed_out, enumerate(tasks))
            fits = train(bench.solver, (task for _, task in timely))
            functions = Functions.of(self._functions(fits, bench.solver, targets), X.shape[0])
            if control.timed_out or earlier:
                record, done = functions.record, np.arange(functions.intercept.size)
                useful = np.isfinite(record.gap) | (record.steps > 0) | (done < stored) & (earlier is None)
                places = done if which is None else which[done]
                functions = self._stand_ins(targets, earlier).replaced(places, functions, useful | (done == 0))
            self._assemble(functions, bench, targets.segment)
        self._unfinished_job = self._job_digest(X, targets) if control.timed_out and self._record.gap.size > 1 else None

    @contextmanager
    def _solving(self, X: Matrix, targets: Targets, control: Control, **identity: Any) -> Iterator[Workbench]:
        """A solver under `verbose`, `max_time` and `checkpoint`. The block must assemble the model."""
        if self.checkpoint is not None:
            job = {"data": _data_of(X, targets), "parameters": self, **identity}
            control.checkpoint = Checkpoint(Journal(self.checkpoint, self.checkpoint_interval, job, LIMITS))
        with (
            gap_bar(self.tol) if self.verbose else nullcontext() as control.on_progress,
            set_up(self, X, targets.segment, control) as bench,
        ):
            yield bench
        self.fit_status_ |= control.timed_out
        if control.checkpoint and self.fit_status_:
            control.checkpoint.write()
        elif control.checkpoint:
            control.checkpoint.journal.remove()

    def _continues(self, before: "BaseSVM") -> bool:
        """Whether the last fit's functions are those that are now wanted."""
        layouts = [(list(getattr(svm, "classes_", [])), getattr(svm, "_against_rest", False)) for svm in (self, before)]
        return hasattr(before, "_model") and layouts[0] == layouts[1]

    def _job_digest(self, X: Matrix, targets: Targets) -> str:
        return digest((_data_of(X, targets), self), MEANS | LIMITS | {"warm_start"})

    def _as_functions(self, rows: int, certified: bool) -> Functions:
        """This model's functions, on the first so many training rows. Unless `certified`, their gaps no longer hold."""
        model, record, entries = self._model, self._record, self._model.coef.tocoo()
        row = self.support_[entries.row]
        kept = row < rows
        coef = sp.csr_array((entries.data[kept], (entries.col[kept], row[kept])), (model.intercept.size, rows))
        functions = Functions.unfitted(coef)._replace(intercept=model.intercept)
        if not certified:
            return functions._replace(record=functions.record._replace(steps=record.steps, scale=record.scale))
        norms = functions.squared_norm if model.squared_norm is None else model.squared_norm
        return functions._replace(squared_norm=norms, record=record)

    def _finished(self, functions: Functions) -> Mask:
        return functions.record.gap <= self.tol

    def _training_matrix(self, X: Any) -> Matrix:
        if self.kernel == "precomputed" and (sp.issparse(X) or interchange.is_sparse(X)):
            raise TypeError("Sparse precomputed kernels are not supported.")
        self.__dict__.pop("_libsvm_header", None)
        self._training_data = X if callable(self.kernel) else None
        X = self._called_kernel(X, X) if callable(self.kernel) else inputs.checked_matrix(X, self, reset=True)
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError("Precomputed matrix must be a square matrix. Input is a {}x{} matrix.".format(*X.shape))
        return X

    def _assemble(self, functions: Functions, bench: Workbench, segment: Indices) -> None:
        (support, coef), record, intercept = functions.support(segment), functions.record, functions.intercept
        checked = bench.solver.control.timed_out or np.isfinite(record.gap).all()
        if not (np.isfinite(coef.data).all() and np.isfinite(intercept).all() and checked):
            raise ValueError(
                "The dual coefficients or intercepts are not finite. The input data may contain large values and "
                "need to be scaled, or the kernel may not be positive semi-definite."
            )
        kernel, shape = bench.solver.rows.kernel, bench.X.shape
        if kernel.kind == Kind.PRECOMPUTED:
            model = KernelModel(kernel, None, support, coef, intercept, functions.squared_norm)
        else:
            model = KernelModel(kernel, bench.shift, inputs.host_rows(bench.X, support), coef, intercept)
        if self._training_data is not None:
            shape = getattr(self._training_data, "shape", shape[:1])
        self._install(model, record, support, segment[support], shape, bench.solver.backend.name)
        self._at_step_limit = bool((functions.at_step_limit & (record.gap > self.tol)).any())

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
        if timed_out and self.max_time:
            message = advice.out_of_time(self.max_time, self._record, "The probabilities are unfinished")
            warnings.warn(f"{message}; warm_start=True continues from here.", ConvergenceWarning, stacklevel=3)
        elif self.fit_status_:
            finds_margin = isinstance(self._formulation(), NuHinge)
            message = advice.not_converged(self.get_params(), self.kkt_gap_, self._at_step_limit, finds_margin)
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _called_kernel(self, X: Any, others: Any) -> Matrix:
        values = inputs.dense(inputs.checked_matrix(self.kernel(X, others)))
        if values.shape != (expected := (_num_samples(X), _num_samples(others))):
            raise ValueError(f"The kernel function returned shape {values.shape}; it should be {expected}.")
        return values

    def _against_vectors(self, X: Any, model: KernelModel) -> tuple[Matrix, KernelModel]:
        """A callable kernel's values, and the model whose vectors are their columns."""
        with suppress(Exception):  # The data can't be indexed, or the function is bound to all the training rows.
            values = self._called_kernel(X, _safe_indexing(self._training_data, model.vectors))
            return values, replace(model, vectors=np.arange(values.shape[1], dtype=np.int32), _ready=None)
        return self._called_kernel(X, self._training_data), model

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
        X, model = (
            (inputs.checked_matrix(X, self), model) if self._training_data is None else self._against_vectors(X, model)
        )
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
        return devices.beside(expansion.evaluate(rows, self._precision()), X)

    def _precision(self) -> Precision:
        if self.prediction_precision not in ("float64", "float32"):  # It may have been set since the fit.
            raise ValueError(f"prediction_precision must be 'float64' or 'float32', not {self.prediction_precision!r}.")
        return np.float32 if self.prediction_precision == "float32" else np.float64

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
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags


def _data_of(X: Matrix, targets: Targets) -> tuple[Any, ...]:
    return devices.to_host(X), targets.y, targets.sample_weight


def _neediest_first(record: Record, finished: Mask) -> Counts:
    """The unfinished functions, and at least one: those never reached, those never checked, and then the others."""
    order = np.lexsort((record.steps > 0, np.isfinite(record.gap), finished))
    return order[: max(np.count_nonzero(~finished), 1)]


def _guessing(tasks: Iterable[Task], earlier: Functions, which: Counts) -> Iterator[Task]:
    """The tasks, with the earlier coefficients for the rows that they share."""
    coef, first = earlier.coef, 0
    for task in tasks:
        spans = task.bundle or Spans([task.row.size])
        own = which[first : (first := first + spans.count)]
        guess = coef[own].sorted_indices()[spans.spread(np.arange(spans.count)), task.row]
        yield task._replace(guess=guess / spans.spread(earlier.record.scale[own]))
