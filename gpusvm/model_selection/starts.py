"""The solutions of a search so far, of which the nearest starts the next fit.

It may be another fold's, and so know this one's held-out rows. That leaks nothing: a start only shortens the way to an
optimum that the training rows alone determine.
"""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.kernel import Kernel
from gpusvm.backends.protocol import Counts, Floats
from gpusvm.fitting.functions import renumbered

# Distances, where a factor of e in C is 1.
OTHER_FOLD = 1.0
FARTHEST = 3.0
KEPT = 512
KEPT_VALUES = 1 << 23


class Solved(NamedTuple):
    place: Floats
    fold: int
    coef: sp.csr_array  # (functions, rows of the search's X)


def place_of(svm: Any, kernel: Kernel) -> Floats:
    penalty = np.log(min(getattr(svm, "C", 1.0), 1e12)), 2 * np.log(getattr(svm, "nu", 1.0))
    used = {name: getattr(kernel, name) for name in kernel.description.parameters}
    gamma = np.log(max(used.get("gamma", 1.0), 1e-300))
    tube = np.log(getattr(svm, "epsilon", 0.0) + 1e-9) / 2
    squared = FARTHEST * (getattr(svm, "loss", "") == "squared_hinge")
    return np.array([*penalty, gamma, tube, squared, used.get("degree", 0), np.arcsinh(used.get("coef0", 0))])


class Starts:
    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._solved = deque[Solved]()
        self._values = 0

    def note(self, place: Floats, fold: int, coef: sp.csr_array, source: Counts) -> None:
        """`source` has the number of each of the coefficients' rows."""
        coef = renumbered(coef, source, self._rows)
        self._solved.append(Solved(place, fold, coef))
        self._values += coef.nnz
        while len(self._solved) > KEPT or (self._values > KEPT_VALUES and len(self._solved) > 1):
            self._values -= self._solved.popleft().coef.nnz

    def nearest(self, place: Floats, fold: int, functions: int, source: Counts) -> sp.csr_array | None:
        """The coefficients of these rows, or None if a start from nothing is as good."""
        alike = [solved for solved in self._solved if solved.coef.shape[0] == functions]
        if not alike:
            return None
        distances = np.abs(np.array([solved.place for solved in alike]) - place).sum(axis=1)
        distances += OTHER_FOLD * np.array([solved.fold != fold for solved in alike])
        return alike[distances.argmin()].coef[:, source] if distances.min() <= FARTHEST else None
