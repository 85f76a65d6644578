"""Sparse rows with far more columns than non-zeros, as hashed features have.

SciPy's products and the CPU's tiles keep a table with an entry for each column. Renumbering the columns first changes
no dot product and no distance, and makes those tables as small as the data.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpusvm.backends.protocol import Indices, Matrix

FEW_COLUMNS = 1 << 16  # a table of so many costs less than renumbering ...
COLUMNS_PER_NON_ZERO = 2  # ... and so does one of so many for each non-zero


def worth_renumbering(width: int, non_zeros: int) -> bool:
    return width > max(FEW_COLUMNS, COLUMNS_PER_NON_ZERO * non_zeros)


class Numbering:
    """The k-th column that one set of rows uses becomes 2k + 1, and all those just before it become 2k.

    Other rows keep their columns in order. They may then repeat an even number, but the first rows never match it.
    """

    def __init__(self, columns: NDArray[Any]) -> None:
        self.used = np.unique(columns)
        self.width = 2 * self.used.size + 1

    def of(self, columns: NDArray[Any]) -> Indices:
        place = np.searchsorted(self.used, columns)
        found = self.used.take(place, mode="clip") == columns if self.used.size else False
        return (2 * place + found).astype(np.int32)

    def applied_to(self, X: Any) -> sp.csr_array:
        return sp.csr_array((X.data, self.of(X.indices), X.indptr), (X.shape[0], self.width))


def weighted_sums(coef: sp.csr_array, vectors: Matrix) -> Matrix:
    """coefᵀ·vectors: each function's w under the linear kernel. Sparse vectors give CSR with sorted columns."""
    if not sp.issparse(vectors):
        return coef.T @ vectors
    if not worth_renumbering(vectors.shape[1], vectors.nnz):
        return (coef.T.tocsr() @ vectors).sorted_indices()
    numbering = Numbering(vectors.indices)
    sums = (coef.T.tocsr() @ numbering.applied_to(vectors)).sorted_indices()
    return sp.csr_array((sums.data, numbering.used[sums.indices // 2], sums.indptr), (sums.shape[0], vectors.shape[1]))


def dot_products(a: Matrix, b: Matrix) -> NDArray[Any]:
    """a·bᵀ as a dense array. It is quickest with the fewer rows in b."""
    if not sp.issparse(a):
        return a @ b.T
    if worth_renumbering(a.shape[1], a.nnz + b.nnz):
        a, b = map(Numbering(b.indices).applied_to, (a, b))
    return (a @ b.T).toarray()
