"""A fitted model, apart from any estimator or device."""

import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import NotFittedError

from gpusvm.backends.kernel import Kernel
from gpusvm.backends.numpy_votes import class_scores, winners
from gpusvm.backends.protocol import Backend, Counts, Expansion, Floats, Indices, Matrix, Precision

DENSE_VALUES = 1 << 23  # of sparse rows, made dense at a time


@dataclass(eq=False)
class KernelModel:
    """fₖ(x) = Σⱼ coef[j, k]·K(vectorⱼ, x) + intercept[k]. A pair of classes is positive for its first class."""

    kernel: Kernel
    shift: Floats | None
    vectors: Matrix  # float32 if dense X was; for a precomputed kernel, the training rows' numbers
    coef: sp.csr_array
    intercept: Floats
    squared_norm: Floats | None = None  # each ‖w‖², once it is known
    _ready: tuple[Any, Expansion] | None = field(default=None, repr=False)

    def float64_vectors(self) -> Matrix:
        """As users and files get them."""
        return self.vectors.astype(np.float64) if self.vectors.dtype == np.float32 else self.vectors

    def on(self, backend: Backend) -> Expansion:
        """The last device's copy is kept, so that repeated predictions don't prepare it again."""
        ready = self._ready
        if ready is None or ready[0] != backend:
            expansion = backend.expansion(self.vectors, self.kernel, self.shift, self.coef, self.intercept)
            ready = self._ready = backend, expansion
        return ready[1]


class KnownValues(NamedTuple):
    """Stands in for an `Expansion` on one X, whose values the solver has already found. It takes row numbers."""

    X: Any
    values: Floats

    def evaluate(self, rows: Counts, precision: Precision = np.float64) -> Floats:
        return self.values[rows]

    def vote(self, rows: Counts, n_classes: int) -> Indices:
        return winners(self.values[rows], n_classes)

    def class_scores(self, rows: Counts, n_classes: int, precision: Precision = np.float64) -> Floats:
        return class_scores(self.values[rows], n_classes)


class Densifying(NamedTuple):
    """An `Expansion` of dense vectors that takes sparse rows, a block at a time."""

    dense: Expansion

    def evaluate(self, X: Matrix, precision: Precision = np.float64) -> Floats:
        return _in_dense_blocks(self.dense.evaluate, X, precision)

    def vote(self, X: Matrix, n_classes: int) -> Indices:
        return _in_dense_blocks(self.dense.vote, X, n_classes)

    def class_scores(self, X: Matrix, n_classes: int, precision: Precision = np.float64) -> Floats:
        return _in_dense_blocks(self.dense.class_scores, X, n_classes, precision)


def _in_dense_blocks(method: Any, X: Matrix, *arguments: Any) -> Any:
    step = max(DENSE_VALUES // X.shape[1], 1)
    return np.concatenate([method(X[k : k + step].toarray(), *arguments) for k in range(0, X.shape[0], step)])


class Record(NamedTuple):
    """How each function's fit went. NaN stands for what an imported model doesn't say."""

    gap: Floats
    steps: Counts
    dual_objective: Floats
    primal_objective: Floats
    scale: Floats  # of the function over the solver's, and so of `tol`
    epsilon: Floats  # the half-width of a regression's tube

    @classmethod
    def unknown(cls, functions: int, epsilon: float = np.nan) -> "Record":
        gap, dual, primal = np.full((3, functions), np.nan)
        return cls(gap, np.zeros(functions, np.int64), dual, primal, np.ones(functions), np.full(functions, epsilon))


@dataclass(frozen=True, eq=False)
class FittedModel:
    """All that an estimator knows beyond its public attributes, whether it was fitted, converted or loaded."""

    functions: KernelModel
    record: Record
    support: Indices  # each vector's training row
    segment: Indices  # and the place of its class
    shape: tuple[int, ...]  # of the training data
    device: str = "cpu"
    status: int = 0  # 1 if the fit is unfinished, whatever its gap
    against_rest: bool = False  # there is a function for each class, not for each pair
    targets: int = 1  # columns of y. With more than one, there is a function for each.
    tie_order: Any = None  # of the classes in a tied vote, if a LIBSVM file had them in another than sorted order
    libsvm_header: dict[str, Any] | None = None  # a regression's or one-class model's `-b 1`, as such a file's lines
    training_data: Any = None  # for a callable kernel
    at_step_limit: bool = False
    unfinished_job: str | None = None  # a digest of the data and the parameters, if `max_time` ended the fit

    def most_voted(self, class_scores: Floats) -> Indices:
        """A class's score is its votes, plus a tie-breaker of less than a third."""
        order = np.arange(class_scores.shape[1]) if self.tie_order is None else self.tie_order
        return order[np.rint(class_scores)[:, order].argmax(axis=1)]


def fitted_of(estimator: Any) -> FittedModel:
    if not hasattr(estimator, "_fitted"):
        name = type(estimator).__name__
        raise NotFittedError(f"This {name} instance is not fitted yet. Call 'fit' before using this estimator.")
    return estimator._fitted


def install(estimator: Any, fitted: FittedModel) -> None:
    """Make the estimator this model. A classifier must have its `classes_`."""
    estimator._fitted, record = fitted, fitted.record
    estimator.support_, estimator.shape_fit_, estimator.device_ = fitted.support, tuple(fitted.shape), fitted.device
    vars(estimator).pop("support_vectors_", None)  # It is made when it is asked for.
    estimator.kkt_gap_ = float(record.gap.max())
    estimator.fit_status_ = int(fitted.status)
    estimator.dual_objective_, estimator.primal_objective_ = record.dual_objective, record.primal_objective
    estimator._publish(fitted)


def with_known_values(estimator: Any, X: Any, values: Floats) -> Any:
    """A copy that answers for this very X from these values."""
    twin = copy.copy(estimator)
    twin._known = KnownValues(X, values)
    return twin
