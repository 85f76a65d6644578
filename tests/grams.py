"""Kernels, small data and exact Gram matrices."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from gpusvm.backends.cuda.backend import CudaBackend
from gpusvm.backends.kernel import Kernel, Kind

KERNELS = [
    Kernel(Kind.LINEAR),
    Kernel(Kind.POLY, 0.1, 0.5, 3),
    Kernel(Kind.RBF, 0.1),
    Kernel(Kind.SIGMOID, 0.02, -0.3),
    Kernel(Kind.EXPONENTIAL, 0.3),
]
RBF, PRECOMPUTED = KERNELS[Kind.RBF], Kernel(Kind.PRECOMPUTED, 0.0)
WIDE = 2_000_000
each_kernel = pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.kind.name)
each_precision = pytest.mark.parametrize("precision", [np.float32, np.float64])


def exact_gram(kernel, A, B):
    A, B = A.astype(np.float64), B.astype(np.float64)
    if kernel.uses_distance:
        return np.exp(-kernel.gamma * cdist(A, B, "sqeuclidean" if kernel.kind == Kind.RBF else "euclidean"))
    if kernel.kind == Kind.LINEAR:
        return A @ B.T
    inner = kernel.gamma * A @ B.T + kernel.coef0
    return inner**kernel.degree if kernel.kind == Kind.POLY else np.tanh(inner)


def points(count, columns=11, seed=0):
    """Half zeros, with an empty row and a repeated one."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, columns)) * (rng.random((count, columns)) < 0.5)
    X[count // 2], X[-1] = 0, X[0]
    return X


def stored(X, form):
    """The same rows as "dense", as "narrow" CSR, which gets expanded, or as "wide" CSR, which stays sparse."""
    if form == "dense":
        return X
    narrow = sp.csr_array(X)
    if form == "narrow":
        return narrow
    columns = np.linspace(0, WIDE - 1, X.shape[1]).astype(np.int32)
    return sp.csr_array((narrow.data, columns[narrow.indices], narrow.indptr), shape=(len(X), WIDE))


def no_shift(X):
    return None if sp.issparse(X) else np.zeros(X.shape[1])


def prepared(X, kernel):
    return CudaBackend(0).rows(X, kernel, None if kernel == PRECOMPUTED else no_shift(X))


def check_gram(kernel, A, B, precision, form="dense"):
    a, b = (prepared(stored(X, form), kernel) for X in (A, B))
    assert a.largest_norm == pytest.approx(np.square(A, dtype=np.float64).sum(axis=1).max(), rel=1e-14)
    block, exact = CudaBackend(0).gram(a, b, precision), exact_gram(kernel, A, B)
    assert block.dtype == precision
    np.testing.assert_allclose(block, exact, rtol=0, atol=50 * np.finfo(precision).eps * max(np.abs(exact).max(), 1))
    return a.layout, b.layout
