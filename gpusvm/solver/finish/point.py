"""One problem's place in a wave while a second-order method works on it: where proposals are judged."""

import numpy as np

from gpusvm.backends.protocol import Algebra, Floats, Wave
from gpusvm.solver.finish.single_problem import SingleProblem
from gpusvm.solver.stages import Stages


class CertifiedPoint:
    """`beta`, `gradient` and `unsolved` are those of the last certificate."""

    def __init__(
        self, wave: Wave, algebra: Algebra, stages: Stages, problem: SingleProblem, k: int, own: slice
    ) -> None:
        self._wave = wave
        self._algebra = algebra
        self._stages = stages
        self._problem = problem
        self._k = k
        self._own = own
        self.sound = True  # False if a certificate broke off, which leaves the wave's anchor half moved

    def certify(self, far: float = np.inf) -> None:
        stages = self._stages
        k = self._k
        self.sound = False
        gap = self._wave.certify(np.arange(stages.goal.size) == k, far).gap[k]
        self.sound = True
        self.beta, self.gradient, _ = (values[self._own].copy() for values in self._wave.solution())
        self.unsolved = bool(gap > stages.goal[k])
        if self.unsolved and stages.is_unbounded(k, self.beta, self.gradient):
            self.unsolved = False
            stages.step_limit[k] = stages.steps[k]  # The stage ends, and its review gives up.

    def offer(self, beta: Floats | None) -> bool:
        """Move to a feasible β and certify it, if it raises the objective.

        That is settled first. A visit to a wild point would leave its rounding errors in the anchor's gradient.
        """
        if beta is None or not 0 < self._rise(beta) < np.inf:
            return False
        self._move(beta)
        try:
            self.certify()
        except (TimeoutError, KeyboardInterrupt):
            self._move(self.beta)  # which the running gradient still belongs to
            raise
        return True

    def _rise(self, beta: Floats) -> float:
        """From the move alone, since the difference of two objectives would lose a small one."""
        problem = self._problem
        moved = np.flatnonzero(beta != self.beta)
        move = (beta - self.beta)[moved]
        rows = problem.row[moved]
        bend = self._algebra.product(rows, rows, move, np.float64) + problem.diagonal[moved] * move
        return float(move @ (problem.slope(self.beta, self.gradient)[moved] - bend / 2))

    def _move(self, beta: Floats) -> None:
        whole = self._wave.snapshot()[0].copy()
        whole[self._own] = beta
        self._wave.move_to(whole)
