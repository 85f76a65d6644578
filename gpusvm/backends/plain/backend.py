"""The NumPy back end's entry points."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpusvm.backends.kernel import Kernel
from gpusvm.backends.plain.algebra import PlainAlgebra
from gpusvm.backends.plain.costs import Meter, kept_bytes
from gpusvm.backends.plain.expansion import PlainExpansion
from gpusvm.backends.plain.values import PlainRows, PlainValues
from gpusvm.backends.plain.wave import PlainWave
from gpusvm.backends.protocol import Backend, Batch, Cells, Floats, Indices, Matrix, Precision

VARIABLE_BYTES = 500  # the task, the batch, the table and a step's temporaries


@dataclass
class PlainBackend(Backend):
    meter: Meter

    def least_bytes(self, X: Matrix) -> int:
        return kept_bytes(X) + 24 * X.size

    def rows(
        self, X: Matrix, kernel: Kernel, shift: Floats | None, room: int | None = None, cells: Cells | None = None
    ) -> PlainValues:
        return PlainValues(PlainRows(X, kernel, shift, self.meter))

    def gram(self, a: Any, b: Any, precision: Precision) -> NDArray[Any]:
        return a.rows.against(b.rows).astype(precision, copy=False)

    def sums(self, rows: Any, coef: Floats, precision: Precision) -> tuple[Floats, Floats]:
        sums = coef @ self.gram(rows, rows, np.float64)[: coef.size, coef.size :]
        return sums, np.zeros(sums.size)

    def problem_bytes(self, variables: int) -> int:
        return VARIABLE_BYTES * variables

    def wave(self, rows: Any, batch: Batch, segment: Indices, cache_bytes: int, fits: int = 1) -> PlainWave:
        return PlainWave(rows, batch, self.meter)

    def algebra(self, rows: Any, room: int, deadline: float) -> PlainAlgebra:
        return PlainAlgebra(rows, room, self.meter)

    def expansion(
        self, vectors: Matrix, kernel: Kernel, shift: Floats | None, coef: sp.csr_array, intercept: Floats
    ) -> PlainExpansion:
        return PlainExpansion(vectors, kernel, shift, coef, intercept, self.meter)
