"""The CUDA back end's entry points."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpusvm.backends import rules
from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.algebra import CudaAlgebra
from gpusvm.backends.cuda.device.driver import Device
from gpusvm.backends.cuda.device.failures import clear_failed_frames, first_that_fits
from gpusvm.backends.cuda.device.kernels import Pacer
from gpusvm.backends.cuda.expansion import HostModel, new_expansion
from gpusvm.backends.cuda.steps import state
from gpusvm.backends.cuda.values.cache import matrix_bytes
from gpusvm.backends.cuda.values.lists import Lists
from gpusvm.backends.cuda.values.matrices import SharedSums, bounded_sums, fill_matrix, share_sums
from gpusvm.backends.cuda.values.product import Product, spare_sums
from gpusvm.backends.cuda.values.rows import DENSE, SPARSE, CudaRows, resident_bytes, rows_within
from gpusvm.backends.cuda.wave import CudaWave
from gpusvm.backends.host_memory import HOST_SHARE
from gpusvm.backends.kernel import Kernel
from gpusvm.backends.protocol import Array, Backend, Batch, Cells, Expansion, Floats, Indices, Matrix, Precision, Result

ROUNDING_BYTES = 64 * 512  # CuPy rounds each of a fit's arrays up to 512 bytes


class CudaBackend(Backend):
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
        return first_that_fits(self.device.release, [lambda: use(self.device.upload(X)), lambda: use(X)])

    def rows(
        self, X: Matrix, kernel: Kernel, shift: Floats | None, room: int | None = None, cells: Cells | None = None
    ) -> CudaRows:
        return rows_within(self.device, X, kernel, shift, room, cells)

    def gram(self, a: Any, b: Any, precision: Precision) -> Array:
        device = self.device
        if a.layout != b.layout:  # CSR rows, of which only one side was worth expanding
            a, b = (x if x.layout == SPARSE else CudaRows(device, x.csr, x.kernel, None, SPARSE) for x in (a, b))
        product = Product(a, b, precision)
        out = device.empty((a.count, b.count), product.precision)
        fill_matrix(product, np.arange(a.count, dtype=np.int32), Lists(b.count), out, Pacer(device))
        return out if a.came_from_device or b.came_from_device else device.download(out)

    def sums(self, rows: Any, coef: Floats, precision: Precision) -> tuple[Floats, Floats]:
        return bounded_sums(rows, coef, precision)

    def share_sums(self, rows: Any, sums: Any, room: int) -> SharedSums | None:
        return share_sums(rows, sums, room) if isinstance(rows, CudaRows) else None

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
