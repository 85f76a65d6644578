"""A model's outputs on given rows, whether a device computes them or a search has them already."""

from typing import Any, NamedTuple

import numpy as np

from gpusvm.backends.arrays import to_host
from gpusvm.backends.numpy_votes import class_scores, winners
from gpusvm.backends.protocol import Counts, Expansion, Floats, Indices, Matrix, Precision

DENSE_VALUES = 1 << 23  # of sparse rows, made dense at a time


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


class KnownValues(NamedTuple):
    """Serves as an `Expansion` on one X, whose values the solver has already found. It takes row numbers."""

    X: Any
    values: Floats

    def evaluate(self, rows: Counts, precision: Precision = np.float64) -> Floats:
        return self.values[rows]

    def vote(self, rows: Counts, n_classes: int) -> Indices:
        return winners(self.values[rows], n_classes)

    def class_scores(self, rows: Counts, n_classes: int, precision: Precision = np.float64) -> Floats:
        return class_scores(self.values[rows], n_classes)
