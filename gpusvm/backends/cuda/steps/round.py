"""The launches that make up the steps of a round, for the problems that are running."""

import numpy as np

from gpusvm.backends import rules
from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device import driver
from gpusvm.backends.cuda.device.driver import DeviceArray
from gpusvm.backends.cuda.device.kernels import CostedLaunch, launch_work
from gpusvm.backends.cuda.steps.gradient import SubWave
from gpusvm.backends.cuda.steps.state import State
from gpusvm.backends.cuda.tuning import WARP, ceil_div
from gpusvm.backends.cuda.values.lists import Coverage, DeviceCells, Lists, no_cells
from gpusvm.backends.cuda.values.product import Product
from gpusvm.backends.protocol import Indices


class RoundSteps:
    def __init__(self, state: State, subwave: SubWave, allowed_sets: Indices) -> None:
        self._state = state
        self._wave = state.struct
        self._device = subwave.covered.device
        self._problems = subwave.covered
        self._largest = subwave.largest
        self._sets_each = int(allowed_sets.max())
        self._chosen = min(state.set_size, subwave.largest)
        self.most_sources = min(self._sets_each * state.set_size, subwave.largest)
        problem, own = np.nonzero(np.arange(self._sets_each) < allowed_sets[:, None])
        numbers = (subwave.problems[problem] * state.most_sets + own).astype(np.int32)
        self._sets = Coverage(self._device, numbers.size, self._device.upload(numbers))

    def select(self, cells: DeviceCells | None) -> list[CostedLaunch]:
        state = self._state
        wave = self._wave
        launches = []
        arcs = 2 * self._sets_each
        if self._sets_each > 1:
            surveyors = tuning.threads_for(self._largest // arcs)
            turn = np.float64(rules.TURN)
            tables = cells.struct(np.float32) if cells else no_cells()
            launches.append(self._problems.bind("survey", arcs, surveyors, wave, tables, turn))
            launches.append(self._problems.bind("deal", 1, tuning.round_up(arcs, WARP), wave))
        share = self._largest // self._sets_each
        nominators = WARP * min(ceil_div(share, state.buckets * tuning.TARGETS_PER_NOMINATOR), WARP)
        launches.append(self._sets.bind("nominate", tuning.buckets(self._largest) // WARP, nominators, wave))
        launches.append(self._sets.bind("select_set", 1, state.set_size, wave))
        return [(launch, 0) for launch in launches]

    def block(self, product: Product, blocks: DeviceArray) -> list[CostedLaunch]:
        state = self._state
        work = self._chosen**2 * product.work_per_value
        offsets = self._device.upload(state.set_size * np.arange(state.chosen_count.size, dtype=np.int64))
        lists = Lists(self._chosen, state.chosen_row, state.chosen_diagonal, offsets, state.chosen_count)
        shares = self._sets.split(int(launch_work(self._device) / work))
        return [(product.set_gram(some, lists, blocks, state.set_size), work * some.size) for some in shares]

    def subsolve(self, blocks: DeviceArray, stored: bool, samples: bool) -> list[CostedLaunch]:
        """`stored` says that the blocks' values were read from the cache, and `samples` that selection may sample."""
        shares = tuning.LOCAL_GAP_SHARE, rules.WHOLE_GAP_SHARE, rules.LEAST_GAP_SHARE
        steps = rules.STEPS_PER_VARIABLE, rules.SIDE_BY_SIDE_STEPS
        constants = driver.struct(
            *map(np.float64, (*shares, rules.CURVATURE_FLOOR, rules.TINY, *steps, tuning.OVERSHOOT))
        )
        q = self._state.set_size
        jobs = []
        work = steps[0] * q * tuning.STEP_WORK
        solvers = tuning.threads_for(self._chosen, tuning.PLACES_PER_THREAD)
        for some in self._sets.split(int(launch_work(self._device) / work)):
            launch = some.bind(("subsolve", blocks.dtype.itemsize), 1, solvers, self._wave, constants, blocks)
            jobs.append((launch, work * max(some.size, self._device.multiprocessors)))
        threads = tuning.threads_for(self._sets_each * q)
        sampling = rules.FEW_MOVED if samples else 0, rules.MANY_MOVED, rules.SAMPLING_GOALS, rules.SAMPLED_SETS
        sampling_rules = driver.struct(*map(np.float64, sampling))
        return [*jobs, (self._problems.bind("gather", 1, threads, self._wave, sampling_rules, np.int32(not stored)), 0)]

    def join(self) -> list[CostedLaunch]:
        if self._sets_each == 1:
            return []
        threads = tuning.threads_for(self.most_sources)
        whole_step = np.float64(rules.WHOLE_STEP)
        return [
            (self._problems.bind("search_line", 1, threads, self._wave, whole_step), 0),
            (self._problems.bind("shorten", ceil_div(self._largest, tuning.THREADS), tuning.THREADS, self._wave), 0),
        ]

    def shrink(self) -> list[CostedLaunch]:
        # Each stretch borrows a nominee's room.
        stretches = min(ceil_div(self._largest, tuning.SHRINK_STRETCH), self._state.buckets)
        threads = min(tuning.THREADS, tuning.threads_for(self._largest))
        return [
            (self._problems.bind("sift", stretches, threads, self._wave, np.float64(rules.SHRINK_GOALS)), 0),
            (self._problems.bind("close_up", stretches, threads, self._wave), 0),
        ]
