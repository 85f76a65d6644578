"""The CUDA back end's entry points."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpusvm.backends import rules
from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.algebra import CudaAlgebra
from gpusvm.backends.cuda.device.driver import Device
from gpusvm.backends.cuda.device.kernels import Pacer
from gpusvm.backends.cuda.device.recovery import clear_failed_frames, first_that_fits
from gpusvm.backends.cuda.expansion import HostModel
from gpusvm.backends.cuda.parts import new_expansion
from gpusvm.backends.cuda.steps import state
from gpusvm.backends.cuda.tuning import SUMMED_COST, WARP
from gpusvm.backends.cuda.values.bounded_sums import bounded_sums
from gpusvm.backends.cuda.values.cache import matrix_bytes
from gpusvm.backends.cuda.values.column_sums import SharedSums, column_sums, sums_bytes
from gpusvm.backends.cuda.values.lists import Coverage, Lists
from gpusvm.backends.cuda.values.moments import column_moments
from gpusvm.backends.cuda.values.product import Product, spare_sums, values_per_launch
from gpusvm.backends.cuda.values.rows import DENSE, SPARSE, CudaRows, layouts, resident_bytes
from gpusvm.backends.cuda.values.screening import accepts_sums
from gpusvm.backends.cuda.wave import CudaWave
from gpusvm.backends.host_memory import HOST_SHARE
from gpusvm.backends.kernel import Kernel
from gpusvm.backends.protocol import Array, Batch, Cells, Expansion, Floats, Indices, Matrix, Precision, Result

ROUNDING_BYTES = 64 * 512  # CuPy rounds each of a fit's arrays up to 512 bytes


class CudaBackend:
    on_host = False
    uses_cells = True

    def __init__(self, index: int) -> None:
        self.device = Device(index)
        self.name = f"cuda:{index}"
        self.memory_share = HOST_SHARE if self.device.is_integrated else tuning.MEMORY_SHARE

    def free_bytes(self) -> int:
        return self.device.free_bytes()

    def least_bytes(self, X: Matrix) -> int:
        layout = SPARSE if sp.issparse(X) else DENSE  # A precomputed kernel takes less.
        return resident_bytes(X, layout) + 8 * spare_sums(self.device) + ROUNDING_BYTES

    def release(self) -> None:
        clear_failed_frames()
        self.device.release()

    def staged(self, X: Matrix, room: int, use: Callable[[Matrix], Result]) -> Result:
        if not isinstance(X, np.ndarray) or X.nbytes + resident_bytes(X, DENSE) > room:
            return use(X)
        return first_that_fits(self.device, [lambda: use(self.device.upload(X)), lambda: use(X)])

    def column_moments(self, X: Matrix) -> tuple[Floats, Floats]:
        return column_moments(self.device, X)

    def rows(
        self, X: Matrix, kernel: Kernel, shift: Floats | None, room: int | None = None, cells: Cells | None = None
    ) -> CudaRows:
        choices: list[Any] = [None]  # which leaves the layout to the free memory
        if room is not None:
            *quicker, smallest = layouts(X, kernel)
            room += resident_bytes(X, smallest)
            choices = [layout for layout in quicker if resident_bytes(X, layout) <= room] + [smallest]
        attempts = [partial(CudaRows, self.device, X, kernel, shift, layout, cells) for layout in choices]
        return first_that_fits(self.device, attempts)

    def first_copies(self, rows: Any, segment: Indices) -> None:
        """Only the CPU lets equal rows share their values."""

    def gram(self, a: Any, b: Any, precision: Precision) -> Array:
        device = self.device
        if a.layout != b.layout:  # CSR rows, of which only one side was worth expanding
            a, b = (x if x.layout == SPARSE else CudaRows(device, x.csr, x.kernel, None, SPARSE) for x in (a, b))
        out = self._matrix(a, b, precision)
        return out if a.came_from_device or b.came_from_device else device.download(out)

    def sums(self, rows: Any, coef: Floats, precision: Precision) -> tuple[Floats, Floats]:
        return bounded_sums(rows, coef, precision)

    def share_sums(self, rows: Any, sums: Any, room: int) -> SharedSums | None:
        pays = isinstance(rows, CudaRows) and not rows.cells and rows.value_cost >= tuning.SUMMED_SAVING * SUMMED_COST
        if not pays or sums_bytes(rows.count) > room:
            return None
        try:
            sums = sums or column_sums(rows, room)
        except MemoryError:
            return None
        if not accepts_sums(rows, sums.share):  # An earlier kernel was content with them.
            return None
        rows.sums = sums.values
        rows.sums_share = sums.share
        rows.float32_error = rows.error_against(rows)
        if not rows.kernel.near_pair_share(rows.largest_norm):  # A near pair still walks every column.
            rows.value_cost = SUMMED_COST
        return sums

    def _matrix(self, a: Any, b: Any, precision: Precision) -> Array:
        device = self.device
        product = Product(a, b, precision)
        pacer = Pacer(device)
        out = device.empty((a.count, b.count), product.precision)
        step = max(values_per_launch(a, precision) // max(b.count, 1), WARP)
        for first in range(0, a.count, step):
            rows = np.arange(first, min(first + step, a.count), dtype=np.int32)
            sources = Lists(rows.size, device.upload(rows))
            launch = product.gram(Coverage(device), sources, Lists(b.count), out[first:], b.count)
            pacer.run([(launch, rows.size * b.count * product.work_per_value)])
        return out

    def problem_bytes(self, variables: int) -> int:
        return state.problem_bytes(variables)

    def side_by_side(self, rows: Any, variables: int, budget: int) -> int:
        """Each problem's sub-solver has a multiprocessor to itself, but their updates add up."""
        if not isinstance(rows, CudaRows):
            return 1
        storable = matrix_bytes(rows.count, rows.count) <= budget
        work = min(rows.value_cost, tuning.READ_COST) if storable else rows.value_cost
        multiprocessors = self.device.multiprocessors
        update = tuning.MULTIPLY_SECONDS * work / multiprocessors * rules.USUAL_STEPS * variables
        rest = tuning.STEP_SECONDS * rules.USUAL_STEPS + tuning.ROUND_SECONDS
        return max(1, min(int(rest / update), multiprocessors))

    def wave(self, rows: Any, batch: Batch, segment: Indices, cache_bytes: int, fits: int = 1) -> CudaWave:
        return CudaWave(rows, batch, segment, cache_bytes, fits)

    def algebra(self, rows: Any, room: int, deadline: float) -> CudaAlgebra | None:
        return CudaAlgebra(rows, room, deadline) if isinstance(rows, CudaRows) else None

    def expansion(
        self, vectors: Matrix, kernel: Kernel, shift: Floats | None, coef: sp.csr_array, intercept: Floats
    ) -> Expansion:
        return new_expansion(self.device, HostModel(vectors, kernel, shift, coef, intercept))
