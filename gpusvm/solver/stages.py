"""What happens between certificates: which problems go on, for how long, and in which precision."""

import numpy as np

from gpusvm.backends.protocol import Batch, Certificate, Counts, Floats, Mask, Precision, Rows, Wave
from gpusvm.backends.rounding import FLOAT32_RANGE
from gpusvm.solver.problem import Problem, exceeds_norm_limit

# Aiming a little under `tol` leaves room for the float32 error that the certificate will uncover.
GOAL_SHARE = 0.9
# Float64 takes over once a typical row's worst-case error, times the largest coefficient, is this share of p's scale.
FLOAT32_NOISE = 0.05
# On so few rows float64 costs next to nothing, and gives textbook problems their textbook numbers.
FLOAT64_ROWS = 512
# A stage ends with a certificate after this many steps, or as many as came before it.
STAGE_STEPS = 20_000
STAGE_STEPS_PER_VARIABLE = 50
# No problem takes more steps than this, so that an ill-scaled one ends with a warning.
MOST_STEPS = 100_000_000
MOST_STEPS_PER_VARIABLE = 2_000
# After so many stages in a row without progress, float64 takes over; after as many again, a problem is given up.
PATIENCE = 3
# Where float32 shows a gap of so many times `tol`, the rounds resume without asking float64.
FAR = 10


class Stages:
    def __init__(self, rows: Rows, batch: Batch, tol: float, max_steps: int | None, problems: list[Problem]) -> None:
        self._batch = batch
        self.sizes = sizes = batch.offsets[1:] - batch.offsets[:-1]
        counts = [problem.spans.count for problem in problems]
        self.norm_limits = np.array([problem.norm_limit for problem in problems]).repeat(counts)
        self.tol = tol * np.array([problem.tol_share for problem in problems]).repeat(counts)
        self._stage_steps = np.maximum(STAGE_STEPS, STAGE_STEPS_PER_VARIABLE * sizes)
        default = np.maximum(MOST_STEPS, MOST_STEPS_PER_VARIABLE * sizes)
        self.max_steps = default if max_steps is None else np.full(sizes.size, max_steps)
        self._best_gap = np.full(sizes.size, np.inf)
        self._best_objective = np.full(sizes.size, -np.inf)
        self._idle = np.zeros(sizes.size, np.int64)
        self.precision: Precision = np.float32 if _suits_float32(rows, batch) else np.float64
        self._float32_limit = _float32_limit(rows, batch) if self.precision == np.float32 else 0.0
        self.goal: Floats = GOAL_SHARE * self.tol
        self.step_limit: Counts = np.minimum(self._stage_steps, self.max_steps)
        self.unfinished: Mask = np.ones(sizes.size, np.bool_)
        self.steps: Counts = np.zeros(sizes.size, np.int64)
        self.certificate = Certificate(*np.full((2, sizes.size), np.nan))  # holds for those that are finished

    @property
    def at_step_limit(self) -> Mask:
        return self.steps >= self.max_steps

    @property
    def far(self) -> float:
        """The gap above which the next certificate needn't be exact. One that may be a problem's last must be."""
        may_end = self.precision == np.float64 or (self.unfinished & self.at_step_limit).any()
        return np.inf if may_end else FAR * float(self.tol.max())

    def outgrows_float32(self, wave: Wave) -> bool:
        """Between rounds: turn to float64 if the coefficients have grown so large that float32's rounding swamps g.

        C can't foretell that, since the coefficients of separable data stay far below it.
        """
        if self.precision == np.float64 or np.isinf(self._float32_limit):
            return False
        if np.abs(wave.snapshot()[0]).max() > self._float32_limit:
            self.precision = np.float64
        return self.precision == np.float64

    def review(self, certificate: Certificate, wave: Wave) -> None:
        self.certificate, (gap, objective), steps = certificate, certificate, self.steps
        self.unfinished &= (gap > self.tol) & ~self.at_step_limit
        if not self.unfinished.any():
            return
        # A stage that was cut short progresses by its objective. One that believed it had converged must halve the gap.
        gained = objective - self._best_objective > 1e-13 * np.abs(objective)
        judged_by_objective = (steps >= self.step_limit) | (self.precision == np.float64)
        progressed = (gap < self._best_gap / 2) | (gained & judged_by_objective)
        self._idle = np.where(progressed, 0, self._idle + 1)
        if self.precision == np.float32 and (self.unfinished & ((self._idle >= PATIENCE) | ~gained)).any():
            self.precision = np.float64
            self._idle[:] = 0
        self.unfinished &= self._idle < PATIENCE
        self._best_gap, self._best_objective = np.fmin(gap, self._best_gap), np.fmax(objective, self._best_objective)
        self.step_limit = np.minimum(steps + np.maximum(self._stage_steps, steps), self.max_steps)
        self._give_up_on_unbounded(wave)

    def is_unbounded(self, k: int, beta: Floats, gradient: Floats) -> bool:
        linear = self._batch.linear[self._batch.offsets[k] : self._batch.offsets[k + 1]]
        return exceeds_norm_limit(linear, beta, gradient, self.norm_limits[k])

    def _give_up_on_unbounded(self, wave: Wave) -> None:
        if (limited := np.flatnonzero(self.unfinished & np.isfinite(self.norm_limits))).size:
            (beta, gradient, _) = wave.solution()
            offsets = self._batch.offsets
            for k in limited.tolist():
                own = slice(offsets[k], offsets[k + 1])
                self.unfinished[k] = not self.is_unbounded(k, beta[own], gradient[own])


def _suits_float32(rows: Rows, batch: Batch) -> bool:
    if rows.float32_error is None or rows.count <= FLOAT64_ROWS:
        return False
    # Rounding can make a nearly singular K indefinite, so a box, D or a start must set the size of the coefficients.
    is_limited = np.isfinite(batch.upper - batch.lower).all() or batch.diagonal.any() or batch.beta.any()
    return bool(is_limited) and 1 / FLOAT32_RANGE < _scale(batch) < FLOAT32_RANGE


def _float32_limit(rows: Rows, batch: Batch) -> float:
    """The largest coefficient that float32 serves, or infinity if none can be larger."""
    assert rows.float32_error is not None
    allowed = FLOAT32_NOISE * _scale(batch)
    box = float((batch.upper - batch.lower).max())
    typical_error = rows.float32_error.at_most(rows.median_norm)
    return allowed / typical_error if typical_error and box * typical_error > allowed else np.inf


def _scale(batch: Batch) -> float:
    return float(np.abs(batch.linear).max()) or 1.0
