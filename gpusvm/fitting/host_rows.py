"""Rows that stay on the host, and visit a device a piece at a time."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.columns import weighted_sums
from gpusvm.backends.kernel import Kernel, Kind
from gpusvm.backends.numpy_values import largest_size
from gpusvm.backends.protocol import Backend, Floats, Indices, Matrix, Precision
from gpusvm.backends.rounding import suit_float32
from gpusvm.fitting import inputs
from gpusvm.solver.blocks import FarRows
from gpusvm.solver.control import Control
from gpusvm.solver.problem import Problem, Solution

BLOCK_SHARE = 0.7  # of a GPU's free memory, for a block's rows and state. The rest is for stored values and the finish.
LEAST_ROWS = 16  # of a block
HOST_VALUES = 1 << 22  # of a precomputed kernel, read at a time

Solve = Callable[[Matrix, Problem, float, int | None, Control], tuple[Solution, bool]]


class HostRows(FarRows):
    """The `FarRows` of a GPU that can't hold X. Its blocks are as large as the GPU holds."""

    def __init__(
        self, X: Matrix, kernel: Kernel, shift: Floats | None, backend: Backend, capacity: int, solve: Solve
    ) -> None:
        self._X = X
        self._pieces = Pieces(backend, kernel, capacity)
        self._solve = solve
        self.kernel = kernel
        self.capacity = capacity
        if kernel.kind == Kind.PRECOMPUTED:
            self.largest_norm = largest_size(X)
        else:
            self.largest_norm = largest_norm(X, kernel, shift, backend, capacity)

    def block_size(self, variables: int) -> int:
        return self.capacity

    def solved(self, rows: Indices, problem: Problem, tol: float, steps: int, deadline: float) -> tuple[Solution, bool]:
        X = inputs.on_rows(self._X, rows, self.kernel.kind)
        return self._solve(X, problem, tol, steps, Control(deadline=deadline))

    def sums(self, sources: Indices, coef: Floats, targets: Indices, precision: Precision) -> tuple[Floats, Floats]:
        if self.kernel.kind != Kind.PRECOMPUTED:
            sums, errors = self._pieces.sums(self._X, sources, coef, self._X, targets, precision)
            return sums, errors
        # The host reads each value in less time than it would take to send it.
        sums = np.zeros(targets.size)
        step = max(HOST_VALUES // targets.size, 1)
        for first in range(0, sources.size, step):
            sums += np.einsum(
                "j,ji", coef[first : first + step], self._X[np.ix_(sources[first : first + step], targets)]
            )
        return sums, np.zeros(targets.size)

    def close(self) -> None:
        """It holds nothing on the device between calls."""


def rows_that_fit(backend: Backend, X: Matrix, most: int, is_square: bool = False) -> int:
    """For one problem on a GPU, if they are like X's."""
    room = BLOCK_SHARE * backend.free_bytes()
    count = most
    while count:
        some = X[:count, :count] if is_square else X[:count]
        if backend.least_bytes(some) * count / some.shape[0] + backend.problem_bytes(count) <= room:
            break
        count = count * 7 // 8
    return count


def largest_norm(X: Matrix, kernel: Kernel, shift: Floats | None, backend: Backend, step: int) -> float:
    norms = []
    for first in range(0, X.shape[0], step):
        with closing(inputs.prepared_rows(X[first : first + step], backend, kernel, shift)) as rows:
            norms.append(rows.largest_norm)
    return max(norms)


class Pieces(NamedTuple):
    """Sums on a device that gets so many rows at a time, or fewer if its memory runs out."""

    backend: Backend
    kernel: Kernel
    most_rows: int

    def sums(
        self, source_X: Matrix, sources: Any, coef: Floats, target_X: Matrix, targets: Any, precision: Precision
    ) -> Floats:
        """See `Backend.sums`, whose two results are the two lines of this one."""
        totals = np.zeros((2, targets.size))
        for places in np.array_split(np.arange(sources.size), -(-sources.size // (self.most_rows // 2))):
            vectors, weights = source_X[sources[places]], coef[places]
            if self.kernel.kind == Kind.LINEAR:  # Σⱼ coefⱼ·xⱼ·x = w·x, which is cheap in float64
                vectors = weighted_sums(sp.csr_array(weights[:, None]), vectors)
                weights, precision = np.ones(1), np.float64
            step = self.most_rows - weights.size
            for first in range(0, targets.size, step):
                some = slice(first, first + step)
                totals[:, some] += self._at_once(vectors, weights, target_X[targets[some]], precision)
        return totals

    def _at_once(self, vectors: Matrix, coef: Floats, X: Matrix, precision: Precision) -> Floats:
        both = inputs.stacked([vectors, X])
        try:
            with closing(self.backend.rows(both, self.kernel, inputs.shift_for(vectors, self.kernel))) as rows:
                suits = rows.float32_error is not None and suit_float32(np.abs(coef).sum(keepdims=True))
                return np.array(self.backend.sums(rows, coef, precision if suits else np.float64))
        except MemoryError:
            if self.most_rows <= 2:
                raise
        self.backend.release()
        smaller = self._replace(most_rows=max(both.shape[0] // 2, 2))
        return smaller.sums(vectors, np.arange(coef.size), coef, X, np.arange(X.shape[0]), precision)
