"""Prediction in NumPy. It is float64, whatever precision is asked for."""

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.columns import dot_products, weighted_sums
from gpusvm.backends.kernel import Kernel, Kind
from gpusvm.backends.numpy_votes import HELD_VALUES, VotesOnHost
from gpusvm.backends.plain.costs import Meter
from gpusvm.backends.plain.values import PlainRows
from gpusvm.backends.protocol import Floats, Matrix, Precision
from gpusvm.backends.threads import one_blas_thread


class PlainExpansion(VotesOnHost):
    def __init__(
        self, vectors: Matrix, kernel: Kernel, shift: Floats | None, coef: sp.csr_array, intercept: Floats, meter: Meter
    ) -> None:
        self._meter = meter
        self._kernel = kernel
        self._shift = shift
        self._intercept = intercept
        self._by_function = coef.T
        self._vectors = PlainRows(vectors, kernel, shift, meter)
        few_functions = kernel.kind == Kind.LINEAR and coef.shape[1] < coef.shape[0]
        self._weights = weighted_sums(coef, vectors) if few_functions else None

    def evaluate(self, X: Matrix, precision: Precision = np.float64) -> Floats:
        count = X.shape[0]
        step = max(HELD_VALUES // (self._intercept.size + X.size // max(count, 1)), 1)
        with one_blas_thread():
            blocks = (X[first : first + step] for first in range(0, max(count, 1), step))
            return np.concatenate([self._sums(block) + self._intercept for block in blocks])

    def _sums(self, X: Matrix) -> Floats:
        rows = PlainRows(X, self._kernel, self._shift, self._meter)
        if self._weights is not None:
            return dot_products(rows.values, self._weights)
        sums = np.empty((rows.count, self._intercept.size))
        for own, block in self._vectors.blocks(rows):
            sums[own] = (self._by_function @ block).T
        return sums
