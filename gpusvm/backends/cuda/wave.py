"""A batch being solved on a GPU. A round's launches are bound once, and queued with no word from the device."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends import rules
from gpusvm.backends.cuda import driver, kernels, tuning
from gpusvm.backends.cuda.cache import KernelCache, shared_cache
from gpusvm.backends.cuda.gradient import GradientPass, Team
from gpusvm.backends.cuda.kernels import Launch
from gpusvm.backends.cuda.lists import Lists, Roster
from gpusvm.backends.cuda.pace import Job, Pacer, launch_work
from gpusvm.backends.cuda.product import float64_cost
from gpusvm.backends.cuda.rows import PRECOMPUTED, CudaRows
from gpusvm.backends.cuda.state import STATUS, new_state
from gpusvm.backends.cuda.streamed_pass import StreamedPass
from gpusvm.backends.cuda.streamed_rows import StreamedRows
from gpusvm.backends.cuda.tuning import WARP, ceil_div
from gpusvm.backends.kernel import ErrorBound
from gpusvm.backends.protocol import Batch, Certificate, Counts, Floats, Indices, Mask, Precision, Progress


class CudaWave:
    most_sets = 1

    def __init__(self, rows: CudaRows | StreamedRows, batch: Batch, segment: Indices, cache_bytes: int) -> None:
        self.rounds_per_poll, self.kernel_values = tuning.ROUNDS_PER_POLL if isinstance(rows, CudaRows) else 1, 0
        self._rows, self._device = rows, rows.device
        self._sizes = np.diff(batch.offsets)
        self._state = new_state(self._device, batch)
        self._wave = self._state.struct
        self._pacer = Pacer(self._device)
        self._pass: GradientPass | StreamedPass
        self._cache: KernelCache | None = None
        self._noted = self._stored = 0  # kernel values: those that the cache knows of, and those computed to fill it
        if isinstance(rows, CudaRows):
            self._pass = GradientPass(rows, self._state)
            self._cache = shared_cache(rows, segment, batch.row.size, 0 if self._pass.collapses else cache_bytes)
        else:
            self._pass = StreamedPass(rows, self._state, batch, self._pacer)
        self._precision: Precision = np.float64
        self._blocks: driver.DeviceArray = None
        self._running = np.zeros(self._sizes.size, bool)
        self._round: dict[str, list[Job]] = {}
        self._certificate = Certificate(*np.zeros((2, self._sizes.size)))
        self._each_problem("activate", self._team(~self._running))()

    def resume(self, which: Mask, target: Floats, step_limit: Counts, precision: Precision) -> None:
        device, problems = self._device, self._sizes.size
        self._precision = np.float64 if self._rows.layout == PRECOMPUTED else precision
        if self._blocks is None or self._blocks.dtype != self._precision:
            self._blocks, self._round = None, {}  # frees the old blocks first
            self._blocks = device.empty(problems * self._state.set_size**2, self._precision)
        orders = (which, np.int8), (target, np.float64), (step_limit, np.int64)
        arrays = [device.upload(np.full(problems, values, dtype)) for values, dtype in orders]
        kernels.launch(device, "resume", ceil_div(problems, WARP), WARP, self._wave, np.int32(problems), *arrays)
        self._fill_cache_if_due(which)
        self._bind_round(which)

    def divide(self, sets: Counts) -> None:
        pass

    def join(self) -> None:
        pass

    def select(self) -> None:
        self._queue("select")

    def block(self) -> None:
        self._queue("block")

    def subsolve(self) -> None:
        self._queue("subsolve")

    def update(self) -> None:
        self._queue("update")

    def shrink(self) -> None:
        self._queue("shrink")

    def poll(self) -> Progress:
        status = self._status()
        running = status["running"] != 0
        if self._cache:
            computed = int(status["kernel_values"].sum())
            self._cache.note(computed - self._noted)
            self._noted = computed
        if self._fill_cache_if_due(running) or (running != self._running).any():
            self._bind_round(running)  # Those that are left get more blocks each.
        return Progress(running, status["gap"].copy(), *(status["steps"] * k for k in (1, 1, 0, 0)))

    def move_to(self, beta: Floats) -> None:
        self._device.write(self._state.beta, beta)

    def certify(self, which: Mask, far: float = np.inf) -> Certificate:
        if which.any():
            team = self._team(which)
            self._plan_move(team)
            status = self._status()
            in_float32 = status["in_float32"] != 0
            self._subtract_from_anchor(which & in_float32, status["sources"], np.float32)
            self._subtract_from_anchor(which & ~in_float32, status["sources"], np.float64)
            for only_free in (1, 0):
                self._each_problem("list_doubtful", team, np.int32(only_free), np.float64(far))()
                self._subtract_from_anchor(which, self._status()["sources"], np.float64)
            self._each_problem("measure", team)()
            status = self._status()
            self._certificate = Certificate(
                np.where(which, status["gap"], self._certificate.gap),
                np.where(which, status["objective"], self._certificate.objective),
            )
        return Certificate(self._certificate.gap.copy(), self._certificate.objective.copy())

    def solution(self) -> tuple[Floats, Floats, Floats]:
        self.kernel_values = self._stored + int(self._status()["kernel_values"].sum())
        if isinstance(self._pass, GradientPass) and self._pass.cells:
            self.kernel_values += self._pass.cells.kernel_values()
        download, state = self._device.download, self._state
        return download(state.anchor_beta), download(state.anchor_gradient), download(state.anchor_error)

    def snapshot(self) -> tuple[Floats, Floats]:
        return self._device.download(self._state.beta), self._device.download(self._state.gradient)

    def stop_at(self, deadline: float) -> None:
        self._pacer.deadline = deadline

    def close(self) -> None:
        for name in ("_rows", "_state", "_wave", "_pass", "_cache", "_blocks", "_round"):
            vars(self).pop(name, None)

    def _queue(self, step: str) -> None:
        self._pacer.run(self._round.get(step, ()))

    def _status(self) -> NDArray[Any]:
        self._pacer.queued = 0.0
        return self._device.download(self._state.status).view(STATUS)

    def _team(self, which: Mask) -> Team:
        problems = np.flatnonzero(which).astype(np.int32)
        roster = Roster(self._device, problems.size, self._device.upload(problems))
        return Team(roster, problems, int(self._sizes[problems].max()), int(self._sizes[problems].sum()))

    def _each_problem(self, name: str, team: Team, *args: Any) -> Launch:
        return team.roster.bind(name, 1, tuning.threads_for(team.largest), self._wave, *args)

    def _fill_cache_if_due(self, running: Mask) -> bool:
        if not (self._cache and isinstance(self._rows, CudaRows) and self._precision == np.float32 and running.any()):
            return False
        # Until the next poll each round changes up to a working set, though a small problem soon ends.
        sizes = self._sizes[running].astype(float)
        expected = sizes @ np.minimum(self.rounds_per_poll * self._state.set_size, 2 * sizes)
        stored = self._cache.fill_if_due(
            self._rows, expected * max(self._rows.demand / self._sizes.size, 1), self._pacer
        )
        self._stored += stored
        return stored > 0

    def _bind_round(self, running: Mask) -> None:
        self._running, self._round = running.copy(), {}
        if not running.any():
            return
        state, wave, team, precision = self._state, self._wave, self._team(running), self._precision
        roster, q = team.roster, state.set_size
        chosen = min(q, team.largest)
        nominators = WARP * min(ceil_div(team.largest, state.buckets * tuning.TARGETS_PER_NOMINATOR), WARP)
        solvers = tuning.threads_for(chosen, tuning.PLACES_PER_THREAD)
        subsolve = "subsolve", np.dtype(precision).itemsize
        margins = np.float64(0), np.float64(rules.SHRINK_TARGETS)
        stretches = min(ceil_div(team.largest, tuning.SHRINK_STRETCH), state.buckets)  # each borrows a nominee's room
        sifters = min(tuning.THREADS, tuning.threads_for(team.largest))
        self._round = {
            "select": [
                (roster.bind("nominate", tuning.buckets(team.largest) // WARP, nominators, wave), 0),
                (roster.bind("select_set", 1, q, wave), 0),
            ],
            "subsolve": [],
            "shrink": [
                (roster.bind("sift", stretches, sifters, wave, *margins), 0),
                (roster.bind("close_up", stretches, sifters, wave), 0),
            ],
            **self._kernel_steps(team, chosen),
        }
        work, at_once = rules.STEPS_PER_VARIABLE * q * tuning.STEP_WORK, self._device.multiprocessors
        computed = np.int32(not (self._cache and self._cache.matrix and precision == np.float32))
        for some in roster.split(int(launch_work(self._device) / work)):
            launch = some.bind(subsolve, 1, solvers, wave, _subsolve_rules(), self._blocks, computed)
            self._round["subsolve"].append((launch, work * max(some.size, at_once)))

    def _kernel_steps(self, team: Team, chosen: int) -> dict[str, list[Job]]:
        state, precision, q = self._state, self._precision, self._state.set_size
        if isinstance(self._pass, StreamedPass):  # It paces its own launches.
            return {
                "block": [(partial(self._pass.block, team, precision, self._blocks), 0)],
                "update": [(partial(self._pass.subtract, team, precision, state.gradient), 0)],
            }
        set_offsets = self._device.upload(q * np.arange(self._sizes.size, dtype=np.int64))
        sets = Lists(chosen, state.chosen_row, state.chosen_diagonal, set_offsets, state.chosen_count)
        product, blocks = self._pass.product(precision), []
        work = chosen**2 * product.work_per_value
        for some in team.roster.split(int(launch_work(self._device) / work)):
            blocks.append((product.gram(some, sets, sets, self._blocks, q), work * some.size))
        return {"block": blocks, "update": list(self._pass.launches(team, chosen, precision, state.gradient))}

    def _plan_move(self, team: Team) -> None:
        screens = self._precision == np.float32 and not (isinstance(self._pass, GradientPass) and self._pass.collapses)
        bound = self._rows.float32_error if screens else None
        costs = map(np.float64, (*(bound or ErrorBound(0.0, 0.0)), float64_cost(self._device)))
        self._each_problem("plan_move", team, self._rows.norms if bound else None, *costs)()

    def _subtract_from_anchor(self, which: Mask, sources: Counts, precision: Precision) -> None:
        which = which & (sources > 0)
        if not which.any():
            return
        team, gradient = self._team(which), self._state.anchor_gradient
        if isinstance(self._pass, StreamedPass):
            self._pass.subtract(team, precision, gradient)
        else:
            self._pacer.run(self._pass.launches(team, int(sources[which].max()), precision, gradient))


def _subsolve_rules() -> driver.Struct:
    shares = rules.LOCAL_GAP_SHARE, rules.WHOLE_GAP_SHARE, rules.TARGET_SHARE
    reals = map(np.float64, (*shares, rules.CURVATURE_FLOOR, rules.TINY))
    return driver.struct(*reals, np.int64(rules.STEPS_PER_VARIABLE))
