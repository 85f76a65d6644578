"""Kernel values in float64, by NumPy and SciPy."""

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.columns import dot_products
from gpusvm.backends.kernel import Kernel, Term
from gpusvm.backends.protocol import Floats, Matrix

REPAIRED_VALUES = 1 << 20  # of differences, held at a time
SCANNED_VALUES = 1 << 18


def norms(rows: Matrix, term: Term) -> Floats:
    if term != Term.PRODUCT:
        return np.asarray(abs(rows).sum(axis=1)).ravel()
    return np.asarray(rows.power(2).sum(axis=1)).ravel() if sp.issparse(rows) else np.einsum("ij,ij->i", rows, rows)


def kernel_values(
    kernel: Kernel,
    a: Matrix,
    b: Matrix,
    near_pair_share: float,
    a_norms: Floats | None = None,
    b_norms: Floats | None = None,
) -> Floats:
    """K(a, b), for shifted float64 rows of one kind. It is quickest with the fewer rows in b."""
    term = kernel.description.term
    down = (norms(a, term) if a_norms is None else a_norms)[:, None]
    across = norms(b, term) if b_norms is None else b_norms
    if term != Term.PRODUCT:
        return kernel.values(np.column_stack([_sums(term, a, b[[j]]) for j in range(across.size)]), down, across)
    sums = dot_products(a, b)
    values = kernel.values(sums, down, across)
    if near_pair_share:
        near = np.argwhere(down + across - 2 * sums < near_pair_share * (down + across))
        step = max(REPAIRED_VALUES * a.shape[0] // max(a.size, 1), 1)
        for i, j in (near[first : first + step].T for first in range(0, len(near), step)):
            values[i, j] = kernel.values(0.0, norms(a[i] - b[j], term), 0.0)
    return values


def _sums(term: Term, a: Matrix, row: Matrix) -> Floats:
    if not sp.issparse(a):
        return term.of(a, row).sum(axis=1)
    place = np.searchsorted(row.indices, a.indices)
    met = np.append(row.data, 0)[place] * (np.append(row.indices, -1)[place] == a.indices)
    return sp.csr_array((term.of(a.data, met), a.indices, a.indptr), a.shape).sum(axis=1)


def largest_size(values: Matrix) -> float:
    """max |K| of a precomputed kernel. The second pass over a few rows finds them in the processor's cache."""
    step = max(SCANNED_VALUES // values.shape[1], 1)
    parts = (values[first : first + step] for first in range(0, len(values), step))
    return float(max(max(part.max(), -part.min()) for part in parts))
