"""The machine's rate at a float32 matrix product, by NumPy's BLAS or by cuBLAS. No kernel value can come faster."""

from typing import Any

import numpy as np

from bench.timing import synchronise, warm_times
from gpusvm.backends.arrays import device_selected


def gemm_rate(backend: Any, side: int, seconds: float) -> float | None:
    """Operations a second on square matrices, at best. None if cuBLAS can't be loaded, since gpusvm doesn't need it."""
    a, b = np.random.default_rng(0).random((2, side, side), np.float32)
    if backend.name != "cpu":
        a, b = map(backend.device.upload, (a, b))

    def multiply() -> None:
        with device_selected(a):
            _ = a @ b
        synchronise(backend)

    try:
        return 2 * side**3 / min(warm_times(multiply, seconds))
    except (ImportError, OSError, RuntimeError):  # which of them depends on how CuPy looks for the library
        return None
