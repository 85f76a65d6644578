"""Prediction on the CPU."""

import sys
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpusvm.backends.columns import Numbering, weighted_sums, worth_renumbering
from gpusvm.backends.cpu import linear, tuning
from gpusvm.backends.cpu.compiling import compiled
from gpusvm.backends.cpu.jobs import single_job
from gpusvm.backends.cpu.multiply import Multiplier
from gpusvm.backends.cpu.pool import Pool
from gpusvm.backends.cpu.rows import CpuRows, renumbered
from gpusvm.backends.kernel import ErrorBound, Kernel, Kind
from gpusvm.backends.protocol import Counts, Floats, Indices, Matrix, Precision


@compiled
def _elect(values: Floats, norms: Floats, constant: Floats, per_norm: Floats, tally: Indices, winner: Indices) -> None:
    """Each row's winner, or −1 if errors of constant + per_norm·‖x‖² could change it. `tally` is (2, classes)."""
    certain, possible = tally[0], tally[1]
    for row in range(winner.size):
        for k in range(certain.size):
            certain[k] = possible[k] = 0
        pair = 0
        for first in range(certain.size):
            for second in range(first + 1, certain.size):
                error = constant[pair] + (per_norm[pair] * norms[row] if per_norm[pair] else 0.0)
                first_won, second_won = values[row, pair] > error, not values[row, pair] > -error
                certain[first] += first_won
                certain[second] += second_won
                possible[first] += not second_won
                possible[second] += not first_won
                pair += 1
        best = 0
        for k in range(certain.size):
            best = k if certain[k] > certain[best] else best
        winner[row] = best
        for k in range(certain.size):
            if k != best and possible[k] + (k < best) > certain[best]:
                winner[row] = -1


@compiled
def _score_classes(values: Floats, sums: Floats, scores: Floats) -> None:
    for row in range(scores.shape[0]):
        pair = 0
        for first in range(sums.size):
            for second in range(first + 1, sums.size):
                scores[row, second if values[row, pair] < 0 else first] += 1
                sums[first] += values[row, pair]
                sums[second] -= values[row, pair]
                pair += 1
        for k in range(sums.size):
            scores[row, k] += sums[k] / (3 * (abs(sums[k]) + 1))
            sums[k] = 0.0


