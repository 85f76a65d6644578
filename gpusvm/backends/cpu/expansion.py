"""Prediction on the CPU."""

from collections.abc import Callable
from contextlib import closing
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpusvm.backends.columns import Numbering, weighted_sums, worth_renumbering
from gpusvm.backends.cpu import tuning, votes
from gpusvm.backends.cpu.rows import CpuRows, renumbered
from gpusvm.backends.cpu.runtime.threads import Pool
from gpusvm.backends.cpu.values import linear
from gpusvm.backends.cpu.values.computed import ComputedValues
from gpusvm.backends.cpu.values.single_rows import SingleRows
from gpusvm.backends.cpu.values.sinks import Terms, terms_of
from gpusvm.backends.kernel import Kernel, Kind
from gpusvm.backends.protocol import Counts, Floats, Indices, Matrix, Precision
from gpusvm.backends.rounding import ErrorBound, float32_error, suit_float32


class CpuExpansion:
    def __init__(
        self, vectors: Matrix, kernel: Kernel, shift: Floats | None, coef: sp.csr_array, intercept: Floats, threads: int
    ) -> None:
        self._kernel = kernel
        self._shift = shift
        self._intercept = intercept
        self._threads = threads
        self._functions = coef.shape[1]
        self._weights: tuple[Counts, Indices, Floats] | None = None
        weight_cost = vectors.nnz / max(coef.shape[0], 1) / tuning.WEIGHT_COST if sp.issparse(vectors) else 1
        if kernel.kind == Kind.LINEAR and self._functions * weight_cost < coef.shape[0]:
            vectors = weighted_sums(coef, vectors)
            places = np.arange(self._functions + 1)
            coef = sp.csr_array((np.ones(self._functions), places[:-1], places), (self._functions,) * 2)
            if sp.issparse(vectors):
                is_wide = worth_renumbering(vectors.shape[1], vectors.nnz)
                self._numbering = Numbering(vectors.indices) if is_wide else None
                table = (self._numbering.applied_to(vectors) if self._numbering else vectors).T.tocsr()
                self._weights = table.indptr.astype(np.int64), table.indices.astype(np.int32), table.data
                vectors = vectors[:0]
                coef = coef[:0]
        self._coef = coef
        self._vectors = CpuRows(vectors, kernel, shift)
        del self._vectors.source  # If they are held as sparse rows, the dense ones needn't stay in memory.
        self._source_rows = np.arange(coef.shape[0], dtype=np.int32)
        norms = self._vectors.data.norms
        # Each function's Σ|coef|·bound.of(norm). Most calls have the bound of the one before.
        self._vector_errors = lru_cache(1)(lambda bound: bound.of(norms) @ abs(coef))

    @cached_property
    def _sizes(self) -> Floats:
        """Each function's Σ|coef|."""
        return abs(self._coef).sum(axis=0)

    @cached_property
    def _single_rows(self) -> SingleRows:
        return SingleRows(self._vectors, self._coef)

    @cached_property
    def _terms(self) -> Terms:
        return terms_of(self._coef)

    def evaluate(self, X: Matrix, precision: Precision = np.float64) -> Floats:
        def values(rows: CpuRows, pool: Pool) -> Floats:
            sums = self._sums(rows, precision, pool)
            return np.add(sums.T[: rows.count], self._intercept, order="C")

        return self._by_blocks(X, values)

    def class_scores(self, X: Matrix, n_classes: int, precision: Precision = np.float64) -> Floats:
        def scores(rows: CpuRows, pool: Pool) -> Floats:
            sums = self._sums(rows, precision, pool)
            return votes.class_scores(sums, self._intercept, rows.count, n_classes, pool)

        return self._by_blocks(X, scores)

    def vote(self, X: Matrix, n_classes: int) -> Indices:
        return self._by_blocks(X, lambda rows, pool: self._vote(rows, n_classes, pool))

    def _float32_error(self, rows: CpuRows) -> ErrorBound | None:
        if self._kernel.kind == Kind.LINEAR or not suit_float32(self._sizes):  # With w, there is nothing to save.
            return None
        largest_norm = max(rows.largest_norm, self._vectors.largest_norm)
        return float32_error(self._kernel, largest_norm, self._vectors.depth, tuning.SUM_RUN)

    def _vote(self, rows: CpuRows, n_classes: int, pool: Pool, may_screen: bool = True) -> Indices:
        by_function = np.zeros((2, self._functions))
        by_row = np.zeros(rows.count)
        precision: Precision = np.float64
        work = (rows.count + tuning.PACK_COST) * self._source_rows.size * rows.value_cost
        screen = may_screen and rows.count > tuning.FEW_ROWS and work > tuning.THREAD_WORK
        if screen and (bound := self._float32_error(rows)):
            precision = np.float32
            by_row = bound.of(rows.data.norms)
            by_function[0] = self._vector_errors(bound)
            by_function[1] = self._sizes
            if np.median(by_function[0] + by_function[1] * np.median(by_row)) > tuning.SCREENING_ERROR:
                return self._vote(rows, n_classes, pool, may_screen=False)
        sums = self._sums(rows, precision, pool)
        winner = votes.winners(sums, self._intercept, by_function, by_row, n_classes, pool)
        if precision == np.float32 and (doubtful := np.flatnonzero(winner < 0)).size:
            winner[doubtful] = self._vote(self._prepare(rows.source[doubtful]), n_classes, pool, may_screen=False)
        return winner

    def _prepare(self, X: Matrix) -> CpuRows:
        return CpuRows(X, self._kernel, self._shift, compress=self._vectors.data.sparse)

    def _by_blocks(self, X: Matrix, compute: Callable[[CpuRows, Pool], NDArray[Any]]) -> NDArray[Any]:
        count = X.shape[0]
        step = max(tuning.PANEL, tuning.PREDICTION_VALUES // (self._functions + X.size // max(count, 1)))
        with closing(Pool(self._threads)) as pool:
            if count <= step:
                return compute(self._prepare(X), pool)
            return np.concatenate([compute(self._prepare(X[i : i + step]), pool) for i in range(0, count, step)])

    def _sums(self, rows: CpuRows, precision: Precision, pool: Pool) -> Floats:
        """A line for each function, without its intercept, and a column for each row. More columns may follow."""
        if self._weights:
            values = np.zeros((rows.count, self._functions))
            data = renumbered(rows.data, self._numbering) if self._numbering else rows.data
            work = data.columns.size * self._functions * linear.TERM_COST
            pool.for_each(linear.apply_weights, rows.count, work, data, *self._weights, values)
            return np.ascontiguousarray(values.T)
        if rows.count <= tuning.FEW_ROWS:
            return self._single_rows.sums(rows, pool)
        if precision == np.float32 and not self._float32_error(rows):
            precision = np.float64
        computed = ComputedValues(self._vectors, rows, precision, pool)
        return computed.sum_many(self._source_rows, self._terms, self._functions)
