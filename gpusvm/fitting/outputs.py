"""A model's outputs on given rows, whether a device computes them or a search has them already."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.arrays import to_host
from gpusvm.backends.numpy_votes import VotesOnHost
from gpusvm.backends.protocol import Counts, Expansion, Floats, Indices, Matrix, Precision

DENSE_VALUES = 1 << 23  # of sparse rows, made dense at a time
READ_VALUES = 1 << 17  # of a precomputed kernel at a time, which stay in the processor's cache


class Outputs(NamedTuple):
    """Nothing is computed until it is asked for. Values and scores are on the device that holds the rows."""

    expansion: Expansion
    rows: Matrix
    precision: Precision
    densifies: bool = False  # The rows are sparse, and the model's vectors are dense.

    def values(self) -> Any:
        """Shaped (rows, functions)."""
        return self._of_rows(self.expansion.evaluate, self.precision)

    def class_scores(self, classes: int) -> Any:
        return self._of_rows(self.expansion.class_scores, classes, self.precision)

    def winners(self, classes: int) -> Indices:
        """Of the pairs' vote, which is exact whatever the precision."""
        return to_host(self._of_rows(self.expansion.vote, classes))

    def _of_rows(self, method: Any, *arguments: Any) -> Any:
        X = self.rows
        if not self.densifies:
            return method(X, *arguments)
        step = max(DENSE_VALUES // X.shape[1], 1)
        return np.concatenate([method(X[k : k + step].toarray(), *arguments) for k in range(0, X.shape[0], step)])


@dataclass
class KnownValues(VotesOnHost):
    """Serves as an `Expansion` on one X, whose values the solver has already found. It takes row numbers."""

    X: Any
    values: Floats

    def evaluate(self, rows: Counts, precision: Precision = np.float64) -> Floats:
        return self.values[rows]


@dataclass
class GivenExpansion(VotesOnHost):
    """For a precomputed kernel on the host."""

    columns: Indices  # of the vectors
    coef: sp.csr_array
    intercept: Floats

    def evaluate(self, X: Matrix, precision: Precision = np.float64) -> Floats:
        step = max(READ_VALUES // max(self.columns.size, 1), 1)
        blocks = (X[first : first + step].take(self.columns, axis=1) for first in range(0, len(X), step))
        return np.add(np.concatenate([block @ self.coef for block in blocks]), self.intercept, order="C")
