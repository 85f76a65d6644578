"""The second-order finish: where SMO crawls, solve for the unsettled variables directly.

`forecast` says when that pays. The methods only propose points, and the wave's certificate judges each one.
"""

from collections import defaultdict
from contextlib import closing
from typing import NamedTuple

import numpy as np

from gpusvm.backends.blas_threads import one_blas_thread
from gpusvm.backends.protocol import Algebra, Backend, Batch, Floats, Progress, Rows, Wave
from gpusvm.solver.active_set import ActiveSet
from gpusvm.solver.control import Control
from gpusvm.solver.forecast import Forecast, Plan
from gpusvm.solver.interior import InteriorPoint
from gpusvm.solver.program import Program
from gpusvm.solver.stages import Stages

# A problem is first looked at after so many steps, and again whenever they have grown by this factor.
FIRST_LOOK, LOOK_GROWTH = 10_000, 1.2
# They must grow by this much more after a method has run, so that failures take a bounded share of the time ...
RETRY_GROWTH = 1.7
# ... and by this much more after one has broken down.
BREAKDOWN_GROWTH = 4


class Point(NamedTuple):
    beta: Floats
    gradient: Floats
    gap: float


class Finish:
    def __init__(self, backend: Backend, rows: Rows, batch: Batch, stages: Stages, room: int, control: Control) -> None:
        """`room` is the bytes that it and the kernel cache may take."""
        self._backend, self._rows, self._batch = backend, rows, batch
        self._stages, self._room, self._control = stages, room, control
        self._next_look = np.full(batch.offsets.size - 1, float(FIRST_LOOK))
        self._forecasts: defaultdict[int, Forecast] = defaultdict(lambda: Forecast(batch.row.size))

    def review(self, wave: Wave, progress: Progress) -> None:
        """Between rounds: finish the problems for which that has become the cheaper way."""
        if not (due := progress.steps >= self._next_look).any():
            return
        stages = self._stages
        self._next_look[due] = LOOK_GROWTH * progress.steps[due]
        due &= stages.unfinished & ~stages.at_step_limit & (progress.gap > stages.target)
        algebra = self._backend.algebra(self._rows, self._room, self._control.deadline) if due.any() else None
        if algebra is None:
            return
        with closing(algebra), np.errstate(all="ignore"):
            beta, gradient = wave.snapshot()
            for k in np.flatnonzero(due).tolist():
                own, forecast = self._own(k), self._forecasts[k]
                forecast.note(progress, k, stages.target[k])
                plan = forecast.plan(algebra, Program.of(self._batch, own), beta[own], gradient[own])
                if plan.rank or plan.active_set_pays:
                    self.attempt(wave, algebra, k, plan)
                    wave.resume(progress.running, stages.target, stages.step_limit, stages.precision)

    def attempt(self, wave: Wave, algebra: Algebra, k: int, plan: Plan) -> int:
        """Try the methods that the plan allows on problem k. Returns the number of factorisations."""
        program, target = Program.of(self._batch, self._own(k)), float(self._stages.target[k])
        interior = InteriorPoint(algebra, program, self._control.check_time)
        active_set = ActiveSet(algebra, self._rows, program, self._stages.precision, self._control.check_time)
        try:
            with one_blas_thread():
                low_rank = plan.rank > 0 and interior.prepare(plan.rank)
                if not (low_rank or plan.active_set_pays):
                    return 0
                point = self._certified(wave, k, wave.snapshot()[0][self._own(k)].copy())
                if low_rank and point.gap > target:
                    point = self._better(wave, k, point, interior.solve(point.beta, target))
                # The plan went by the running gradient, which is stale where it was shrunk.
                plan = self._forecasts[k].plan(algebra, program, point.beta, point.gradient)
                before = None
                while plan.active_set_pays and point.gap > target and point is not before:
                    proposed = active_set.improved(point.beta, point.gradient, target, plan.largest)
                    before, point = point, self._better(wave, k, point, proposed)
        except (np.linalg.LinAlgError, MemoryError):  # an indefinite kernel, or less memory than was planned for
            self._next_look[k] *= BREAKDOWN_GROWTH
        factorisations = interior.factorisations + active_set.factorisations
        self._next_look[k] *= RETRY_GROWTH if factorisations else 1
        return factorisations

    def _better(self, wave: Wave, k: int, old: Point, beta: Floats | None) -> Point:
        """Move to β, and stay there only if the objective has risen."""
        if beta is None or not np.isfinite(beta).all():
            return old
        try:
            new = self._certified(wave, k, beta)
        except (TimeoutError, KeyboardInterrupt):
            self._move(wave, k, old.beta)  # which the running gradient still belongs to
            raise
        # The rise is the move times the mean slope along it. The difference of the objectives would lose a small one.
        slope = Program.of(self._batch, self._own(k)).slope(old.beta, (old.gradient + new.gradient) / 2)
        if (new.beta - old.beta) @ slope > 0:
            return new
        self._certified(wave, k, old.beta)
        return old

    def _certified(self, wave: Wave, k: int, beta: Floats) -> Point:
        self._move(wave, k, beta)
        gap = wave.certify(np.arange(self._next_look.size) == k, self._stages.far).gap[k]
        return Point(beta, wave.solution()[1][self._own(k)].copy(), float(gap))

    def _move(self, wave: Wave, k: int, beta: Floats) -> None:
        whole = wave.snapshot()[0].copy()
        whole[self._own(k)] = beta
        wave.move_to(whole)

    def _own(self, k: int) -> slice:
        return slice(self._batch.offsets[k], self._batch.offsets[k + 1])
