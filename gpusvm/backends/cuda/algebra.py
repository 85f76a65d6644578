"""Blocks of the kernel matrix and their Cholesky factors, on a GPU: our tile, then cuSOLVER and cuBLAS through CuPy."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device.driver import Device, DeviceArray
from gpusvm.backends.cuda.device.kernels import Pacer, launch_work
from gpusvm.backends.cuda.values.lists import Lists
from gpusvm.backends.cuda.values.matrices import fill_matrix
from gpusvm.backends.cuda.values.product import Product, float64_cost
from gpusvm.backends.cuda.values.rows import CudaRows
from gpusvm.backends.errors import DeviceError
from gpusvm.backends.protocol import Algebra, Costs, Floats, Indices, Precision

STRIP_VALUES = 1 << 22  # of a product, held at a time
WAIT_LAUNCHES = 4  # a factorisation can't be interrupted, and may last as long as so many launches


class CudaAlgebra(Algebra):
    def __init__(self, rows: CudaRows, room: int, deadline: float) -> None:
        self._rows = rows
        self._device = rows.device
        self._pacer = Pacer(rows.device, deadline)
        self.room = room - (rows.cache.bytes if rows.cache else 0)

    def costs(self, variables: int) -> Costs:
        device = self._device
        multiply = tuning.MULTIPLY_SECONDS / device.multiprocessors
        return Costs(
            tuning.STEP_SECONDS,
            multiply * self._rows.value_cost,
            multiply * float64_cost(device),
            device.multiprocessors,
            tuning.FINISH_START_SECONDS,
            tuning.FINISH_EFFORT,
        )

    def factor_bytes(self, size: int) -> float:
        """CuPy factors a copy of the block."""
        too_long = size**3 / 6 * float64_cost(self._device) > WAIT_LAUNCHES * launch_work(self._device)
        return math.inf if too_long else 16.0 * size**2

    def values(self, down: Indices, across: Indices, precision: Precision) -> NDArray[Any]:
        return self._device.download(self._block(down, across, precision)).astype(precision, copy=False)

    def product(self, targets: Indices, sources: Indices, coef: Floats, precision: Precision) -> Floats:
        device = self._device
        sums = np.zeros(targets.size)
        step = STRIP_VALUES // max(sources.size, 1) + 1
        for first in range(0, targets.size if sources.size else 0, step):
            self._pacer.check_deadline()
            block = self._block(targets[first : first + step], sources, precision)
            weights = device.upload(coef.astype(block.dtype))
            with _libraries(device):
                sums[first : first + step] = (block @ weights).get()
        return sums

    def factor(self, rows: Indices, diagonal: Floats, precision: Precision) -> "CudaFactor":
        block = self._block(rows, rows, precision, self._device.upload(diagonal))
        # CuPy's default is to ignore a failed factorisation.
        with _libraries(self._device) as (cupy, cupyx), cupyx.errstate(linalg="raise"):
            lower = cupy.linalg.cholesky(block)
            # cuSOLVER may take NaN for a positive pivot, and report success. It then reaches every later pivot.
            if not np.isfinite(lower[-1, -1:].get()).all():
                raise np.linalg.LinAlgError("The matrix is not positive definite.")
        return CudaFactor(self._device, lower)

    def _block(self, down: Indices, across: Indices, precision: Precision, diagonal: DeviceArray = None) -> DeviceArray:
        """A precomputed kernel's values are float64 whatever is asked for."""
        device = self._device
        product = Product(self._rows, self._rows, precision)
        out = device.empty((down.size, across.size), product.precision)
        fill_matrix(product, down, Lists(across.size, device.upload(across)), out, self._pacer)
        if diagonal is not None:
            with device.selected():
                out.reshape(-1)[:: down.size + 1] += diagonal.astype(out.dtype)
        return out


class CudaFactor:
    def __init__(self, device: Device, lower: DeviceArray) -> None:
        self._device = device
        self._upper = lower.T  # in Fortran's order, which cuBLAS takes without a copy

    def forward(self, rows: NDArray[Any]) -> NDArray[Any]:
        return self._solve(rows, "T")

    def backward(self, vector: NDArray[Any]) -> NDArray[Any]:
        return self._solve(vector, "N")

    def _solve(self, rows: NDArray[Any], trans: str) -> NDArray[Any]:
        columns = self._device.upload(rows.astype(self._upper.dtype, copy=False)).T
        with _libraries(self._device) as (_, cupyx):
            return cupyx.scipy.linalg.solve_triangular(self._upper, columns, trans=trans, overwrite_b=True).T.get()


@contextmanager
def _libraries(device: Device) -> Iterator[tuple[Any, Any]]:
    """Nothing else needs cuBLAS or cuSOLVER. Where they are missing or can't start, SMO must go on without them."""
    try:
        with device.selected():
            import cupy
            import cupyx.scipy.linalg

            yield cupy, cupyx
    except DeviceError:
        raise
    except (ImportError, RuntimeError) as error:
        raise np.linalg.LinAlgError(f"CuPy's linear algebra failed ({error}).") from error
