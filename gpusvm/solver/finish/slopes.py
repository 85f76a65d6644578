"""The gradient less its group's level, kept up to date on the host while the active-set method moves β."""

import numpy as np

from gpusvm.backends.protocol import Algebra, Counts, Floats, Precision
from gpusvm.solver.finish.single_problem import Program

# The near variables are those closest to violating: so many for each that is unsettled, and so many more.
NEAR_SHARE, NEAR_EXTRA = 1.5, 100


class Slopes:
    """It follows each move on the near variables. The far ones catch up when `refresh` is called."""

    def __init__(self, algebra: Algebra, program: Program, beta: Floats, gradient: Floats) -> None:
        self._algebra, self._program = algebra, program
        self.values = program.slope(beta, gradient)
        self._pending = np.zeros(beta.size)  # the move that the far ones haven't seen
        self._choose(beta)

    def follow(self, moved: Counts, step: Floats, precision: Precision) -> None:
        self.values[self._near] -= self._algebra.product(self._part.row, self._program.row[moved], step, precision)
        self.values[moved] -= self._program.diagonal[moved] * step
        self._pending[moved] += step

    def refresh(self, beta: Floats, precision: Precision) -> None:
        row, moved = self._program.row, np.flatnonzero(self._pending)
        rows, of_variable = np.unique(row[self._far], return_inverse=True)
        self.values[self._far] -= self._algebra.product(rows, row[moved], self._pending[moved], precision)[of_variable]
        self._pending[:] = 0
        self._choose(beta)

    def gap(self, beta: Floats) -> float:
        """Among the near variables."""
        return self._part.gap(beta[self._near], self.values[self._near])

    def unsettled(self, beta: Floats) -> Counts:
        return self._near[self._part.unsettled(beta[self._near], self.values[self._near])]

    def _choose(self, beta: Floats) -> None:
        program = self._program
        count = int(NEAR_SHARE * program.unsettled(beta, self.values).size) + NEAR_EXTRA
        near = program.nearest(beta, self.values, count)
        self._near, self._far = np.flatnonzero(near), np.flatnonzero(program.movable & ~near)
        self._part = program.part(self._near)
