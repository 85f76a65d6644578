"""One problem in large blocks, for rows that no one device holds.

A *block* of variables is solved on one device while the others stay fixed. Then every gradient is updated from the rows
that moved, wherever the rows are. That is nearly all of the work. Nothing is shrunk, so each gradient has a known
error, and at the end only those that could decide the gap are computed again in float64.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from gpusvm.backends.kernel import Kernel
from gpusvm.backends.protocol import Batch, Counts, Floats, Indices, Mask, Precision
from gpusvm.backends.rules import HARMLESS_SHARE
from gpusvm.solver.problem import Anchor, Problem, Solution, exceeds_norm_limit, pack, snapped
from gpusvm.solver.stages import GOAL_SHARE, MOST_STEPS, MOST_STEPS_PER_VARIABLE, PATIENCE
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

    def block_size(self, variables: int) -> int:
        """The least that pays, for a problem of this size."""

    def solved(self, problem: Problem, tol: float, max_steps: int | None, deadline: float) -> tuple[Solution, bool]:
        """On one device, which gets only the problem's rows. Also says whether those have cells."""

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
            yield self._solved(problem) if isinstance(problem, Problem) else problem

    def _solved(self, problem: Problem) -> Solution:
        checkpoint = self.control.checkpoint
        ascent = _Ascent(self, checkpoint.resumed(problem) if checkpoint else problem)
        try:
            solution = ascent.run()
        finally:
            if checkpoint:
                checkpoint.note(problem, ascent.beta)
        self.control.timed_out |= solution.timed_out
        if self.audit:
            self.audit([solution])
        return solution


