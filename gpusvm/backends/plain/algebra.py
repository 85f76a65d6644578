"""Blocks of the kernel matrix and their Cholesky factors, by SciPy."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky, solve_triangular

from gpusvm.backends.plain.costs import LONE_STEP_SECONDS, Meter
from gpusvm.backends.plain.values import PlainValues
from gpusvm.backends.protocol import Algebra, Costs, Floats, Indices, Precision

READ_SECONDS = 5e-9
FACTOR_SECONDS = 5e-11


@dataclass
class PlainAlgebra(Algebra):
    rows: PlainValues
    room: int
    meter: Meter

    def costs(self, variables: int) -> Costs:
        return Costs(LONE_STEP_SECONDS, READ_SECONDS, FACTOR_SECONDS, 1)

    def factor_bytes(self, size: int) -> float:
        return 16.0 * size**2

    def values(self, down: Indices, across: Indices, precision: Precision) -> NDArray[Any]:
        self.meter.spend_on_fit(READ_SECONDS * down.size * across.size)
        return self.rows.between(down, across)

    def product(self, targets: Indices, sources: Indices, coef: Floats, precision: Precision) -> Floats:
        self.meter.spend_on_fit(READ_SECONDS * targets.size * sources.size)
        return self.rows.product(targets, sources, coef)

    def factor(self, rows: Indices, diagonal: Floats, precision: Precision) -> "PlainFactor":
        self.meter.spend_on_fit(FACTOR_SECONDS * rows.size**3 / 6)
        square = self.values(rows, rows, precision)
        square[np.diag_indices(rows.size)] += diagonal
        return PlainFactor(cholesky(square, lower=True, overwrite_a=True, check_finite=False))


class PlainFactor(NamedTuple):
    lower: Floats

    def forward(self, rows: NDArray[Any]) -> NDArray[Any]:
        return solve_triangular(self.lower, rows.T, lower=True, check_finite=False).T

    def backward(self, vector: NDArray[Any]) -> NDArray[Any]:
        return solve_triangular(self.lower, vector, lower=True, trans="T", check_finite=False)
