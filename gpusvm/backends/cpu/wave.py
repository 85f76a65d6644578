"""A batch being solved on the CPU: the steps of a round, each spread over the threads."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends import rules
from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.steps import active, certify, join, select, subsolve
from gpusvm.backends.cpu.steps.blocks import Blocks, Turn
from gpusvm.backends.cpu.steps.state import FREE, flags_of, new_state, set_sizes
from gpusvm.backends.cpu.values.owner import KernelValues
from gpusvm.backends.cpu.values.submatrices import Submatrices
from gpusvm.backends.protocol import Batch, Certificate, Counts, Floats, Indices, Mask, Precision, Progress
from gpusvm.backends.rounding import NO_ERROR
from gpusvm.backends.sharing import users_of_a_row


class CpuWave:
    rounds_per_poll = 1
    costs = None  # Selection passes over the active set on one thread, and a set that holds all of it needs no update.

    def __init__(self, values: KernelValues, batch: Batch, segment: Indices, cache_bytes: int, fits: int) -> None:
        self._values = values
        self._pool = values.pool
        self._pool.deadline = np.inf
        self._computed_before = values.computed_count
        written = ("beta", "anchor_beta", "anchor_gradient", "anchor_error")
        self._batch = batch._replace(**{name: getattr(batch, name).copy() for name in written})
        self._problems = problems = batch.offsets.size - 1
        self._sizes = sizes = set_sizes(batch.offsets, values.workload, cache_bytes)
        self.most_sets = sizes.most_sets
        self.sets_are_local = sizes.most_sets > 1
        self._state = state = new_state(batch, sizes)
        active.activate(self._batch, state)

        values.prepare(segment, fits, cache_bytes - sizes.extra_bytes)
        starts = batch.offsets[:-1]
        items = np.zeros(problems + 1, np.int64)
        self._updates = Submatrices(
            state.source_rows, starts, state.source_count, state.target_rows, starts, state.target_count, items
        )
        self._candidates = cache(lambda worker: select.new_candidates(sizes.largest, sizes.most_sets))
        self._precision: Precision = np.float64
        self._blocks: Blocks | None = None
        self._ready: tuple[Turn, NDArray[Any]] | None = None
        self._running = self._active_variables = 0

    @property
    def kernel_values(self) -> int:
        return self._values.computed_count - self._computed_before

    def resume(self, which: Mask, goal: Floats, step_limit: Counts, precision: Precision) -> None:
        state = self._state
        state.running[:] = which
        state.goal[:] = goal
        state.step_limit[:] = step_limit
        if self._blocks is None or precision != self._precision:
            self._precision = precision
            self._blocks = Blocks(state, self._sizes.block_room, self._pool.threads, precision)
            largest = self._sizes.largest  # A lambda that held `self` would keep the wave alive in a cycle.
            self._locals = cache(lambda worker: subsolve.new_local(largest, precision))
        self.poll()

    def divide(self, sets: Counts) -> None:
        self._state.allowed_sets[:] = sets

    def select(self) -> None:
        self._for_running(select.select, self._values.cells, scratch=self._candidates)

    def block(self) -> None:
        """Many sets take turns, and are solved here: each by the thread that has its block in its cache."""
        blocks = self._blocks
        values = self._values
        assert blocks is not None
        turns, workers = blocks.turns()
        if len(turns) == 1:
            self._ready = turns[0], blocks.compute(values, turns[0], 0, 1)
            return
        work = int(self._state.chosen_count @ self._state.chosen_count) * values.workload.value_cost

        def solve(turn: Turn, worker: int) -> None:
            self._solve(turn, blocks.compute(values, turn, worker, workers))

        self._pool.each(solve, turns, work, workers)

    def subsolve(self) -> None:
        if self._ready:
            self._solve(*self._ready)
            self._ready = None

    def update(self) -> None:
        if not np.count_nonzero(self._state.source_count):
            return
        self._values.sums(self._updates, self._state.source_coef, self._state.sums, self._precision)
        self._for_running(active.apply_update)

    def join(self) -> None:
        if self.most_sets > 1:
            join.search_line(self._batch, self._state)

    def shrink(self) -> None:
        self._for_running(active.shrink, rules.SHRINK_GOALS)

    def poll(self) -> Progress:
        state = self._state
        self._running = int(np.count_nonzero(state.running))
        self._active_variables = int(state.active_count @ state.running)
        counts = state.steps, state.serial_steps, state.joins, state.short_joins
        steps, serial_steps, joins, short_joins = (values.copy() for values in counts)
        return Progress(state.running.copy(), state.gap.copy(), steps, serial_steps, joins, short_joins)

    def move_to(self, beta: Floats) -> None:
        self._batch.beta[:] = beta
        self._state.flags[:] = flags_of(self._batch)

    def certify(self, which: Mask, far: float = np.inf) -> Certificate:
        values = self._values
        state = self._state
        screens = self._precision == np.float32 and values.plan.float64_cost > 1 and values.float32_error
        expected = values.pass_bound.expected.of(values.rows.data.norms) if screens else np.empty(0)
        in_float32 = np.zeros(self._problems, np.int64)
        workers = self._pool.workers_for(self._batch.row.size * tuning.VARIABLE_COST, int(np.count_nonzero(which)))
        args = workers, self._problems, self._batch, state, which
        operands = (state.source_coef, state.sums)

        plan = values.plan
        may_share = screens and plan.shares_certificates
        users = users_of_a_row(np.diff(self._batch.offsets)[which], values.count) if may_share else 1
        self._pool.run(certify.plan_move, *args, expected, plan.float64_cost, users, in_float32)
        if in_float32.any():
            self._move_in_float32(in_float32)
        values.certified_sums(self._updates, *operands)
        summed = in_float32 + state.source_count
        for flags in (FREE, 0):
            self._pool.run(certify.list_doubtful, *args, summed, flags, float(far))
            if np.count_nonzero(state.source_count):
                values.certified_sums(self._updates, *operands)
            summed = state.source_count.copy()
        self._pool.run(certify.measure, *args)
        return Certificate(state.gap.copy(), state.objective.copy())

    def solution(self) -> tuple[Floats, Floats, Floats]:
        return self._batch.anchor_beta, self._batch.anchor_gradient, self._batch.anchor_error

    def snapshot(self) -> tuple[Floats, Floats]:
        return self._batch.beta, self._state.gradient

    def stop_at(self, deadline: float) -> None:
        self._pool.deadline = deadline

    def close(self) -> None:
        self._pool.close()

    def _move_in_float32(self, sources: Counts) -> None:
        """Leaves the sums in the state, and adds their bound to the anchor's error."""
        values, state = self._values, self._state
        bound = values.pass_bound
        fixed, weighted = (own.of(values.rows.data.norms) for own in (bound.fixed, bound.weighted))
        parts = self._updates._replace(source_count=sources)
        if bound.weighted == NO_ERROR:
            sums = np.empty((0, 0))
            values.sums(parts, state.source_coef, state.sums, np.float32)
        else:
            coef, sums = np.empty((2, 3, state.sums.size))
            certify.weigh_sources(self._batch, state, sources, weighted, coef)
            values.sums(parts, coef, sums, np.float32)
            state.sums[:] = sums[0]
        certify.add_errors(self._batch, state, sources, fixed, weighted, bound.weighted.constant, sums)

    def _solve(self, turn: Turn, blocks: NDArray[Any]) -> None:
        count = int(np.count_nonzero(self._state.chosen_count[turn.first : turn.end]))
        workers = self._pool.workers_for(count * 10.0 * max(turn.height, tuning.PANEL) * turn.height, count)
        args = turn.end - turn.first, self._batch, self._state, turn, blocks
        self._pool.run(subsolve.subsolve, workers, *args, scratch=self._locals)

    def _for_running(self, step: Callable[..., None], *args: Any, scratch: Any = None) -> None:
        workers = self._pool.workers_for(self._active_variables * tuning.VARIABLE_COST, self._running)
        self._pool.run(step, workers, self._problems, self._batch, self._state, *args, scratch=scratch)
