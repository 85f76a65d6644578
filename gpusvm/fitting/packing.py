"""Support vectors in as few bytes as hold their values exactly."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpusvm.backends.protocol import Matrix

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


def is_sparse(vectors: Matrix | Packed) -> bool:
    return vectors.layout != "dense" if isinstance(vectors, Packed) else bool(sp.issparse(vectors))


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
