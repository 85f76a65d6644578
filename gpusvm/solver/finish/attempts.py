"""The second-order finish: where SMO crawls, solve for the unsettled variables directly.

`forecast` says when that pays. The methods only propose points, and the wave's certificate judges each one.
"""

from contextlib import closing
from functools import cache

import numpy as np

from gpusvm.backends.protocol import Algebra, Backend, Batch, Floats, Progress, Rows, Wave
from gpusvm.backends.threads import one_blas_thread
from gpusvm.solver.control import Control
from gpusvm.solver.finish.active_set import ActiveSet
from gpusvm.solver.finish.forecast import Allowance, Forecast
from gpusvm.solver.finish.interior import InteriorPoint
from gpusvm.solver.finish.single_problem import SingleProblem
from gpusvm.solver.stages import Stages

# A problem is first looked at after so many steps, and again whenever they have grown by this factor.
FIRST_LOOK = 10_000
LOOK_GROWTH = 1.2
# They must grow by this much more after a method has run, so that failures take a bounded share of the time ...
RETRY_GROWTH = 1.7
# ... and by this much more after one has broken down.
BREAKDOWN_GROWTH = 4
# SMO goes on after these: an indefinite kernel (LinAlgError is a ValueError), whatever NumPy makes of values that have
# diverged, and less memory than was planned for.
BREAKDOWNS = ValueError, ArithmeticError, IndexError, MemoryError


class CertifiedPoint:
    """Where a problem's proposals are judged. `beta`, `gradient` and `unsolved` are those of the last certificate."""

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


class Finish:
    def __init__(self, backend: Backend, rows: Rows, batch: Batch, stages: Stages, room: int, control: Control) -> None:
        """`room` is the bytes that it and the kernel cache may take."""
        self._backend = backend
        self._rows = rows
        self._batch = batch
        self._stages = stages
        self._room = room
        self._control = control
        self._next_look = np.full(batch.offsets.size - 1, float(FIRST_LOOK))
        self._forecasts: dict[int, Forecast] = {}

    def review(self, wave: Wave, progress: Progress, step_seconds: float | None = None) -> None:
        """Between rounds: finish the problems for which that has become the cheaper way. See `Forecast.note`."""
        if not (due := progress.steps >= self._next_look).any():
            return
        stages = self._stages
        self._next_look[due] = LOOK_GROWTH * progress.steps[due]
        due &= stages.unfinished & ~stages.at_step_limit & (progress.gap > stages.goal)
        algebra = self._backend.algebra(self._rows, self._room, self._control.deadline) if due.any() else None
        if algebra is None:
            return
        with closing(algebra), np.errstate(all="ignore"):
            snapshot = cache(wave.snapshot)  # which a GPU must copy
            for k in np.flatnonzero(due).tolist():
                forecast = self._forecast(k)
                forecast.note(progress, k, stages.goal[k], step_seconds)
                if forecast.ends_soon(algebra):
                    continue
                own = self._own(k)
                census = SingleProblem.of(self._batch, own).census(*(values[own] for values in snapshot()))
                allowance = forecast.allowance(algebra, census)
                if allowance.rank or allowance.face:
                    self.attempt(wave, algebra, k, allowance)
                    wave.resume(progress.running, stages.goal, stages.step_limit, stages.precision)

    def attempt(self, wave: Wave, algebra: Algebra, k: int, allowance: Allowance) -> int:
        """Try the allowed methods on problem k. Returns the number of factorisations."""
        stages = self._stages
        problem = SingleProblem.of(self._batch, self._own(k))
        check_time = self._control.check_time
        point = CertifiedPoint(wave, algebra, stages, problem, k, self._own(k))
        goal = float(stages.goal[k])
        interior = InteriorPoint(algebra, problem, check_time)
        active_set = ActiveSet(algebra, self._rows, problem, stages.precision, check_time)
        try:
            with one_blas_thread():
                # 1. Where K has low rank, the interior-point method solves the whole problem.
                low_rank = allowance.rank > 0 and interior.prepare(allowance.rank)
                if not (low_rank or allowance.face):
                    return 0
                point.certify(stages.far)
                if low_rank and point.unsolved:
                    point.offer(interior.improved(point.beta, point.gradient, goal, stages.norm_limits[k]))
                # The allowance went by the running gradient, which is stale where it was shrunk.
                allowance = self._forecast(k).allowance(algebra, problem.census(point.beta, point.gradient))
                # 2. The active-set method takes any rank, and is quick where it converges.
                while allowance.face and point.unsolved:
                    beta = active_set.improved(point.beta, point.gradient, goal, allowance.face, allowance.work)
                    if not point.offer(beta):
                        break
        except BREAKDOWNS:
            if not point.sound:
                raise
            self._next_look[k] *= BREAKDOWN_GROWTH
        factorisations = interior.factorisations + active_set.factorisations
        self._next_look[k] *= RETRY_GROWTH if factorisations else 1
        return factorisations

    def _forecast(self, k: int) -> Forecast:
        if k not in self._forecasts:
            self._forecasts[k] = Forecast(SingleProblem.of(self._batch, self._own(k)), self._batch.row.size)
        return self._forecasts[k]

    def _own(self, k: int) -> slice:
        return slice(self._batch.offsets[k], self._batch.offsets[k + 1])
