"""What SMO will still cost on a problem, and which second-order methods would cost less.

The costs are seconds on a nominal machine. They come from counts and never from a clock, so that a fit repeats.
"""

import math
from bisect import bisect_right
from functools import partial
from typing import NamedTuple

import numpy as np

from gpusvm.backends.protocol import Algebra, Costs, Floats, Progress
from gpusvm.solver.face import face_bytes
from gpusvm.solver.low_rank import DIAGONAL_BLOCK
from gpusvm.solver.program import Program

LONGEST_FORECAST = 4  # times the steps so far
# What the active-set method takes as a rule: factorisations and iterations, and for each iteration, blocks of kernel
# values on the unsettled variables and seconds on the host.
FACTORISATIONS, ITERATIONS, ITERATION_BLOCKS, ITERATION_SECONDS = 4, 12, 3, 2e-3
# A method needs room for so many variables for each that is unsettled, and so many more.
SWELLING, SPARE_VARIABLES = 2, 200
INTERIOR_ITERATIONS = 30
LARGEST_RANK = 2048  # keeps the calls of LAPACK on the host short
FIRST_RANK, RANK_GROWTH = 8, 1.5  # a rank that was too low is tried again once so much more can be afforded
# An interior-point iteration: in all, for each variable, for each entry of Z, and for a multiply-add.
CALL_SECONDS, VARIABLE_SECONDS, ENTRY_SECONDS, HOST_SECONDS = 5e-4, 2e-7, 8e-9, 4e-11
BATCH_SECONDS = 1e-7  # for each variable of the wave, which is copied at each certificate
VARIABLE_BYTES, ENTRY_BYTES = 400, 32  # of the methods' vectors, and of the copies of Z


class Plan(NamedTuple):
    """What each method may take on, or 0 if it isn't worth trying."""

    rank: int = 0  # columns of Z, for the interior-point method on all the variables
    face: int = 0  # variables that the active-set method factors
    subset: int = 0  # variables for the interior-point method, whatever their rank


class Forecast:
    def __init__(self, wave_variables: int) -> None:
        self._wave_variables = wave_variables
        self._history: list[tuple[int, float]] = []  # steps and gap
        self._steps_left, self._running, self._next_rank = 0.0, 1, float(FIRST_RANK)

    def note(self, progress: Progress, k: int, target: float) -> None:
        """The gap should go on falling as it did over the last half of the steps. If it hardly did, they double."""
        steps, gap = int(progress.steps[k]), float(progress.gap[k])
        then, earlier = next((past for past in reversed(self._history) if 2 * past[0] <= steps), (0, gap))
        self._history.append((steps, gap))
        self._steps_left, self._running = steps, max(int(np.count_nonzero(progress.running)), 1)
        if earlier > 2 * gap:
            needed = (steps - then) * math.log(gap / target) / math.log(earlier / gap)
            self._steps_left = min(needed, LONGEST_FORECAST * steps)

    def plan(self, algebra: Algebra, program: Program, beta: Floats, gradient: Floats) -> Plan:
        costs, rows = algebra.costs(beta.size), 1 + int(np.count_nonzero(np.diff(program.row)))
        seconds = self._steps_left * costs.step / min(self._running, costs.side_by_side)
        seconds -= costs.value * rows * np.count_nonzero(beta) + BATCH_SECONDS * self._wave_variables  # certificates
        if seconds <= ITERATIONS * ITERATION_SECONDS:
            return Plan()
        # The free memory varies from run to run. Rounded down to a power of two, it seldom changes a plan.
        room = 2 ** (max(algebra.room, 1).bit_length() - 1) - VARIABLE_BYTES * beta.size

        def too_costly(variables: int, rank: int) -> bool:
            return _interior_seconds(costs, variables, rank) > seconds or ENTRY_BYTES * variables * rank > room

        rank = bisect_right(range(1, min(rows, LARGEST_RANK) + 1), False, key=partial(too_costly, beta.size))
        if rank < min(self._next_rank, rows):
            rank = 0
        self._next_rank = max(self._next_rank, RANK_GROWTH * rank)
        size = program.unsettled(beta, program.slope(beta, gradient)).size
        sizes = range(1, SWELLING * size + SPARE_VARIABLES + 1)
        largest = bisect_right(sizes, room, key=partial(face_bytes, algebra))
        face = largest if size <= largest and _active_set_seconds(costs, size) <= seconds else 0
        subset = SWELLING * size + SPARE_VARIABLES
        return Plan(rank, face, 0 if subset > LARGEST_RANK or too_costly(subset, subset) else subset)


def _interior_seconds(costs: Costs, variables: int, rank: int) -> float:
    each = CALL_SECONDS + variables * (VARIABLE_SECONDS + rank * ENTRY_SECONDS + rank**2 / 2 * HOST_SECONDS)
    return INTERIOR_ITERATIONS * each + costs.value * variables * (rank + DIAGONAL_BLOCK)


def _active_set_seconds(costs: Costs, size: int) -> float:
    each = ITERATION_SECONDS + ITERATION_BLOCKS * costs.value * size**2
    return FACTORISATIONS * costs.factor * size**3 / 6 + ITERATIONS * each
