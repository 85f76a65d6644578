"""K = ZZᵀ to within rounding, where Z needs few columns: under a linear kernel, or a polynomial or very broad one."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack, solve_triangular

from gpusvm.backends.protocol import Algebra, Floats, Indices

ROUNDING = 2e-15  # of a row's K(x, x): what is left of it below this share is noise ...
INDEFINITE = 1e-11  # ... and a shortfall of this share of the largest is more than that
PIVOT_SHARE = 0.01  # of the largest pivot anywhere, below which one that is at hand would magnify errors
BLOCK = 128  # rows that are offered as pivots at a time
DIAGONAL_BLOCK = 256


def low_rank_factor(algebra: Algebra, rows: Indices, most: int, check_time: Callable[[], None]) -> Floats | None:
    """Z by pivoted Cholesky (Fine and Scheinberg, 2001), or None if it needs more than `most` columns.

    Raises LinAlgError if K is indefinite.
    """
    if most < rows.size:  # a sample shows most kernels to be of higher rank, at little cost
        sample = rows[np.linspace(0, rows.size - 1, min(rows.size, most + most // 2 + 1)).astype(int)]
        values = algebra.values(sample, sample, np.float64)
        if lapack.dpstrf(values, tol=100 * ROUNDING * values.max())[2] > most:
            return None
    blocks = np.split(rows, range(DIAGONAL_BLOCK, rows.size, DIAGONAL_BLOCK))
    left = np.concatenate([algebra.values(block, block, np.float64).diagonal().copy() for block in blocks])
    diagonal = left.copy()
    columns = np.empty((min(most, rows.size), rows.size))
    rank = 0  # Zᵀ
    while (open_rows := np.flatnonzero(left > ROUNDING * (1 + rank) ** 0.5 * diagonal)).size:
        check_time()
        offered = open_rows[np.argsort(-left[open_rows], kind="stable")[:BLOCK]]
        known = columns[:rank, offered]
        rest = algebra.values(rows[offered], rows[offered], np.float64) - known.T @ known
        np.fill_diagonal(rest, left[offered])
        lower, order, found, _ = lapack.dpstrf(rest, tol=PIVOT_SHARE * left[offered[0]], lower=True)
        if rank + found > len(columns):
            return None
        chosen = order[:found] - 1
        rest = algebra.values(rows[offered[chosen]], rows, np.float64) - known[:, chosen].T @ columns[:rank]
        new = columns[rank : rank + found] = solve_triangular(lower[:found, :found], rest, lower=True)
        left -= np.einsum("ij,ij->j", new, new)
        left[offered[chosen]] = 0
        rank = rank + found
        if left.min() < -INDEFINITE * diagonal.max():
            raise np.linalg.LinAlgError("The kernel is not positive semi-definite.")
    return columns[:rank].T
