"""From what users pass to what a back end takes."""

import mmap
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from gpusvm.backends import moments
from gpusvm.backends.arrays import device_selected, from_gpu, header_of, is_device_array, on_device_of, to_host
from gpusvm.backends.kernel import TABLE, Kernel, Kind
from gpusvm.backends.protocol import Backend, Cells, Floats, Indices, Matrix, Rows
from gpusvm.messages import argument
from gpusvm.sklearn_private import _check_sample_weight, _num_samples, _safe_indexing

FLOATS = (np.float64, np.float32)  # any other type becomes the first
MOST_INDICES = 2**31 - 1  # rows and columns are numbered in 32 bits
BLOCK_VALUES = 1 << 22
LARGEST_VALUE = 1e290  # leaves float64 room to add kernel values up
TRIED_ROWS = 256  # on which a kernel function is called again
ROUNDINGS = 64  # by which two calls may differ, since a matrix product adds in an order that depends on its shape


class RemoteMatrix(ABC):
    """An X that has been checked where it is, and that no one machine need hold."""

    shape: tuple[int, int]
    first_row: Any  # as it was given, with any names of its columns

    @abstractmethod
    def __getitem__(self, rows: Indices) -> Matrix: ...

    @abstractmethod
    def digest(self) -> str: ...


def checked_matrix(X: Any, estimator: BaseEstimator | None = None, reset: bool = False) -> Matrix:
    """X as a `Matrix`, with an estimator's feature names and count recorded (`reset`) or compared.

    Dense data on a GPU becomes a CuPy array here. It is checked for NaN later, by `finite_moments`, on its own device.
    """
    original = X
    header = header_of(X)
    X = from_gpu(X)
    if is_device_array(X):
        if X.ndim != 2 or 0 in X.shape:
            raise ValueError(f"Expected a 2D array with at least one row and one column, got shape {X.shape}.")
        if X.dtype.kind not in "biuf":
            raise ValueError(f"Data of type {X.dtype} is not supported.")
        with device_selected(X):
            X = X if X.dtype in FLOATS else X.astype(np.float64)
    elif type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and X.size > BLOCK_VALUES:
        X = _checked_in_blocks(X, estimator)
    elif _is_plain(X):
        X = X if sp.issparse(X) else np.ascontiguousarray(X)
    else:
        X = check_array(X, accept_sparse="csr", dtype=FLOATS, order="C", estimator=estimator, input_name="X")
    if max(X.shape) > MOST_INDICES:
        raise ValueError(f"X has shape {X.shape}; the limit is {MOST_INDICES:,} rows and as many columns.")
    nameless = type(original) is np.ndarray and not hasattr(estimator, "feature_names_in_")
    if estimator is not None and nameless and reset:
        estimator.n_features_in_ = X.shape[1]
    if estimator is not None and not (nameless and X.shape[1] == estimator.n_features_in_):
        named = original if hasattr(original, "columns") else X
        validate_data(estimator, named if header is None else header, reset=reset, skip_check_array=True)
    return _canonical(X) if sp.issparse(X) else X


def is_mapped(X: Any) -> bool:
    """Whether X is a view of a file."""
    while isinstance(X, np.ndarray):
        X = X.base
    return isinstance(X, mmap.mmap)


