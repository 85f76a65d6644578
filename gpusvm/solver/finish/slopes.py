"""The gradient less its group's level, kept up to date on the host while the active-set method moves β."""

import numpy as np

from gpusvm.backends.protocol import Algebra, Counts, Floats, Precision
from gpusvm.solver.finish.single_problem import SingleProblem

# The watched variables are those closest to violating: so many for each that is unsettled, and so many more.
WATCHED_SHARE = 1.5
WATCHED_EXTRA = 100


class Slopes:
    """It follows each move on the watched variables. The others catch up when `refresh` is called."""

    def __init__(self, algebra: Algebra, problem: SingleProblem, beta: Floats, gradient: Floats) -> None:
        self._algebra = algebra
        self._problem = problem
        self.values = problem.slope(beta, gradient)
        self._pending = np.zeros(beta.size)  # the move that the others haven't seen
        self._choose(beta)

    def follow(self, moved: Counts, step: Floats, precision: Precision) -> None:
        self.values[self._watched] -= self._algebra.product(self._part.row, self._problem.row[moved], step, precision)
        self.values[moved] -= self._problem.diagonal[moved] * step
        self._pending[moved] += step

    def refresh(self, beta: Floats, precision: Precision) -> None:
        row = self._problem.row
        moved = np.flatnonzero(self._pending)
        rows, of_variable = np.unique(row[self._others], return_inverse=True)
        self.values[self._others] -= self._algebra.product(rows, row[moved], self._pending[moved], precision)[
            of_variable
        ]
        self._pending[:] = 0
        self._choose(beta)

    def gap(self, beta: Floats) -> float:
        """Among the watched variables."""
        return self._part.gap(beta[self._watched], self.values[self._watched])

    def unsettled(self, beta: Floats) -> Counts:
        return self._watched[self._part.unsettled(beta[self._watched], self.values[self._watched])]

    def _choose(self, beta: Floats) -> None:
        problem = self._problem
        count = int(WATCHED_SHARE * problem.unsettled(beta, self.values).size) + WATCHED_EXTRA
        watched = problem.closest_to_violating(beta, self.values, count)
        self._watched = np.flatnonzero(watched)
        self._others = np.flatnonzero(problem.movable & ~watched)
        self._part = problem.part(self._watched)
