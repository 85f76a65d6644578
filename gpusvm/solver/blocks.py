"""One problem in large blocks, for rows that no one device holds.

A *block* of variables is solved on one device while the others stay fixed. Then every gradient is updated from the rows
that moved, wherever the rows are. That is nearly all of the work. Nothing is shrunk, so each gradient has a known
error, and at the end only those that could decide the gap are computed again in float64.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gpusvm.backends.kernel import Kernel
from gpusvm.backends.protocol import Batch, Certificate, Counts, Floats, Indices, Mask, Precision
from gpusvm.backends.rules import HARMLESS_SHARE, gap_ends
from gpusvm.solver.finish.single_problem import SingleProblem
from gpusvm.solver.problem import Anchor, Problem, Solution, snapped
from gpusvm.solver.stages import GOAL_SHARE, PATIENCE, Stages
from gpusvm.solver.waves import Solver

GAP_SHARE = 0.1  # A block is solved to this share of the gap, or of the first gap if that was smaller,
LEAST_TOL_SHARE = 0.5  # but no further than this share of `tol`.
SIZE_PER_FREE = 3  # A block has so many times the free variables, if a device holds them.
MOSTLY_FREE = 0.5  # If more of what the first block moves stays free, blocks take several times one device's work.


class FarRows(Protocol):
    """Data rows that stay where they are: on a cluster's workers, or on the host of a GPU that can't hold them."""

    kernel: Kernel
    largest_norm: float
    capacity: int  # the rows that one device holds
    float32_error: None = None  # Each sum comes with a bound of its own.

    def block_size(self, variables: int) -> int:
        """The least that pays, for a problem of this size."""

    def solved(self, rows: Indices, problem: Problem, tol: float, steps: int, deadline: float) -> tuple[Solution, bool]:
        """On one device, which gets only these rows. The problem numbers them from 0. Also says if they have cells."""

    def sums(self, sources: Indices, coef: Floats, targets: Indices, precision: Precision) -> tuple[Floats, Floats]:
        """See `Backend.sums`. Both lists of rows rise."""


@dataclass(frozen=True)
class BlockSolver(Solver):
    """Takes its problems one at a time."""

    backend: Any  # None on a cluster
    rows: Any  # `FarRows`

    def bundle_size(self, variables: int) -> int:
        return 1

    def solve(self, problems: Iterable[Problem | Solution]) -> Iterator[Solution]:
        for problem in problems:
            yield from self._in_order([problem])

    def _run(self, problems: list[Problem], batch: Batch, order: Counts | None, stages: Stages, budget: int) -> Anchor:
        ascent = _Ascent(self, problems[0], batch, stages)
        try:
            ascent.run()
        finally:
            if self.control.checkpoint:
                self.control.checkpoint.note(problems[0], ascent.beta)
        self.control.timed_out |= bool(stages.unfinished[0])
        return Anchor(ascent.beta, ascent.gradient, ascent.error)


class _Ascent:
    """One problem's point, with its gradient and a bound on each gradient's error. `stages` takes the certificate."""

    def __init__(self, solver: BlockSolver, stated: Problem, batch: Batch, stages: Stages) -> None:
        self._solver = solver
        self._rows: FarRows = solver.rows
        self._stated = stated
        self._batch = batch
        self._stages = stages
        self._problem = SingleProblem.of(batch, slice(None))
        self._tol = float(stages.tol[0])
        self.beta = batch.beta.copy()
        self.gradient = batch.anchor_gradient
        self.error = batch.anchor_error
        self._used, self._place = np.unique(batch.row, return_inverse=True)
        self._precision: Precision = np.float32
        self._random = np.random.default_rng(0)

    def run(self) -> None:
        control, rows, stages = self._solver.control, self._rows, self._stages
        fits_one_device = self._used.size <= rows.capacity
        size = rows.block_size(self.beta.size)
        if fits_one_device and self._used.size <= size:
            return self._solve_whole(self._stated)
        self._update(self.beta - self._batch.anchor_beta)
        first_gap = gap = self._gap()
        may_go_whole = fits_one_device and not control.checkpoint  # which sees only the ends of blocks
        idle = failed_certificates = 0
        while True:
            is_stuck = idle >= PATIENCE or stages.at_step_limit[0] or stages.is_unbounded(0, self.beta, self.gradient)
            if is_stuck or not gap > GOAL_SHARE * self._tol:
                gap = self._certify()  # 4. float64, for the gradients that could decide the gap
                self._report(gap, is_certified=True)
                if not gap > self._tol or (is_stuck and self._precision == np.float64):
                    return self._end(gap)
                failed_certificates += 1
                if is_stuck or failed_certificates > 1:
                    self._precision, idle = np.float64, 0
                    continue
            size = min(max(size, SIZE_PER_FREE * int(self._problem.free(self.beta).sum())), rows.capacity)
            block = self._select(size)  # 1. the free variables, the worst pair and a sample of the violators
            goal = max(GAP_SHARE * min(gap, first_gap), LEAST_TOL_SHARE * self._tol)
            move, has_cells = self._solve(self._for_move(block), goal)  # 2. their move, on one device
            if may_go_whole and (has_cells or _free_share(move) > MOSTLY_FREE):
                return self._solve_whole(self._stated._replace(anchor=Anchor(self.beta, self.gradient, self.error)))
            may_go_whole = False
            self._apply(block, move, goal)  # 3. every gradient, from the rows that moved
            if control.is_late():
                return None
            idle = 0 if move.objective[0] > 1e-15 * abs(self._objective()) else idle + 1
            gap = self._gap()
            self._report(gap)

    def snapshot(self) -> tuple[Floats, Floats]:
        """As a wave gives it to a watcher."""
        return self.beta, self.gradient

    def _solve_whole(self, problem: Problem) -> None:
        solution, _ = self._solve(problem, self._solver.tol)
        self.beta, self.gradient, self.error = solution.beta, solution.gradient, solution.error
        self._stages.steps += solution.steps
        if not solution.timed_out:
            self._end(solution.gap[0])

    def _end(self, gap: float) -> None:
        self._stages.certificate = Certificate(np.array([gap]), np.array([self._objective()]))
        self._stages.unfinished[0] = False

    def _select(self, size: int) -> Counts:
        """The sample is uniform: the worst violators lie close together, so their moves don't cancel each other."""
        slope = self._problem.slope(self.beta, self.gradient)
        violation = self._problem.violation(self.beta, slope)
        rank = np.where(violation > 0, -self._random.random(slope.size), -violation)  # The lowest are taken.
        rank[self._random.permutation(np.flatnonzero(self._problem.free(self.beta)))[: size // 2]] = -2
        rank[self._problem.deciding(self.beta, slope)] = -3
        return np.sort(np.argpartition(rank, min(size, rank.size) - 1)[:size])

    def _for_move(self, block: Counts) -> Problem:
        """The variables are the block's move, so the linear term is its gradient, and the box is shifted by β."""
        part, beta = self._problem.part(block), self.beta[block]
        return Problem(
            part.row,
            linear=self.gradient[block],
            lower=part.lower - beta,
            upper=part.upper - beta,
            diagonal=part.diagonal,
            group=self._stated.group is not False and part.group > 0,
            norm_limit=self._stated.norm_limit,
        )

    def _solve(self, problem: Problem, tol: float) -> tuple[Solution, bool]:
        used, row = np.unique(problem.row, return_inverse=True)
        steps = int(self._stages.max_steps[0] - self._stages.steps[0])
        renumbered = problem._replace(row=row.astype(np.int32))
        return self._rows.solved(used, renumbered, tol, steps, self._solver.control.deadline)

    def _apply(self, block: Counts, move: Solution, goal: float) -> None:
        old = self.beta[block]
        change = np.zeros(self.beta.size)
        rounding = 4 * np.finfo(float).eps * (np.abs(old) + np.abs(move.beta))
        new = snapped(old + move.beta, self._problem.lower[block], self._problem.upper[block], rounding)
        change[block] = move.beta
        self.beta[block] = np.where(move.beta == 0, old, new)
        self._stages.steps += move.steps
        self._update(change)
        # The block's solver has certified these gradients, so they show whether float32's rounding swamps the update.
        if not move.timed_out and (np.abs(self.gradient[block] - move.gradient) - move.error).max() > goal:
            self._precision = np.float64

    def _update(self, change: Floats) -> None:
        sums, error = self._sums(change, self._used, self._precision)
        self.gradient -= sums[self._place] + self._problem.diagonal * change
        self.error += error[self._place]

    def _certify(self) -> float:
        """The free variables go first, since their exact g pins the gap's ends down."""
        problem = self._problem
        self._recompute(problem.free(self.beta) & (self.error > HARMLESS_SHARE * GOAL_SHARE * self._tol))
        rises, falls = self.beta < problem.upper, self.beta > problem.lower
        least, most = self.gradient - self.error, self.gradient + self.error
        top = gap_ends(least, rises, falls, problem.group)[0][problem.group]
        bottom = gap_ends(most, rises, falls, problem.group)[1][problem.group]
        self._recompute(((rises & (most >= top)) | (falls & (least <= bottom))) & (self.error > 0))
        return self._gap()

    def _recompute(self, which: Mask) -> None:
        part = self._problem.part(np.flatnonzero(which))
        targets, place = np.unique(part.row, return_inverse=True)
        sums, _ = self._sums(self.beta, targets, np.float64)
        self.gradient[which] = part.linear - part.diagonal * self.beta[which] - sums[place]
        self.error[which] = 0

    def _sums(self, values: Floats, targets: Indices, precision: Precision) -> tuple[Floats, Floats]:
        """Σ values·K over the variables."""
        coef = np.bincount(self._place, values)
        if not (coef.any() and targets.size):
            return np.zeros(targets.size), np.zeros(targets.size)
        return self._rows.sums(self._used[coef != 0], coef[coef != 0], targets, precision)

    def _report(self, gap: float, is_certified: bool = False) -> None:
        control = self._solver.control
        if control.watcher:
            control.watcher.review(self, self._batch, gap, is_certified)
        if control.checkpoint and control.checkpoint.journal.is_due():
            control.checkpoint.note(self._stated, self.beta)
            control.checkpoint.write()

    def _gap(self) -> float:
        return self._problem.gap(self.beta, self.gradient) if np.isfinite(self.gradient).all() else np.nan

    def _objective(self) -> float:
        return float(np.sum(self.beta * (self._problem.linear + self.gradient))) / 2


def _free_share(move: Solution) -> float:
    """Of the variables that have moved."""
    moved = move.beta != 0
    free = (move.problem.lower < move.beta) & (move.beta < move.problem.upper)
    return float((moved & free).sum() / max(moved.sum(), 1))
