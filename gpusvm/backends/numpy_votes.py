"""The votes of pairs of classes, by NumPy. `Expansion` in `protocol.py` defines the results."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.arrays import to_host
from gpusvm.backends.protocol import Counts, Expansion, Floats, Indices, Matrix, Precision

HELD_VALUES = 1 << 21  # decision values at a time


def pairs_of(n_classes: int) -> tuple[Counts, Counts]:
    """Each pair's first class and its second. `np.triu_indices` takes longer than a small prediction."""
    places = np.arange(n_classes)
    first, second = (places[:, None] < places).nonzero()
    return first, second


def winners(values: Floats, n_classes: int) -> Indices:
    return _by_class(values > 0, ~(values > 0), n_classes).argmax(axis=1).astype(np.int32)


def class_scores(values: Floats, n_classes: int) -> Floats:
    sums = _by_class(values, -values, n_classes)
    return _by_class(~(values < 0), values < 0, n_classes) + sums / (3 * (np.abs(sums) + 1))


def _by_class(for_first: NDArray[Any], for_second: NDArray[Any], n_classes: int) -> Floats:
    """Each class's total of what the pairs give to their first and their second class."""
    totals = np.zeros((len(for_first), n_classes))
    pair = 0
    for first in range(n_classes - 1):
        own = slice(pair, pair := pair + n_classes - 1 - first)
        totals[:, first] += for_first[:, own].sum(axis=1)
        totals[:, first + 1 :] += for_second[:, own]
    return totals


class VotesOnHost(Expansion):
    """For an `Expansion` that only gives its values."""

    def vote(self, X: Matrix, n_classes: int) -> Indices:
        return np.concatenate([winners(values, n_classes) for values in self._in_blocks(X, n_classes)])

    def class_scores(self, X: Matrix, n_classes: int, precision: Precision = np.float64) -> Floats:
        return np.concatenate([class_scores(values, n_classes) for values in self._in_blocks(X, n_classes)])

    def _in_blocks(self, X: Matrix, n_classes: int) -> Iterator[Floats]:
        step = max(HELD_VALUES // (n_classes * (n_classes - 1) // 2), 1)
        for first in range(0, max(X.shape[0], 1), step):
            yield to_host(self.evaluate(X[first : first + step]))
