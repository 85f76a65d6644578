"""A batch being solved on a GPU. A round's launches are bound once, and queued with no word from the device."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends import rules
from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device import driver, kernels
from gpusvm.backends.cuda.device.kernels import CostedLaunch, Pacer
from gpusvm.backends.cuda.steps.certificate import Certifier
from gpusvm.backends.cuda.steps.gradient import GradientPass, SubWave
from gpusvm.backends.cuda.steps.round import RoundSteps
from gpusvm.backends.cuda.steps.state import STATUS, new_state, set_bytes
from gpusvm.backends.cuda.values.cache import shared_cache
from gpusvm.backends.cuda.values.lists import DeviceCells
from gpusvm.backends.cuda.values.rows import PRECOMPUTED, CudaRows
from gpusvm.backends.protocol import (
    Batch,
    Certificate,
    Counts,
    Floats,
    Indices,
    Mask,
    Precision,
    Progress,
    RoundCosts,
)


class CudaWave:
    def __init__(self, rows: CudaRows, batch: Batch, segment: Indices, cache_bytes: int, fits: int = 1) -> None:
        self.rounds_per_poll = tuning.ROUNDS_PER_POLL
        self.kernel_values = 0
        self._fits = fits
        self._rows = rows
        self._device = rows.device
        self._batch = batch
        self._sizes = np.diff(batch.offsets)
        cells_fit = rows.cells and sum(table.nbytes for table in rows.cells) <= rows.scratch
        self._cells = DeviceCells(self._device, rows.cells) if rows.cells and cells_fit else None
        largest = int(self._sizes.max())
        self.sets_are_local = bool(self._cells)
        self.most_sets = self._most_sets(largest, cache_bytes)
        cache_bytes -= (self.most_sets - 1) * self._sizes.size * set_bytes(largest)
        self._allowed_sets = np.ones(self._sizes.size, np.int32)
        # An earlier wave's cache that is too large for this one must go before the state comes.
        self._cache = shared_cache(rows, segment, batch.row.size, cache_bytes, fits)
        self._state = new_state(self._device, batch, self.most_sets)
        self._wave = self._state.struct
        self._pacer = Pacer(self._device)
        self._noted = self._stored = 0  # kernel values: those that the cache knows were needed, and those that fill it
        self._pass = GradientPass(rows, self._state, batch.offsets, self._cells)
        if self._pass.collapses:
            self._cache = rows.cache = None
        room = cache_bytes - (self._cache.most_bytes(batch.row.size) if self._cache else 0)
        self._certifier = Certifier(rows, batch, self._state, self._pass, self._pacer, max(room, 0))
        self._precision: Precision = np.float64
        self._blocks: driver.DeviceArray = None
        self._running = np.zeros(self._sizes.size, bool)
        self._round: dict[str, list[CostedLaunch]] = {}
        self._certificate = Certificate(*np.zeros((2, self._sizes.size)))
        self._subwave(~self._running).launch_each("activate", self._wave)

    @property
    def costs(self) -> RoundCosts:
        work = self._pass.work_per_value(self._precision)
        multiprocessors = self._device.multiprocessors
        value = tuning.MULTIPLY_SECONDS * work / multiprocessors
        return RoundCosts(tuning.ROUND_SECONDS, tuning.STEP_SECONDS, value, multiprocessors)

    def resume(self, which: Mask, goal: Floats, step_limit: Counts, precision: Precision) -> None:
        device = self._device
        problems = self._sizes.size
        self._precision = np.float64 if self._rows.layout == PRECOMPUTED else precision
        if self._blocks is None or self._blocks.dtype != self._precision:
            self._blocks = None
            self._round = {}  # frees the old blocks first
            self._blocks = device.empty(problems * self.most_sets * self._state.set_size**2, self._precision)
        self._certifier.prepare(self._precision, goal)
        self._load_kernels(which)
        status = self._status()
        status["running"] = which
        status["goal"] = goal
        status["step_limit"] = step_limit
        status["sets"] = 0
        device.write(self._state.status, status.view(np.uint8))
        device.assign(self._state.source_count, 0)
        self._fill_cache_if_due(which)
        self._bind_round(which)

    def divide(self, sets: Counts) -> None:
        if (sets != self._allowed_sets).any():
            self._allowed_sets[:] = sets
            self._device.write(self._state.allowed_sets, self._allowed_sets)
            self._bind_round(self._running)

    def select(self) -> None:
        self._queue("select")

    def block(self) -> None:
        self._queue("block")

    def subsolve(self) -> None:
        self._queue("subsolve")

    def update(self) -> None:
        self._queue("update")

    def join(self) -> None:
        self._queue("join")

    def shrink(self) -> None:
        self._queue("shrink")

    def poll(self) -> Progress:
        status = self._status()
        running = status["running"] != 0
        updated = int(status["updated"].sum())
        if self._cache:
            self._cache.note(updated - self._noted)
            self._noted = updated
        if self._fill_cache_if_due(running) or (running != self._running).any():
            self._bind_round(running)  # Those that are left get more blocks each.
        steps, serial_steps, joins, short_joins = (status[name].astype(np.int64) for name in Progress._fields[2:6])
        return Progress(running, status["gap"].copy(), steps, serial_steps, joins, short_joins, updated)

    def move_to(self, beta: Floats) -> None:
        self._device.write(self._state.beta, beta)

    def certify(self, which: Mask, far: float = np.inf) -> Certificate:
        if which.any():
            self._certifier.run(self._subwave(which), far, self._status)
            status = self._status()
            self._certificate = Certificate(
                np.where(which, status["gap"], self._certificate.gap),
                np.where(which, status["objective"], self._certificate.objective),
            )
        return Certificate(self._certificate.gap.copy(), self._certificate.objective.copy())

    def solution(self) -> tuple[Floats, Floats, Floats]:
        self.kernel_values = self._stored + self._pass.values_in_squares + int(self._status()["kernel_values"].sum())
        if self._cells:
            self.kernel_values += self._cells.kernel_values()
        download = self._device.download
        state = self._state
        return download(state.anchor_beta), download(state.anchor_gradient), download(state.anchor_error)

    def snapshot(self) -> tuple[Floats, Floats]:
        return self._device.download(self._state.beta), self._device.download(self._state.gradient)

    def stop_at(self, deadline: float) -> None:
        self._pacer.deadline = deadline

    def close(self) -> None:
        for name in ("_rows", "_state", "_wave", "_pass", "_certifier", "_cells", "_cache", "_blocks", "_round"):
            vars(self).pop(name, None)

    def _most_sets(self, largest: int, room: int) -> int:
        in_all = tuning.MOST_SETS
        if not self.sets_are_local:  # Most of the room is then for stored values.
            in_all = min(tuning.MOST_COUPLED_SETS * self._sizes.size, max(in_all, self._device.multiprocessors))
            room = int(tuning.SETS_SHARE * room)
        return rules.most_sets(in_all, self._batch.offsets, tuning.set_size(largest), room // set_bytes(largest))

    def _queue(self, step: str) -> None:
        self._pacer.run(self._round.get(step, ()))

    def _status(self) -> NDArray[Any]:
        self._pacer.queued = 0.0
        return self._device.download(self._state.status).view(STATUS)

    def _subwave(self, which: Mask) -> SubWave:
        problems = np.flatnonzero(which).astype(np.int32)
        return SubWave.of(self._device, problems, self._sizes[problems])

    def _load_kernels(self, running: Mask) -> None:
        """Those that these rounds and their certificate will need, the slowest to compile first."""
        keys: list[kernels.Key] = []
        if not self._pass.collapses:
            rounds = self._pass.product(self._precision)
            if self._whole_is_due(running):
                keys += [("gram", *rounds.variant), ("set_gram", PRECOMPUTED, 4), ("sums", PRECOMPUTED, 4)]
            else:
                keys += [rounds.sums_key, ("set_gram", *rounds.variant)]
            keys += self._certifier.kernel_keys()
        keys += ["measure", "select_set", ("subsolve", self._blocks.itemsize), "gather", "nominate", "update"]
        kernels.load(self._device, keys + ["deal"] * (self.most_sets > 1))

    def _whole_is_due(self, running: Mask) -> bool:
        if not (self._cache and self._precision == np.float32):
            return False
        # Until the next poll each round changes up to a working set, though a small problem soon ends.
        sizes = self._sizes[running].astype(float)
        expected = sizes @ np.minimum(self.rounds_per_poll * self._state.set_size, 2 * sizes)
        return self._cache.whole_is_due(self._rows, expected * max(self._fits / self._sizes.size, 1))

    def _fill_cache_if_due(self, running: Mask) -> bool:
        if not (self._cache and self._precision == np.float32 and running.any()):
            return False
        if self._whole_is_due(running):
            stored = self._cache.fill_whole(self._rows, self._pacer)
        else:
            stored = self._cache.extend(self._rows, self._free_rows, self._pacer)
        self._stored += stored
        return stored > 0

    def _free_rows(self) -> Indices:
        beta = self._device.download(self._state.beta)
        batch = self._batch
        return np.unique(batch.row[(batch.lower < beta) & (beta < batch.upper)])

    def _bind_round(self, running: Mask) -> None:
        self._running = running.copy()
        self._round = {}
        if not running.any():
            return
        subwave = self._subwave(running)
        precision = self._precision
        steps = RoundSteps(self._state, subwave, self._allowed_sets[running])
        self._round = {
            "select": steps.select(self._cells),
            "block": steps.block(self._pass.product(precision), self._blocks),
            "subsolve": steps.subsolve(self._blocks, self._pass.reads_all(precision), samples=not self._cells),
            "update": list(self._pass.launches(subwave, steps.most_sources, precision, self._state.gradient)),
            "join": steps.join(),
            "shrink": steps.shrink(),
        }
