"""A batch being solved on the CPU: the steps of a round, each spread over the threads."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends import rules
from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.rows import CpuRows
from gpusvm.backends.cpu.runtime.threads import Pool
from gpusvm.backends.cpu.steps import active, certify, join, select, subsolve
from gpusvm.backends.cpu.steps.blocks import Blocks, Turn, block_bytes
from gpusvm.backends.cpu.steps.state import FREE, flags_of, new_state
from gpusvm.backends.cpu.values.computed import NO_CELLS
from gpusvm.backends.cpu.values.jobs import Jobs
from gpusvm.backends.cpu.values.owner import Engines
from gpusvm.backends.kernel import ErrorBound, Kind
from gpusvm.backends.protocol import Batch, Certificate, Counts, Floats, Indices, Mask, Precision, Progress


class CpuWave:
    rounds_per_poll = 1
    costs = None  # Selection passes over the active set on one thread, and a set that holds all of it needs no update.

    def __init__(self, rows: CpuRows, batch: Batch, segment: Indices, cache_bytes: int, threads: int) -> None:
        self._rows, self._pool = rows, Pool(threads)
        written = ("beta", "anchor_beta", "anchor_gradient", "anchor_error")
        self._batch = batch._replace(**{name: getattr(batch, name).copy() for name in written})
        self._problems = problems = batch.offsets.size - 1
        largest = int(np.diff(batch.offsets).max())
        given, least = rows.kernel.kind == Kind.PRECOMPUTED, tuning.working_set_size(largest)
        growing = min(problems, tuning.GROWN_SETS) * block_bytes(tuning.largest_set_size(largest))
        grows = not rows.cells and 4 * growing <= cache_bytes
        # A small problem takes one path, whatever form its data has.
        roomy = grows and problems <= tuning.FEW_PROBLEMS and largest > 4 * tuning.SMALLEST_SET
        usual = tuning.working_set_size(largest, roomy and (given or rows.value_cost >= tuning.SYMMETRY_COST))
        q = max(tuning.largest_set_size(largest) * grows, usual)
        self.most_sets = most_sets = rules.most_sets(
            tuning.MOST_SETS if rows.cells else 1, batch.offsets, q, cache_bytes // (2 * block_bytes(q))
        )
        self.sets_are_local = most_sets > 1
        self._block_room = max(growing * grows, problems * most_sets * block_bytes(usual))
        cache_bytes -= self._block_room - problems * block_bytes(least)  # which `problem_bytes` has counted
        cheap = given or rows.value_cost <= tuning.CACHE_VALUE_COST
        self._state = state = new_state(batch, q, most_sets, usual, tuning.WHOLE_PER_FREE * cheap)
        active.activate(self._batch, state)

        regressions = int(np.count_nonzero(np.diff(batch.offsets) > rows.count))  # they have two variables a row
        self._engines = Engines(rows, segment, cache_bytes, self._pool, regressions)
        starts, items = batch.offsets[:-1], np.zeros(problems + 1, np.int64)
        self._updates = Jobs(
            state.source_rows, starts, state.source_count, state.target_rows, starts, state.target_count, items
        )
        self._candidates = cache(lambda worker: select.new_candidates(q, most_sets))
        self._precision: Precision | None = None
        self._ready: tuple[Turn, NDArray[Any]] | None = None
        self._running = self._active_variables = 0

    @property
    def kernel_values(self) -> int:
        return self._engines.kernel_values

    def resume(self, which: Mask, goal: Floats, step_limit: Counts, precision: Precision) -> None:
        state, q = self._state, self._state.chosen.shape[1]
        state.running[:], state.goal[:], state.step_limit[:] = which, goal, step_limit
        if precision != self._precision:
            self._precision, self._multiplier = precision, self._engines.of[precision]
            self._blocks = Blocks(state, self._block_room, self._pool.threads, precision)
            self._locals = cache(lambda worker: subsolve.new_local(q, precision))
        self.poll()

    def divide(self, sets: Counts) -> None:
        self._state.allowed_sets[:] = sets

    def select(self) -> None:
        self._for_running(select.select, self._rows.cells or NO_CELLS, scratch=self._candidates)

    def block(self) -> None:
        """Many sets take turns, and are solved here: each by the thread that has its block in its cache."""
        (turns, workers), engine = self._blocks.turns(), self._multiplier
        if len(turns) == 1:
            self._ready = turns[0], self._blocks.compute(engine, turns[0], 0, 1)
            return
        work = int(self._state.chosen_count @ self._state.chosen_count) * self._rows.value_cost
        self._pool.each(
            lambda turn, worker: self._solve(turn, self._blocks.compute(engine, turn, worker, workers)),
            turns,
            work,
            workers,
        )

    def subsolve(self) -> None:
        if self._ready:
            self._solve(*self._ready)
            self._ready = None

    def update(self) -> None:
        self._multiplier.sum(self._updates, self._state.source_coef, self._state.sums)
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

    def census(self, which: Mask) -> None:
        return None

    def move_to(self, beta: Floats) -> None:
        self._batch.beta[:] = beta
        self._state.flags[:] = flags_of(self._batch)

    def certify(self, which: Mask, far: float = np.inf) -> Certificate:
        rows, state, engines = self._rows, self._state, self._engines
        screens = self._precision == np.float32 and engines.float32_saves
        bound = (screens and rows.float32_error) or ErrorBound(np.inf, 0.0)
        in_float32 = np.zeros(self._problems, np.int64)
        workers = self._pool.workers_for(self._batch.row.size * tuning.VARIABLE_COST, int(np.count_nonzero(which)))
        run = partial(self._pool.run, items=self._problems)
        args, operands = (self._batch, state, which), (state.source_coef, state.sums)

        run(certify.plan_move, workers, *args, rows.data.norms, bound, engines.float64_cost, in_float32)
        engines.of[np.float32].sum(self._updates._replace(source_count=in_float32), *operands)
        engines.exact_sum(self._updates, *operands)
        summed = in_float32 + state.source_count
        for flags in (FREE, 0):
            run(certify.list_doubtful, workers, *args, summed, flags, float(far))
            engines.exact_sum(self._updates, *operands)
            summed = state.source_count.copy()
        run(certify.measure, workers, *args)
        return Certificate(state.gap.copy(), state.objective.copy())

    def solution(self) -> tuple[Floats, Floats, Floats]:
        return self._batch.anchor_beta, self._batch.anchor_gradient, self._batch.anchor_error

    def snapshot(self) -> tuple[Floats, Floats]:
        return self._batch.beta, self._state.gradient

    def stop_at(self, deadline: float) -> None:
        self._pool.deadline = deadline

    def close(self) -> None:
        self._pool.close()

    def _solve(self, turn: Turn, blocks: NDArray[Any]) -> None:
        count = int(np.count_nonzero(self._state.chosen_count[turn.first : turn.end]))
        workers = self._pool.workers_for(count * 10.0 * max(turn.height, tuning.PANEL) * turn.height, count)
        args = self._batch, self._state, turn, blocks
        self._pool.run(subsolve.subsolve, workers, *args, scratch=self._locals, items=count)

    def _for_running(self, step: Callable[..., None], *args: Any, scratch: Any = None) -> None:
        workers = self._pool.workers_for(self._active_variables * tuning.VARIABLE_COST, self._running)
        self._pool.run(step, workers, self._batch, self._state, *args, scratch=scratch, items=self._problems)