def _checked_in_blocks(X: np.ndarray, estimator: BaseEstimator | None) -> np.ndarray:
    """Block by block, so that Ctrl-C gets through. A mapped file of another type or order is converted into another."""
    dtype = X.dtype if X.dtype in FLOATS else np.dtype(np.float64)
    result = X
    if dtype != X.dtype or not X.flags.c_contiguous:
        with tempfile.TemporaryFile() if is_mapped(X) else nullcontext() as file:
            result = np.memmap(file, dtype, "w+", shape=X.shape) if file else np.empty(X.shape, dtype)
    step = max(1, BLOCK_VALUES // X.shape[1])
    for first in range(0, len(X), step):
        block = check_array(X[first : first + step], dtype=dtype, estimator=estimator, input_name="X")
        if result is not X:
            result[first : first + step] = block
    return np.asarray(result)


def _is_plain(X: Any) -> bool:
    """Whether `check_array` would pass X's values unchanged. Asking it takes longer than a small prediction."""
    values = X.data if type(X) in (sp.csr_matrix, sp.csr_array) else X
    plain = type(values) is np.ndarray and X.ndim == 2 and X.dtype in FLOATS
    return plain and 0 < values.size < 100_000 and bool(np.isfinite(values).all())


def _canonical(X: Any) -> Any:
    # Compiled code trusts the indices.
    if X.nnz and not (X.indices.min() >= 0 and X.indices.max() < X.shape[1] and (np.diff(X.indptr) >= 0).all()):
        raise ValueError("The sparse matrix is corrupt: its indices don't fit its shape.")
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def checked_weights(sample_weight: Any, count: int) -> Floats:
    """As in scikit-learn, a row whose weight isn't positive is left out."""
    if sample_weight is None:
        return np.ones(count)
    weight = np.maximum(_check_sample_weight(sample_weight, np.empty((count, 0)), dtype=np.float64), 0)
    if not weight.any():
        raise ValueError("Invalid input - all samples have zero or negative weights.")
    return weight


def checked_groups(groups: Any, count: int) -> Indices:
    """Each row's group, as a number."""
    groups = check_array(groups, ensure_2d=False, dtype=None, input_name="groups")
    if groups.shape != (count,):
        raise ValueError(f"groups must have an entry for each of the {count} rows, but its shape is {groups.shape}.")
    return np.unique(groups, return_inverse=True)[1].astype(np.int32)


def dense(table: Any) -> Floats:
    return table.toarray() if sp.issparse(table) else table


def stacked(parts: Sequence[Matrix]) -> Matrix:
    return sp.vstack(parts, format="csr") if sp.issparse(parts[0]) else np.vstack(parts)


def on_rows(X: Matrix, rows: Any, kind: Kind) -> Matrix:
    """The training data of a fit on these rows. A precomputed kernel loses the others' columns too."""
    with device_selected(X):
        places = on_device_of(rows, X)
        return X[places[:, None], places] if kind == Kind.PRECOMPUTED else X[places]


def bytes_of(X: Matrix) -> int:
    return int(X.data.nbytes + X.indices.nbytes if sp.issparse(X) else X.nbytes)


def shift_for(vectors: Matrix, kernel: Kernel) -> Floats | None:
    """The shift where the training data isn't at hand."""
    if kernel.kind == Kind.PRECOMPUTED or sp.issparse(vectors):
        return None
    return kernel.shift(vectors.mean(0, float), vectors.var(0, float)) if len(vectors) else np.zeros(vectors.shape[1])


def for_backend(X: Matrix, backend: Backend) -> Matrix:
    return np.ascontiguousarray(to_host(X)) if backend.on_host and is_device_array(X) else X


def finite_moments(X: Matrix) -> tuple[Floats, Floats]:
    mean, variance = moments.of_columns(X)
    if not np.isfinite(mean).all():
        column = np.flatnonzero(~np.isfinite(mean))[0]
        raise ValueError(f"Input X contains NaN, infinity or a value too large for float64, in column {column}.")
    return mean, variance


def check_sign(X: Matrix, kind: Kind) -> None:
    if TABLE[kind].non_negative and X.size:
        with device_selected(X):
            least = _least(X.data if sp.issparse(X) else X)
        if least < 0:
            raise ValueError(
                f"Negative values in data: the {kind.name.lower()} kernel is for counts and histograms, but X has "
                f"{least:g}. If the columns are scaled, use MaxAbsScaler or MinMaxScaler(clip=True), which keep "
                "them at 0 or above."
            )


def _least(values: Any) -> float:
    """Or any value that isn't negative, if none is."""
    if values.dtype == np.float64:
        return float(values.min())
    # A GPU compares a subnormal float32 as 0. As an unsigned integer, the most negative float is the largest.
    return float(np.uint32(int(values.view(np.uint32).max())).view(np.float32))


def kind_of(kernel: Any) -> Kind:
    """Of the parameter `kernel`. A callable's values count as precomputed."""
    return Kind.PRECOMPUTED if callable(kernel) else Kind[kernel.upper()]


def describe_kernel(X: Matrix, settings: Any, weight: Floats | None = None) -> tuple[Kernel, Floats | None]:
    """The kernel with gamma as a number, and the shift of X's columns. A row counts as often as its weight says."""
    kind = kind_of(settings.kernel)
    checked = kind == Kind.PRECOMPUTED and not is_device_array(X)
    columns = None if sp.issparse(X) or checked else finite_moments(X)
    if kind == Kind.PRECOMPUTED:
        return Kernel(kind, 0.0), None
    check_sign(X, kind)
    # Equal weights change no moment, and the shift need only be near the rows that count.
    if weight is not None and not (np.ptp(weight) and (settings.gamma == "scale" or not weight.all())):
        weight = None
    if columns and weight is not None:
        columns = moments.of_columns(X, weight)
    entries = partial(moments.pooled, *columns) if columns else partial(moments.of_sparse_entries, X, weight)
    kernel = kernel_for(settings, X.shape[1], entries)
    return kernel, kernel.shift(*columns) if columns else None


def kernel_for(settings: Any, columns: int, entries: Callable[[], tuple[float, float]]) -> Kernel:
    """`entries` gives the mean and the variance of all the entries of X."""
    kind = kind_of(settings.kernel)
    gamma = 1 / columns if settings.gamma == "auto" else settings.gamma
    if gamma == "scale":
        with np.errstate(over="ignore", invalid="ignore"):
            gamma = 1 / (TABLE[kind].scale(columns, *entries()) or 1.0)
    return Kernel(kind, float(gamma), float(settings.coef0), int(settings.degree))


def prepared_rows(
    X: Matrix,
    backend: Backend,
    kernel: Kernel,
    shift: Floats | None,
    room: int | None = None,
    cells: Cells | None = None,
) -> Rows:
    rows = backend.rows(X, kernel, shift, room, cells)
    if not (rows.largest_norm < LARGEST_VALUE and kernel.largest_value(rows.largest_norm) < LARGEST_VALUE):
        rows.close()
        raise ValueError(
            "The kernel's values are not finite: they overflow float64. The input data contains large values; "
            "scale it, for example with "
            + argument("scaler", text="StandardScaler")
            + f"{', or lower gamma or degree' * (kernel.kind == Kind.POLY)}."
        )
    return rows


def called_values(kernel: Callable[[Any, Any], Any], X: Any, others: Any) -> Matrix:
    """Of a kernel that the user gives as a function of two sets of rows."""
    found = dense(checked_matrix(kernel(X, others)))
    if found.shape != (expected := (_num_samples(X), _num_samples(others))):
        raise ValueError(f"The kernel function returned shape {found.shape}; it should be {expected}.")
    return found


def vectors_suffice(kernel: Callable[[Any, Any], Any], X: Any, support: Indices, gram: Matrix) -> bool:
    """Whether the support vectors alone, as its second argument, give the values that all the training rows gave.

    They don't if the function looks at that argument as a whole, as one that standardises it does.
    """
    rows = np.unique(np.linspace(0, gram.shape[0] - 1, TRIED_ROWS).astype(int))
    expected = to_host(gram[rows][:, support])
    try:
        with np.errstate(all="ignore"):
            found = to_host(called_values(kernel, _safe_indexing(X, rows), _safe_indexing(X, support)))
    except Exception:  # The data can't be indexed, or the function is bound to all the training rows.
        return False
    allowed = ROUNDINGS * np.finfo(found.dtype).eps * np.abs(expected).max()
    return bool(np.abs(found - expected).max() <= allowed)