class _Ascent:
    """One problem's point, with its gradient and a bound on each gradient's error."""

    def __init__(self, solver: BlockSolver, problem: Problem) -> None:
        self._solver = solver
        self._rows: FarRows = solver.rows
        self._problem = problem
        self._tol = solver.tol * problem.tol_share
        size = problem.row.size
        fields = problem.linear, problem.lower, problem.upper, problem.diagonal, problem.group
        self._linear, self._lower, self._upper, self._diagonal, self._group = (np.broadcast_to(x, size) for x in fields)
        anchor = problem.anchor or (0.0, problem.linear, 0.0)
        self._anchor_beta, self.gradient, self._error = (np.full(size, part, float) for part in anchor)
        self.beta = np.full(size, problem.start, float)
        self._used, self._place = np.unique(problem.row, return_inverse=True)
        self._precision: Precision = np.float32
        self._steps = 0
        default = max(MOST_STEPS, MOST_STEPS_PER_VARIABLE * size)
        self._max_steps = default if solver.max_steps is None else solver.max_steps
        self._random = np.random.default_rng(0)

    def run(self) -> Solution:
        control, rows = self._solver.control, self._rows
        fits_one_device = self._used.size <= rows.capacity
        size = rows.block_size(self.beta.size)
        if not control.admits_a_wave():
            return self._solution(timed_out=True)
        if fits_one_device and self._used.size <= size:
            return self._whole(self._problem)
        self._update(self.beta - self._anchor_beta)
        first_gap = gap = self._gap()
        may_go_whole = fits_one_device and not control.checkpoint  # which sees only the ends of blocks
        idle = failed_certificates = 0
        while True:
            is_stuck = idle >= PATIENCE or self._steps >= self._max_steps or self._is_unbounded()
            if is_stuck or not gap > GOAL_SHARE * self._tol:
                gap = self._certify()  # 4. float64, for the gradients that could decide the gap
                self._report(gap, is_certified=True)
                if not gap > self._tol or (is_stuck and self._precision == np.float64):
                    return self._solution()
                failed_certificates += 1
                if is_stuck or failed_certificates > 1:
                    self._precision, idle = np.float64, 0
                    continue
            size = min(max(size, SIZE_PER_FREE * int(self._free().sum())), rows.capacity)
            block = self._select(size)  # 1. the free variables, the worst pair and a sample of the violators
            goal = max(GAP_SHARE * min(gap, first_gap), LEAST_TOL_SHARE * self._tol)
            move, has_cells = self._solve(block, goal)  # 2. their move, on one device
            if may_go_whole and (has_cells or _free_share(move) > MOSTLY_FREE):
                return self._whole(self._problem._replace(anchor=Anchor(self.beta, self.gradient, self._error)))
            may_go_whole = False
            self._apply(block, move, goal)  # 3. every gradient, from the rows that moved
            if control.is_late():
                return self._solution(timed_out=True)
            idle = 0 if move.objective[0] > 1e-15 * abs(self._objective()) else idle + 1
            gap = self._gap()
            self._report(gap)

    def snapshot(self) -> tuple[Floats, Floats]:
        """As a wave gives it to a watcher."""
        return self.beta, self.gradient

    def _whole(self, problem: Problem) -> Solution:
        solver = self._solver
        solution, _ = self._rows.solved(problem, solver.tol, solver.max_steps, solver.control.deadline)
        self.beta = solution.beta
        return solution._replace(problem=self._problem)

    def _select(self, size: int) -> Counts:
        """The sample is uniform: the worst violators lie close together, so their moves don't cancel each other."""
        rises, falls = self.beta < self._upper, self.beta > self._lower
        running = self._solution()
        level = np.where(self._group, running.level(True), running.level(False))
        slope = self.gradient - level
        violation = np.maximum(np.where(rises, slope, -np.inf), np.where(falls, -slope, -np.inf))
        rank = np.where(violation > 0, -self._random.random(slope.size), -violation)  # The lowest are taken.
        rank[self._random.permutation(np.flatnonzero(rises & falls))[: size // 2]] = -2
        for member in self._members():
            rank[np.where(rises & member, slope, -np.inf).argmax()] = -3
            rank[np.where(falls & member, slope, np.inf).argmin()] = -3
        return np.sort(np.argpartition(rank, min(size, rank.size) - 1)[:size])

    def _solve(self, block: Counts, goal: float) -> tuple[Solution, bool]:
        """The variables are the block's move, so the linear term is its gradient, and the box is shifted by β."""
        problem, beta = self._problem, self.beta[block]
        for_move = Problem(
            problem.row[block],
            linear=self.gradient[block],
            lower=self._lower[block] - beta,
            upper=self._upper[block] - beta,
            diagonal=self._diagonal[block],
            group=problem.group is not False and self._group[block],
            norm_limit=problem.norm_limit,
        )
        return self._rows.solved(for_move, goal, self._max_steps - self._steps, self._solver.control.deadline)

    def _apply(self, block: Counts, move: Solution, goal: float) -> None:
        old = self.beta[block]
        change = np.zeros(self.beta.size)
        rounding = 4 * np.finfo(float).eps * (np.abs(old) + np.abs(move.beta))
        new = snapped(old + move.beta, self._lower[block], self._upper[block], rounding)
        change[block] = move.beta
        self.beta[block] = np.where(move.beta == 0, old, new)
        self._steps += int(move.steps[0])
        self._update(change)
        # The block's solver has certified these gradients, so they show whether float32's rounding swamps the update.
        if not move.timed_out and (np.abs(self.gradient[block] - move.gradient) - move.error).max() > goal:
            self._precision = np.float64

    def _update(self, change: Floats) -> None:
        sums, error = self._sums(change, self._used, self._precision)
        self.gradient -= sums[self._place] + self._diagonal * change
        self._error += error[self._place]

    def _certify(self) -> float:
        """The free variables go first, since their exact g pins the gap's ends down."""
        self._recompute(self._free() & (self._error > HARMLESS_SHARE * GOAL_SHARE * self._tol))
        least, most = self.gradient - self._error, self.gradient + self._error
        doubtful = np.zeros(self.beta.size, bool)
        for member in self._members():
            rises, falls = member & (self.beta < self._upper), member & (self.beta > self._lower)
            doubtful |= rises & (most >= least.max(where=rises, initial=-np.inf))
            doubtful |= falls & (least <= most.min(where=falls, initial=np.inf))
        self._recompute(doubtful & (self._error > 0))
        return self._gap()

    def _recompute(self, which: Mask) -> None:
        targets, place = np.unique(self._problem.row[which], return_inverse=True)
        sums, _ = self._sums(self.beta, targets, np.float64)
        self.gradient[which] = self._linear[which] - self._diagonal[which] * self.beta[which] - sums[place]
        self._error[which] = 0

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
            control.checkpoint.note(self._problem, self.beta)
            control.checkpoint.write()

    @cached_property
    def _batch(self) -> Batch:
        return pack([self._problem])

    def _solution(self, timed_out: bool = False) -> Solution:
        counts = np.array([self._steps]), np.array([self._steps >= self._max_steps])
        unchecked = np.array([np.inf]), np.array([np.nan])
        solution = Solution(self._problem, self.beta, self.gradient, self._error, *unchecked, *counts, timed_out)
        if timed_out:
            return solution
        gap = np.maximum(solution.running_gap(), 0) if np.isfinite(self.gradient).all() else np.array([np.nan])
        # Where float64's own rounding exceeds `tol`, a smaller gap would be luck.
        largest = self._rows.kernel.largest_value(self._rows.largest_norm)
        rounding = np.abs(self.beta).sum() * np.finfo(float).epsneg * largest
        gap = np.maximum(gap, rounding if rounding > self._solver.tol else 0)
        return solution._replace(gap=gap, objective=np.array([self._objective()]))

    def _gap(self) -> float:
        return float(self._solution().gap[0])

    def _objective(self) -> float:
        return float(np.sum(self.beta * (self._linear + self.gradient))) / 2

    def _free(self) -> Mask:
        return (self._lower < self.beta) & (self.beta < self._upper)

    def _members(self) -> list[Mask]:
        return [~self._group] if self._problem.group is False else [self._group, ~self._group]

    def _is_unbounded(self) -> bool:
        return exceeds_norm_limit(self._linear, self.beta, self.gradient, self._problem.norm_limit)


def _free_share(move: Solution) -> float:
    """Of the variables that have moved."""
    moved = move.beta != 0
    return float(
        (moved & (move.problem.lower < move.beta) & (move.beta < move.problem.upper)).sum() / max(moved.sum(), 1)
    )
