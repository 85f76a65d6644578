"""Float32 kernel values that are kept on the device, where a value costs much more to compute than to read.

How many values a fit will ask for isn't known beforehand. So they are computed as they are needed, until that has cost,
or is about to cost, as much as storing them would. That is never more than about twice the cheaper choice.
"""

from collections.abc import Callable

import numpy as np

from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device.kernels import Pacer
from gpusvm.backends.cuda.tuning import WARP, round_up
from gpusvm.backends.cuda.values.lists import Lists
from gpusvm.backends.cuda.values.matrices import fill_matrix, fill_symmetric
from gpusvm.backends.cuda.values.product import Product
from gpusvm.backends.cuda.values.rows import PRECOMPUTED, CudaRows, RowBuffers
from gpusvm.backends.protocol import Indices

NO_LINE = -1  # NONE in the kernels
SEPARATED_BYTES = 12 + 16  # for each variable of a wave, at most: its lists of stored and of computed sources


def matrix_bytes(count: int, lines: int) -> int:
    """With the tables of the lines and the columns."""
    return 4 * (lines * round_up(count, WARP) + 3 * count)


class KernelCache:
    """Outlasts a wave, so that later waves, folds and values of C find the values there.

    A *line* holds one row's values against all the rows. These are in order of segment, so that a class's values are
    neighbours. If there is room, every row gets a line at once. Otherwise the rows of free variables get them as the
    fit goes on, since those are the ones that move again and again, and they keep them.
    """

    def __init__(self, rows: CudaRows, segment: Indices, lines: int) -> None:
        self.lines, self.is_whole = lines, lines == rows.count
        self.bytes = 0  # until the first values are stored
        self.filled = 0  # lines
        self._order = np.argsort(segment, kind="stable").astype(np.int32)
        self._line_of = np.full(rows.count, NO_LINE, np.int32)
        self._asked = self._asked_at_last_look = 0.0  # values that the rounds have needed
        # The stored values serve as a precomputed kernel, whose rows and columns are numbered differently.
        self.sources, self.targets = (
            RowBuffers(rows.device, rows.kernel, PRECOMPUTED, round_up(rows.count, WARP), 0) for _ in range(2)
        )
        self.sources.value_cost = self.targets.value_cost = tuning.READ_COST

    def most_bytes(self, variables: int) -> int:
        """Once it is full, in a wave of so many variables."""
        return matrix_bytes(self._order.size, self.lines) + (0 if self.is_whole else SEPARATED_BYTES * variables)

    def note(self, values: float) -> None:
        self._asked += values

    def whole_is_due(self, rows: CudaRows, expected_values: float) -> bool:
        saving = (self._asked + expected_values) * (rows.value_cost - tuning.READ_COST)
        return self.is_whole and not self.filled and saving >= rows.count**2 / 2 * rows.value_cost

    def fill_whole(self, rows: CudaRows, pacer: Pacer) -> int:
        """Returns the number of values that it computed, as `extend` does."""
        self._allocate(rows)
        if not self.is_whole:
            return 0
        count = rows.count
        fill_symmetric(Product(rows, rows, np.float32), self._order, self.sources.values[np.float32], pacer)
        self.sources.columns = self.targets.columns
        self.filled = count
        return count * (count + 1) // 2

    def extend(self, rows: CudaRows, free_rows: Callable[[], Indices], pacer: Pacer) -> int:
        """Give lines to the rows of the free variables, once the rounds have cost enough to show that they repay."""
        if self.is_whole or self.filled == self.lines or self._asked <= tuning.LOOK_GROWTH * self._asked_at_last_look:
            return 0
        self._asked_at_last_look = self._asked
        wanted = free_rows()
        new = wanted[self._line_of[wanted] == NO_LINE][: self.lines - self.filled]
        if not new.size or self._asked < tuning.USES_OF_A_LINE * (self.filled + new.size) * rows.count:
            return 0
        self._allocate(rows)
        if not (new := new[: self.lines - self.filled]).size:
            return 0
        device = rows.device
        across = Lists(rows.count, device.upload(self._order))
        fill_matrix(Product(rows, rows, np.float32), new, across, self.sources.values[np.float32][self.filled :], pacer)
        line_of = self._line_of.copy()
        line_of[new] = self.filled + np.arange(new.size)
        self.sources.columns = device.upload(line_of)  # Until this has succeeded, the new lines don't exist.
        self._line_of = line_of
        self.filled = self.filled + new.size
        return new.size * rows.count

    def _allocate(self, rows: CudaRows) -> None:
        """Another program may have taken the memory that was planned for. There are then fewer lines, or none."""
        while not self.bytes and self.lines:
            try:
                self.targets.columns = rows.device.upload(np.argsort(self._order).astype(np.int32))
                matrix = rows.device.empty((self.lines, self.sources.width), np.float32)
            except MemoryError:
                self.is_whole = False
                self.lines = self.lines // 2 if self.lines // 2 >= tuning.LEAST_STORED_SHARE * rows.count else 0
            else:
                self.sources.values[np.float32] = self.targets.values[np.float32] = matrix
                self.bytes = matrix_bytes(rows.count, self.lines)


def shared_cache(rows: CudaRows, segment: Indices, variables: int, size_bytes: int, fits: int) -> KernelCache | None:
    """The rows' cache, for a wave of so many variables. None where it wouldn't pay or doesn't fit."""
    shared = max(fits, variables / rows.count) >= tuning.SHARED_USES or rows.cache is not None
    costly = rows.value_cost * (1 + shared) >= tuning.STORED_READS * tuning.READ_COST
    pays = costly and rows.float32_error and not rows.cells
    lines = _lines_that_fit(rows.count, size_bytes, variables) if pays else 0
    if not lines:
        rows.cache = None
    elif rows.cache is None or rows.cache.bytes > size_bytes or (not rows.cache.bytes and rows.cache.lines > lines):
        rows.cache = None  # frees the old one first
        rows.cache = KernelCache(rows, segment, lines)
    return rows.cache


def _lines_that_fit(count: int, size_bytes: int, variables: int) -> int:
    if matrix_bytes(count, count) <= size_bytes:
        return count
    size_bytes = int(tuning.PARTIAL_SHARE * size_bytes)
    lines = (size_bytes - SEPARATED_BYTES * variables - matrix_bytes(count, 0)) // (4 * round_up(count, WARP))
    return lines if lines >= tuning.LEAST_STORED_SHARE * count else 0
