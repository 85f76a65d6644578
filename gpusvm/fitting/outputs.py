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

    def values(self) -> Any:
        """Shaped (rows, functions)."""
        return self.expansion.evaluate(self.rows, self.precision)

    def class_scores(self, classes: int) -> Any:
        return self.expansion.class_scores(self.rows, classes, self.precision)

    def winners(self, classes: int) -> Indices:
        """Of the pairs' vote, which is exact whatever the precision."""
        return to_host(self.expansion.vote(self.rows, classes))

    def in_parts(self, size: int) -> list["Outputs"]:
        count = self.rows.shape[0]
        if count <= size:
            return [self]
        return [self._replace(rows=self.rows[first : first + size]) for first in range(0, count, size)]


class KnownValues(NamedTuple):
    """Stands in for an `Expansion` on one X, whose values the solver has already found. It takes row numbers."""

    X: Any
    values: Floats

    def evaluate(self, rows: Counts, precision: Precision = np.float64) -> Floats:
        return self.values[rows]

    def vote(self, rows: Counts, n_classes: int) -> Indices:
        return winners(self.values[rows], n_classes)

    def class_scores(self, rows: Counts, n_classes: int, precision: Precision = np.float64) -> Floats:
        return class_scores(self.values[rows], n_classes)


class Densifying(NamedTuple):
    """An `Expansion` of dense vectors that takes sparse rows, a block at a time."""

    dense: Expansion

    def evaluate(self, X: Matrix, precision: Precision = np.float64) -> Floats:
        return _in_dense_blocks(self.dense.evaluate, X, precision)

    def vote(self, X: Matrix, n_classes: int) -> Indices:
        return _in_dense_blocks(self.dense.vote, X, n_classes)

    def class_scores(self, X: Matrix, n_classes: int, precision: Precision = np.float64) -> Floats:
        return _in_dense_blocks(self.dense.class_scores, X, n_classes, precision)


def _in_dense_blocks(method: Any, X: Matrix, *arguments: Any) -> Any:
    step = max(DENSE_VALUES // X.shape[1], 1)
    return np.concatenate([method(X[k : k + step].toarray(), *arguments) for k in range(0, X.shape[0], step)])
