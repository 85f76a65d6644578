"""The working sets' blocks of kernel values. The sets take turns with memory that stays in the processor's cache."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.runtime.compiling import aligned_zeros
from gpusvm.backends.cpu.steps.state import State, block_bytes
from gpusvm.backends.cpu.tuning import LINE
from gpusvm.backends.cpu.values.owner import KernelValues
from gpusvm.backends.cpu.values.submatrices import Submatrices
from gpusvm.backends.protocol import Precision


class Turn(NamedTuple):
    """The sets first:end. Each block has `height` rows, `stride` values apart."""

    first: int
    end: int
    height: int
    stride: int


class Blocks:
    def __init__(self, state: State, room: int, threads: int, precision: Precision) -> None:
        """`room` is in bytes, and holds one problem's largest blocks at least."""
        self._state = state
        self._threads = threads
        largest = state.chosen_count.size // state.sets.size * block_bytes(state.chosen.shape[1]) // 8
        wanted = min(threads * max(tuning.TURNS * largest, tuning.BLOCK_VALUES), state.sets.size * largest)
        # Only what is used gets committed. A block's padding holds zeros or old values, so it is finite.
        self._memory = aligned_zeros(min(wanted, room // np.dtype(precision).itemsize), precision)

    def turns(self) -> tuple[list[Turn], int]:
        """This round's, and how many have room side by side. A problem's sets share a turn."""
        state = self._state
        room = self._memory.size
        turns = []
        waiting = state.sets.nonzero()[0]
        height = max(int(state.chosen_count.max()), 1)
        stride = (-(-height // LINE) | 1) * LINE  # An odd number of lines spreads the rows over the cache.
        sets = state.chosen_count.size // state.sets.size
        size = sets * height * stride
        span = int(waiting[-1] + 1 - waiting[0]) if waiting.size else 0
        together = min(max(tuning.BLOCK_VALUES // size, tuning.TURNS * self._threads), room // size)
        if span > together:  # Each thread then takes whole turns, so there must be several for each.
            share = min(tuning.BLOCK_VALUES, room // self._threads) // size
            together = max(min(share, span // (tuning.TURNS * self._threads)), 1)
        while waiting.size:
            end = min(int(waiting[0]) + together, int(waiting[-1]) + 1)
            turns.append(Turn(int(waiting[0]) * sets, end * sets, height, stride))
            waiting = waiting[waiting.searchsorted(end) :]
        return turns, min(room // (together * size), self._threads)

    def compute(self, owner: KernelValues, turn: Turn, worker: int, workers: int) -> NDArray[Any]:
        """The turn's blocks, in the worker's share of the memory."""
        values = self._memory[self._memory.size // LINE // workers * LINE * worker :]
        rows, counts = self._state.chosen_rows[turn.first : turn.end], self._state.chosen_count[turn.first : turn.end]
        numbers = np.arange(counts.size, dtype=np.int64)
        lists = rows.reshape(-1), numbers * rows.shape[1], counts
        place = (numbers[:, None] * turn.height + np.arange(rows.shape[1])) * turn.stride
        owner.blocks(Submatrices(*lists, *lists, np.zeros(counts.size + 1, np.int64)), place.reshape(-1), values)
        return values
