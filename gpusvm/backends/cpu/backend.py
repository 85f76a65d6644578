"""The CPU back end's entry points."""

from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.algebra import CpuAlgebra
from gpusvm.backends.cpu.expansion import CpuExpansion
from gpusvm.backends.cpu.rows import CpuRows
from gpusvm.backends.cpu.runtime.threads import Pool
from gpusvm.backends.cpu.steps.state import block_bytes
from gpusvm.backends.cpu.values.computed import ComputedValues
from gpusvm.backends.cpu.values.owner import KernelValues
from gpusvm.backends.cpu.wave import CpuWave
from gpusvm.backends.kernel import Kernel
from gpusvm.backends.protocol import Backend, Batch, Cells, Floats, Indices, Matrix, Precision
from gpusvm.backends.rounding import NO_ERROR

ROW_BYTES = 80  # norms, labels, weights and orders
VARIABLE_BYTES = 240  # the task, the problem, the batch, its copy and the state


@dataclass
class CpuBackend(Backend):
    threads: int
    uses_cells = True

    def least_bytes(self, X: Matrix) -> int:
        """Each thread holds gathered sources and a panel in both precisions, and for sparse rows their postings."""
        count, width = X.shape
        longest = int(np.diff(X.indptr).max()) if sp.issparse(X) else width
        slots = min(width, tuning.PANEL_FEATURES) + tuning.POSTED_ROWS if sp.issparse(X) else width
        gathered = min(max(tuning.GATHER_VALUES, tuning.RUN * longest), (count + tuning.RUN) * longest)
        postings = 20 * gathered + 32 * min(width, X.size) if sp.issparse(X) else 0
        lists = 40 * min(count, tuning.GATHER_ROWS)
        return ROW_BYTES * count + self.threads * (20 * gathered + lists + 12 * tuning.PANEL * slots + postings)

    def rows(
        self, X: Matrix, kernel: Kernel, shift: Floats | None, room: int | None = None, cells: Cells | None = None
    ) -> KernelValues:
        return KernelValues(CpuRows(X, kernel, shift, room=room, cells=cells), self.threads)

    def first_copies(self, rows: Any, segment: Indices) -> Indices | None:
        return rows.rows.first_copies(segment)

    def gram(self, a: Any, b: Any, precision: Precision) -> NDArray[Any]:
        down, across = a.rows, b.rows
        if down.data.sparse != across.data.sparse:
            across = CpuRows(across.source, across.kernel, across.shift, compress=down.data.sparse)
        every_row = (np.arange(rows.count, dtype=np.int32) for rows in (down, across))
        with closing(Pool(self.threads)) as pool:
            return ComputedValues(down, across, precision, pool).matrix(*every_row)

    def sums(self, rows: Any, coef: Floats, precision: Precision) -> tuple[Floats, Floats]:
        sources, targets = np.split(np.arange(rows.count, dtype=np.int32), [coef.size])
        product = partial(rows.computed(precision).product, targets, sources)
        if precision == np.float64:
            return product(coef), np.zeros(targets.size)
        bound, norms = rows.pass_bound, rows.rows.data.norms
        error = bound.fixed.in_sums(coef, norms)
        if bound.weighted == NO_ERROR:
            return product(coef), error
        weighted = bound.weighted.of(norms)
        sums = product(np.stack([coef, np.abs(coef), np.abs(coef) * weighted[sources]]))
        return sums[0], error + sums[1] * weighted[targets] + sums[2]

    def share_sums(self, rows: Any, sums: Any, room: int) -> Floats | None:
        return rows.share_sums(sums, room)

    def problem_bytes(self, variables: int) -> int:
        return VARIABLE_BYTES * variables + block_bytes(tuning.working_set_size(variables))

    def wave(self, rows: Any, batch: Batch, segment: Indices, cache_bytes: int, fits: int = 1) -> CpuWave:
        return CpuWave(rows, batch, segment, cache_bytes, fits)

    def algebra(self, rows: Any, room: int, deadline: float) -> CpuAlgebra:
        rows.pool.deadline = deadline
        return CpuAlgebra(rows, room)

    def expansion(
        self, vectors: Matrix, kernel: Kernel, shift: Floats | None, coef: sp.csr_array, intercept: Floats
    ) -> CpuExpansion:
        return CpuExpansion(vectors, kernel, shift, coef, intercept, self.threads)
