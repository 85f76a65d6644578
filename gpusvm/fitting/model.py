"""A fitted model, apart from any estimator or device. Its vectors take as few bytes as hold their values exactly."""

import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError

from gpusvm.backends.kernel import Kernel, Kind
from gpusvm.backends.protocol import Backend, Expansion, Floats, Indices, Matrix
from gpusvm.fitting.functions import Record
from gpusvm.fitting.outputs import GivenExpansion, KnownValues
from gpusvm.fitting.schemes import Scheme

NARROW_TYPES = np.uint8, np.int8, np.int16, np.float32
LAYOUTS = {"dense": sp.csr_array, "csr_array": sp.csr_array, "csr_matrix": sp.csr_matrix}
FEWEST_VALUES = 4096  # With fewer, packing would take a small fit's time to save a few kilobytes.
FIRST_VALUES = 1024  # Most types are ruled out by so many.
SPARSE_GAIN = 2  # Dense vectors lose their zeros only if that saves this factor, since predicting must put them back.


class Packed(NamedTuple):
    layout: str  # of the vectors when they are unpacked
    shape: tuple[int, int]
    values: NDArray[Any]  # all of them or, if there are columns, those of a CSR matrix
    columns: NDArray[Any] | None = None
    starts: NDArray[Any] | None = None


def packed(vectors: Matrix | Packed) -> Matrix | Packed:
    """Dense floats that keep their zeros stay an array, which a back end reads in place."""
    if isinstance(vectors, Packed) or vectors.ndim == 1 or vectors.size < FEWEST_VALUES:
        return vectors
    if sp.issparse(vectors):
        return _without_zeros("csr_matrix" if isinstance(vectors, sp.spmatrix) else "csr_array", vectors)
    values = _narrowed(vectors)
    entry_bytes = values.itemsize + np.min_scalar_type(vectors.shape[1]).itemsize
    if SPARSE_GAIN * entry_bytes * np.count_nonzero(values) < values.nbytes:
        return _without_zeros("dense", sp.csr_array(values))
    return values if values.dtype.kind == "f" else Packed("dense", vectors.shape, values)


def unpacked(vectors: Matrix | Packed) -> Matrix:
    """Sparse ones are float64. Dense ones are float32 if that holds them."""
    if not isinstance(vectors, Packed):
        return vectors
    is_single = vectors.layout == "dense" and vectors.values.dtype != np.float64
    values = vectors.values.astype(np.float32 if is_single else np.float64, copy=False)
    if vectors.columns is None:
        return values
    rows = LAYOUTS[vectors.layout]((values, vectors.columns, vectors.starts), vectors.shape)
    rows.check_format(full_check=True)  # They may come from a file.
    return rows.toarray() if vectors.layout == "dense" else rows


def _without_zeros(layout: str, rows: Any) -> Packed:
    columns = rows.indices.astype(np.min_scalar_type(rows.shape[1]))
    return Packed(layout, rows.shape, _narrowed(rows.data), columns, rows.indptr)


@np.errstate(all="ignore")  # A value that a type can't hold fails the comparison.
def _narrowed(values: NDArray[Any]) -> NDArray[Any]:
    first = values.flat[:FIRST_VALUES]
    for kind in NARROW_TYPES:
        if values.dtype == kind:
            break
        if (first.astype(kind) == first).all() and ((narrow := values.astype(kind)) == values).all():
            return narrow
    return values