class CpuExpansion:
    def __init__(
        self, vectors: Matrix, kernel: Kernel, shift: Floats | None, coef: sp.csr_array, intercept: Floats, threads: int
    ) -> None:
        self._kernel, self._shift, self._intercept, self._threads = kernel, shift, intercept, threads
        self._functions = coef.shape[1]
        self._weights: tuple[Counts, Indices, Floats] | None = None
        products = self._functions * (
            vectors.nnz / max(coef.shape[0], 1) / tuning.WEIGHT_COST if sp.issparse(vectors) else 1
        )
        if kernel.kind == Kind.LINEAR and products < coef.shape[0]:
            vectors, coef = weighted_sums(coef, vectors), sp.csr_array(sp.identity(self._functions))
            if sp.issparse(vectors):
                self._numbering = (
                    Numbering(vectors.indices) if worth_renumbering(vectors.shape[1], vectors.nnz) else None
                )
                table = (self._numbering.applied_to(vectors) if self._numbering else vectors).T.tocsr()
                self._weights = table.indptr.astype(np.int64), table.indices.astype(np.int32), table.data
                vectors, coef = vectors[:0], coef[:0]
        self._by_function = coef.T
        self._coef = coef.toarray().reshape(-1) if self._functions == 1 else coef.data
        self._entries = coef.indptr.astype(np.int64), coef.indices.astype(np.int32)
        if kernel.kind == Kind.PRECOMPUTED:
            self._vectors, self._source_rows = None, np.array(vectors, np.int32)
        else:
            self._vectors = CpuRows(vectors, kernel, shift, room=sys.maxsize)
            self._source_rows = np.arange(coef.shape[0], dtype=np.int32)
            sizes = abs(coef).T
            self._total_size, self._total_norm = sizes @ np.ones(coef.shape[0]), sizes @ self._vectors.data.norms

    def evaluate(self, X: Matrix, precision: Precision = np.float64) -> Floats:
        return self._by_blocks(X, lambda rows, pool: self._values(rows, self._usable(precision, rows), pool))

    def class_scores(self, X: Matrix, n_classes: int, precision: Precision = np.float64) -> Floats:
        def score(rows: CpuRows, pool: Pool) -> Floats:
            scores = np.zeros((rows.count, n_classes))
            _score_classes(self._values(rows, self._usable(precision, rows), pool), np.zeros(n_classes), scores)
            return scores

        return self._by_blocks(X, score)

    def vote(self, X: Matrix, n_classes: int) -> Indices:
        return self._by_blocks(X, lambda rows, pool: self._vote(rows, n_classes, pool, self._worth_screening(rows)))

    def _float32_error(self, rows: CpuRows) -> ErrorBound | None:
        if self._vectors is None or self._kernel.kind == Kind.LINEAR:  # one value a function: nothing to save
            return None
        largest_norm = max(rows.largest_norm, self._vectors.largest_norm)
        return self._kernel.float32_error(largest_norm, self._vectors.depth, tuning.SUM_RUN)

    def _usable(self, precision: Precision, rows: CpuRows) -> Precision:
        return np.float32 if precision == np.float32 and self._float32_error(rows) else np.float64

    def _worth_screening(self, rows: CpuRows) -> bool:
        return (rows.count + tuning.PACK_COST) * self._source_rows.size * rows.value_cost > tuning.THREAD_WORK

    def _vote(self, rows: CpuRows, n_classes: int, pool: Pool, screen: bool) -> Indices:
        constant = per_norm = np.zeros(self._functions)
        precision: Precision = np.float64
        if screen and (bound := self._float32_error(rows)):
            precision, per_norm = np.float32, bound.per_norm * self._total_size
            constant = bound.constant * self._total_size + bound.per_norm * self._total_norm
            if np.median(constant + per_norm * rows.data.norms.mean()) > tuning.SCREENING_ERROR:
                return self._vote(rows, n_classes, pool, screen=False)
        winner, tally = np.empty(rows.count, np.int32), np.empty((2, n_classes), np.int32)
        _elect(self._values(rows, precision, pool), rows.data.norms, constant, per_norm, tally, winner)
        if precision == np.float32 and (doubtful := np.flatnonzero(winner < 0)).size:
            winner[doubtful] = self._vote(self._prepare(rows.source[doubtful]), n_classes, pool, screen=False)
        return winner

    def _prepare(self, X: Matrix) -> CpuRows:
        return CpuRows(X, self._kernel, self._shift, compress=bool(self._vectors and self._vectors.data.sparse))

    def _by_blocks(self, X: Matrix, compute: Callable[[CpuRows, Pool], NDArray[Any]]) -> NDArray[Any]:
        count = X.shape[0]
        step = max(tuning.PANEL, tuning.PREDICTION_VALUES // (self._functions + X.size // max(count, 1)))
        with closing(Pool(self._threads)) as pool:
            if count <= step:
                return compute(self._prepare(X), pool)
            return np.concatenate([compute(self._prepare(X[i : i + step]), pool) for i in range(0, count, step)])

    def _values(self, rows: CpuRows, precision: Precision, pool: Pool) -> Floats:
        values, vectors = np.zeros((rows.count, self._functions)), self._vectors
        every_row = np.arange(rows.count, dtype=np.int32)
        if self._weights:
            data = renumbered(rows.data, self._numbering) if self._numbering else rows.data
            workers = pool.workers_for(data.columns.size * self._functions * linear.TERM_COST, rows.count)
            pool.run(linear.apply_weights, workers, data, *self._weights, values, items=rows.count)
        elif (
            vectors
            and not vectors.data.sparse
            and rows.count <= tuning.FEW_SOURCES
            and vectors.data.width >= tuning.LONG_ROW
        ):
            # The rows become the sources, and the time goes into reading the vectors once.
            multiplier = Multiplier(rows, vectors, precision, pool)
            values[:] = (self._by_function @ multiplier.matrix(every_row, self._source_rows).T).T
        else:
            multiplier = Multiplier(vectors or rows, rows, precision, pool, self._functions)
            jobs = single_job(self._source_rows, every_row)
            if self._functions == 1:
                multiplier.sum(jobs, self._coef, values.reshape(-1))
            else:
                multiplier.sum_many(jobs, *self._entries, self._coef, values.reshape(-1))
        values += self._intercept
        return values
