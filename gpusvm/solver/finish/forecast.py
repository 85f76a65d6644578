"""What SMO will still cost on a problem, and which second-order methods would cost less.

The costs are seconds on a nominal machine. They come from counts and never from a clock, so that a fit repeats.
"""

import math
from bisect import bisect_right
from functools import partial
from typing import NamedTuple

import numpy as np

from gpusvm.backends.protocol import Algebra, Costs, Progress
from gpusvm.solver.finish.active_set import REFRESH_INTERVAL, face_bytes
from gpusvm.solver.finish.interior import DIAGONAL_BLOCK
from gpusvm.solver.finish.single_problem import Census, SingleProblem

# The steps to come, in units of those so far: at most, and where the gap shows no trend.
LONGEST_FORECAST = 4
STALLED_FORECAST = 0.5
RELAPSE = 10  # a gap that grows so many times shows that the earlier ones missed shrunk variables
# What the active-set method takes as a rule: factorisations and iterations, and for each iteration, blocks of kernel
# values on the unsettled variables and seconds on the host.
FACTORISATIONS = 3
ITERATIONS = 8
ITERATION_BLOCKS = 2
ITERATION_SECONDS = 2e-3
VIOLATOR_EFFORT = 3  # that much more again if all the unsettled variables are still on their bounds
# It needs room for so many variables for each that is unsettled, and so many more.
SWELLING = 2
SPARE_VARIABLES = 200
OVERRUN = 2  # times what SMO would cost, that its factorisations may
INTERIOR_ITERATIONS = 30
LARGEST_RANK = 3000  # keeps the calls of LAPACK on the host short
FIRST_RANK = 8
RANK_GROWTH = 1.5  # a rank that was too low is tried again once so much more can be afforded
# An interior-point iteration: in all, for each variable, for each entry of Z, and for a multiply-add.
CALL_SECONDS = 5e-4
VARIABLE_SECONDS = 2e-7
ENTRY_SECONDS = 8e-9
HOST_SECONDS = 4e-11
PASSES = 3  # of the support vectors over all rows, that an attempt and its certificates add
BATCH_SECONDS = 1e-7  # for each variable of the wave, which is copied at each certificate
VARIABLE_BYTES = 400  # in the methods' vectors
ENTRY_BYTES = 32  # in the copies of Z


class Allowance(NamedTuple):
    """What each method may take on, or 0 if it isn't worth trying."""

    rank: int = 0  # columns of Z, for the interior-point method on all the variables
    face: int = 0  # variables that the active-set method factors
    work: float = 0.0  # multiply-adds for its factorisations


class Forecast:
    def __init__(self, problem: SingleProblem, wave_variables: int) -> None:
        self._variables = problem.row.size
        self._wave_variables = wave_variables
        self._rows = 1 + int(np.count_nonzero(np.diff(problem.row)))
        self._history: list[tuple[int, float]] = []  # steps, and the least gap until then
        self._steps_left = 0.0
        self._running = 1
        self._next_rank = float(FIRST_RANK)
        self._step_seconds: float | None = None
        self._cost = self._earlier_cost = 0, 0.0  # steps, and the active-set method's seconds then

    def note(self, progress: Progress, k: int, goal: float, step_seconds: float | None = None) -> None:
        """The gap should go on falling as it did over the last half of the steps, if it has at least halved.

        `step_seconds` is what a step has cost lately, with its share of the rounds, where the back end counts that.
        """
        self._step_seconds = step_seconds
        steps = int(progress.steps[k])
        gap = float(progress.gap[k])
        history = self._history
        self._earlier_cost = self._cost
        if history and gap > RELAPSE * history[-1][1]:
            history.clear()
        history.append((steps, min(gap, history[-1][1]) if history else gap))
        then, earlier = next((past for past in reversed(history) if 2 * past[0] <= steps), history[0])
        self._steps_left = STALLED_FORECAST * steps
        self._running = max(int(np.count_nonzero(progress.running)), 1)
        if (fall := earlier / history[-1][1]) > 2:
            self._steps_left = min((steps - then) * math.log(gap / goal) / math.log(fall), LONGEST_FORECAST * steps)

    def ends_soon(self, algebra: Algebra) -> bool:
        """Whether the rounds' own costs show that SMO will end before any method could start."""
        step = self._step_seconds
        return step is not None and self._steps_left * step <= algebra.costs(self._variables).start

    def allowance(self, algebra: Algebra, census: Census) -> Allowance:
        costs = algebra.costs(self._variables)
        rows = self._rows
        (free, size, support) = census
        step = self._step_seconds or (costs.step + costs.value * free) / min(self._running, costs.side_by_side)
        seconds = self._steps_left * step - costs.start - BATCH_SECONDS * self._wave_variables
        seconds -= PASSES * costs.value * rows * support
        if seconds <= ITERATIONS * ITERATION_SECONDS:
            return Allowance()
        # The free memory varies from run to run. Rounded down to a power of two, it seldom changes an allowance.
        room = 2 ** (max(algebra.room, 1).bit_length() - 1) - VARIABLE_BYTES * self._variables

        def too_costly(rank: int) -> bool:
            entries = self._variables * rank
            return _interior_seconds(costs, self._variables, rank) > seconds or ENTRY_BYTES * entries > room

        rank = bisect_right(range(1, min(rows, LARGEST_RANK) + 1), False, key=too_costly)
        if rank < min(self._next_rank, rows):
            rank = 0
        self._next_rank = max(self._next_rank, RANK_GROWTH * rank)

        face = bisect_right(range(1, SWELLING * size + SPARE_VARIABLES + 1), room, key=partial(face_bytes, algebra))
        # While SMO lowers the method's cost by more than its own, it is better to wait.
        (then, before) = self._earlier_cost
        steps = self._history[-1][0]
        self._cost = steps, (cost := _active_set_seconds(costs, rows, size, free))
        if size > face or cost > seconds or before - cost > (steps - then) * step:
            face = 0
        return Allowance(rank, face, OVERRUN * seconds / costs.factor)


def _interior_seconds(costs: Costs, variables: int, rank: int) -> float:
    each = CALL_SECONDS + variables * (VARIABLE_SECONDS + rank * ENTRY_SECONDS + rank**2 / 2 * HOST_SECONDS)
    return INTERIOR_ITERATIONS * each + costs.value * variables * (rank + DIAGONAL_BLOCK)


def _active_set_seconds(costs: Costs, rows: int, size: int, free: int) -> float:
    each = ITERATION_SECONDS + costs.value * size * (ITERATION_BLOCKS * size + rows / REFRESH_INTERVAL)
    effort = costs.effort * (1 + VIOLATOR_EFFORT * (size - free) / max(size, 1))
    return effort * (FACTORISATIONS * costs.factor * size**3 / 6 + ITERATIONS * each)