@dataclass(eq=False, kw_only=True)
class KernelModel:
    """All that an estimator knows beyond its public attributes, whether it was fitted, converted or loaded.

    Its functions are fₖ(x) = Σⱼ coef[j, k]·K(vectorⱼ, x) + intercept[k]. The scheme says what they stand for.
    """

    kernel: Kernel
    shift: Floats | None
    kept_vectors: Matrix | Packed  # see `vectors`
    coef: sp.csr_array
    intercept: Floats
    scheme: Scheme
    record: Record
    support: Indices  # each vector's training row
    segment: Indices  # and the place of its class
    shape: tuple[int, ...]  # of the training data
    squared_norm: Floats | None = None  # each ‖w‖², once it is known
    device: str = "cpu"
    status: int = 0  # 1 if the fit is unfinished, whatever its gap
    tie_order: Any = None  # of the classes in a tied vote, if a LIBSVM file had them in another than sorted order
    libsvm_header: dict[str, Any] | None = None  # a regression's or one-class model's `-b 1`, as such a file's lines
    # What the command line knows of the training file:
    positive: int | None = None  # the place of the class that matters. That of a one-class model's anomalies is 0.
    anomaly_label: str | None = None  # what marks those in the file
    weight_column: str | None = None
    training_data: Any = None  # for a callable kernel
    at_step_limit: bool = False
    unfinished_job: str | None = None  # a digest of the data and the parameters, if `max_time` ended the fit
    sample_rows: int | None = None  # that the functions were fitted on, if `max_time` allowed only a sample
    progress: sp.csr_array | None = None  # then the coefficients that were reached on all the rows, for `warm_start`
    borrowed_sigmoids: Any = None  # a mask of the functions whose probabilities are still a sample's
    compression_error: float | None = None  # as `compress` measured it
    _ready: tuple[Any, Expansion] | None = field(default=None, init=False, repr=False)

    @property
    def vectors(self) -> Matrix:
        """Unpacked at each use. Dense ones may be float32. For a precomputed kernel, the training rows' numbers."""
        return unpacked(self.kept_vectors)

    @property
    def is_sparse(self) -> bool:
        kept = self.kept_vectors
        return kept.layout != "dense" if isinstance(kept, Packed) else bool(sp.issparse(kept))

    def float64_vectors(self) -> Matrix:
        """As users get them."""
        vectors = self.vectors
        return vectors.astype(np.float64) if vectors.dtype == np.float32 else vectors

    def on(self, backend: Backend) -> Expansion:
        """The last device's copy is kept, so that repeated predictions don't prepare it again."""
        ready = self._ready
        if ready is None or ready[0] != backend:
            expansion: Expansion
            if self.kernel.kind == Kind.PRECOMPUTED and backend.on_host:
                expansion = GivenExpansion(self.vectors, self.coef, self.intercept)
            else:
                expansion = backend.expansion(self.vectors, self.kernel, self.shift, self.coef, self.intercept)
            ready = self._ready = backend, expansion
        return ready[1]


def fitted_of(estimator: Any) -> KernelModel:
    if not hasattr(estimator, "_fitted"):
        name = type(estimator).__name__
        raise NotFittedError(f"This {name} instance is not fitted yet. Call 'fit' before using this estimator.")
    return estimator._fitted


def install(estimator: Any, fitted: KernelModel) -> None:
    """Make the estimator this model. A classifier must have its `classes_`."""
    estimator._fitted = fitted
    estimator.support_ = read_only(fitted.support)
    estimator.shape_fit_ = tuple(fitted.shape)
    estimator.device_ = fitted.device
    vars(estimator).pop("support_vectors_", None)  # It is made when it is asked for.
    estimator.kkt_gap_ = float(fitted.record.gap.max())
    estimator.fit_status_ = int(fitted.status)
    estimator.dual_objective_ = fitted.record.dual_objective
    estimator.primal_objective_ = fitted.record.primal_objective
    estimator._publish(fitted)


def read_only(table: Any) -> Any:
    """A view for a fitted attribute. Predictions don't read those, so an edit would part them from the exports."""
    if sp.issparse(table):
        view = copy.copy(table)
        view.data, view.indices, view.indptr = map(read_only, (table.data, table.indices, table.indptr))
        return view
    view = table.view()
    view.flags.writeable = False
    return view


def with_known_values(estimator: Any, X: Any, values: Floats) -> Any:
    """A copy that answers for this very X from these values."""
    twin = copy.copy(estimator)
    twin._known = KnownValues(X, values)
    return twin
