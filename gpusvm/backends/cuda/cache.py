"""The whole kernel matrix in float32, kept on the device where a value costs much more to compute than to read.

How many values a fit will ask for isn't known beforehand. So they are computed as they are needed, until that has cost,
or is about to cost, as much as the matrix would. That is never more than about twice the cheaper choice.
"""

import numpy as np

from gpusvm.backends.cuda import kernels, tuning
from gpusvm.backends.cuda.lists import Coverage, Lists
from gpusvm.backends.cuda.pace import Pacer
from gpusvm.backends.cuda.product import Product, values_per_launch
from gpusvm.backends.cuda.rows import PRECOMPUTED, CudaRows, RowBuffers
from gpusvm.backends.cuda.tuning import WARP, ceil_div, round_up
from gpusvm.backends.protocol import Indices


def matrix_bytes(count: int) -> int:
    return 4 * count * (round_up(count, WARP) + 2)


class KernelMatrix(RowBuffers):
    """Serves as a precomputed kernel. It is ordered by segment, so that a class's values are neighbours."""

    def __init__(self, rows: CudaRows, segment: Indices, pacer: Pacer) -> None:
        device, count = rows.device, rows.count
        super().__init__(device, rows.kernel, PRECOMPUTED, round_up(count, WARP), 0)
        self.value_cost, self.computed = tuning.READ_COST, 0
        order = np.argsort(segment, kind="stable").astype(np.int32)
        matrix, listed = device.empty(count * self.width, np.float32), device.upload(order)
        self._values[np.float32], self.columns = matrix, device.upload(np.argsort(order).astype(np.int32))
        product = Product(rows, rows, np.float32)
        step = min(values_per_launch(rows, np.float32) // count, count // tuning.MATRIX_STRIPS)
        step = max(step // tuning.LEAST_WINDOW, 1) * tuning.LEAST_WINDOW
        for first in range(0, count, step):
            down, across = Lists(min(step, count - first), listed[first:]), Lists(count - first, listed[first:])
            launch = product.gram(Coverage(device), down, across, matrix[first * (self.width + 1) :], self.width)
            pacer.run([(launch, down.longest * across.longest * product.work_per_value)])
            self.computed += down.longest * across.longest
        squares = ceil_div(count, WARP)
        kernels.launch(
            device, "mirror", (squares, squares), tuning.THREADS, matrix, np.int32(count), np.int64(self.width)
        )


class KernelCache:
    """Outlasts a wave, so that later waves, folds and values of C find the matrix there."""

    def __init__(self, segment: Indices) -> None:
        self._segment, self._spent = segment, 0.0
        self.matrix: KernelMatrix | None = None

    def note(self, values: float) -> None:
        self._spent += values

    def fill_if_due(self, rows: CudaRows, expected_values: float, pacer: Pacer) -> int:
        """Returns the number of values that it computed."""
        saving = (self._spent + expected_values) * (rows.value_cost - tuning.READ_COST)
        if self.matrix or saving < rows.count**2 / 2 * rows.value_cost:
            return 0
        self.matrix = KernelMatrix(rows, self._segment, pacer)
        return self.matrix.computed


def shared_cache(rows: CudaRows, segment: Indices, variables: int, size_bytes: int) -> KernelCache | None:
    """The rows' cache, for a wave of so many variables. None where it wouldn't pay or doesn't fit."""
    shared = max(rows.demand, variables / rows.count) >= tuning.SHARED_USES or rows.cache is not None
    costly = rows.value_cost * (1 + shared) >= tuning.STORED_READS * tuning.READ_COST
    if not (costly and rows.float32_error and rows.cells is None and matrix_bytes(rows.count) <= size_bytes):
        rows.cache = None
    elif rows.cache is None:
        rows.cache = KernelCache(segment)
    return rows.cache
