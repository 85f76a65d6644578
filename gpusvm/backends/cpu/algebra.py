"""Blocks of the kernel matrix and their Cholesky factors, on the CPU.

BLAS and LAPACK are called through the pointers that SciPy exports for Cython, since its Python wrappers hold the GIL.
They work in place on C-ordered blocks, which Fortran sees transposed, so a lower triangle here is an upper one there.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address
from numpy.typing import NDArray

from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.runtime.threads import Pool
from gpusvm.backends.cpu.values.owner import KernelValues
from gpusvm.backends.cpu.values.submatrices import submatrix
from gpusvm.backends.protocol import Costs, Floats, Indices, Precision
from gpusvm.backends.threads import limit_this_thread

STRIP = 320  # columns of a factor that are kept together. A call of BLAS takes one strip, so none is long.
SOLVED_TOGETHER = 64  # right-hand sides in one thread's share
# Seconds on one core with AVX-512.
STEP_SECONDS = 1.6e-9  # for a step of SMO, for each place in its working set
VALUE_SECONDS = 3e-11  # for a multiply-add of a kernel value
FACTOR_SECONDS = 2.5e-11  # for a multiply-add of a factorisation
SIDE_BY_SIDE = 4  # stands for the number of threads, on which no decision may depend


class CpuAlgebra:
    def __init__(self, values: KernelValues, room: int) -> None:
        self._values = values
        self._pool = values.pool
        self.room = room - values.stored_bytes

    def costs(self, variables: int) -> Costs:
        step = STEP_SECONDS * tuning.working_set_size(variables)
        value = VALUE_SECONDS * self._values.workload.value_cost
        return Costs(step, value, FACTOR_SECONDS, SIDE_BY_SIDE)

    def factor_bytes(self, size: int) -> float:
        return 4.0 * size * (size + STRIP)

    def values(self, down: Indices, across: Indices, precision: Precision) -> NDArray[Any]:
        block = np.empty((down.size, across.size), precision)
        starts = np.arange(down.size, dtype=np.int64) * across.size
        self._values.blocks(submatrix(down, across), starts, block.reshape(-1))
        return block

    def product(self, targets: Indices, sources: Indices, coef: Floats, precision: Precision) -> Floats:
        sums = np.zeros(targets.size)
        self._values.sums(submatrix(sources, targets), coef, sums, precision)
        return sums

    def factor(self, rows: Indices, diagonal: Floats, precision: Precision) -> "CpuFactor":
        # A narrow kernel's tiny values would breed denormal numbers, which are slow. One rounding error prevents that.
        lift = precision(np.finfo(precision).epsneg * self._values.kernel.decays)
        strips = []
        for first in range(0, rows.size, STRIP):
            strip = self.values(rows[first:], rows[first : first + STRIP], precision)
            strip += lift
            strip[np.diag_indices(strip.shape[1])] += diagonal[first : first + STRIP]
            strips.append(strip)
        return CpuFactor(strips, self._pool)

    def close(self) -> None:
        self._pool.close()


class CpuFactor:
    """L in strips of columns, each from its diagonal down. Threads share out whole strips, so the bits never differ."""

    def __init__(self, strips: list[NDArray[Any]], pool: Pool) -> None:
        self._strips = strips
        self._pool = pool
        self._complete(strips[0])
        for done, strip in enumerate(strips[:-1]):
            self._share_out(partial(self._eliminate, done), range(done + 1, len(strips)), len(strip) * strip.size / 2)

    def forward(self, rows: NDArray[Any]) -> NDArray[Any]:
        solved = np.array(rows, self._strips[0].dtype, order="C")
        shares = [solved[first : first + SOLVED_TOGETHER] for first in range(0, len(solved), SOLVED_TOGETHER)]
        self._share_out(self._substitute, shares, solved.size * solved.shape[1] / 2)
        return solved

    def backward(self, vector: NDArray[Any]) -> NDArray[Any]:
        solved = vector.astype(self._strips[0].dtype)
        for strip in reversed(self._strips):
            width = strip.shape[1]
            rest = solved[-len(strip) :]
            rest[:width] -= rest[width:] @ strip[width:]
            solve_rows(strip[:width], rest[None, :width], transposed=True)
        return solved

    def _eliminate(self, done: int, later: int) -> None:
        """The strip next to the finished one is completed at once, while other threads go on with the rest."""
        strip = self._strips[later]
        width = strip.shape[1]
        left = self._strips[done][-len(strip) :]
        subtract_square(strip[:width], left[:width])
        subtract_product(strip[width:], left[width:], left[:width])
        if later == done + 1:
            self._complete(strip)

    def _complete(self, strip: NDArray[Any]) -> None:
        width = strip.shape[1]
        cholesky(strip[:width])
        solve_rows(strip[:width], strip[width:])

    def _substitute(self, rows: NDArray[Any]) -> None:
        for strip in self._strips:
            width = strip.shape[1]
            rest = rows[:, -len(strip) :]
            solve_rows(strip[:width], rest[:, :width])
            subtract_product(rest[:, width:], rest[:, :width], strip[width:])

    def _share_out(self, task: Callable[[Any], None], items: Sequence[Any], work: float) -> None:
        def on_one_thread(item: Any, worker: int) -> None:
            limit_this_thread()
            task(item)

        self._pool.each(on_one_thread, items, work)


def cholesky(square: NDArray[Any]) -> None:
    """The lower triangle becomes L, with LLᵀ = square."""
    info = ctypes.c_int()
    _call("lapack", "potrf", square, b"U", len(square), square, ctypes.byref(info))
    if info.value or not np.isfinite(square[-1, -1]):
        raise np.linalg.LinAlgError("The matrix is not positive definite.")


def solve_rows(lower: NDArray[Any], rows: NDArray[Any], transposed: bool = False) -> None:
    """Each row x becomes L⁻¹x, or L⁻ᵀx."""
    _call("blas", "trsm", rows, b"L", b"U", b"N" if transposed else b"T", b"N", len(lower), len(rows), 1.0, lower, rows)


def subtract_product(out: NDArray[Any], a: NDArray[Any], b: NDArray[Any]) -> None:
    """out −= abᵀ."""
    _call("blas", "gemm", out, b"T", b"N", len(b), len(a), a.shape[1], -1.0, b, a, 1.0, out)


def subtract_square(out: NDArray[Any], a: NDArray[Any]) -> None:
    """out −= aaᵀ, on the lower triangle."""
    _call("blas", "syrk", out, b"U", b"T", len(a), a.shape[1], -1.0, a, 1.0, out)


def _call(library: str, name: str, out: NDArray[Any], *args: Any) -> None:
    """Fortran takes everything by reference, and after each matrix the distance between its rows."""
    if not out.size:
        return
    single = out.dtype == np.float32
    references: list[Any] = []
    for arg in args:
        if isinstance(arg, np.ndarray):
            if arg.dtype != out.dtype or (arg.shape[1] > 1 and arg.strides[1] != arg.itemsize):
                raise ValueError(f"{name} needs contiguous rows of one type.")
            distance = max(arg.strides[0] // arg.itemsize, arg.shape[1])
            references += [arg.ctypes.data, ctypes.byref(ctypes.c_int(distance))]
        elif isinstance(arg, float):
            references.append(ctypes.byref(ctypes.c_float(arg) if single else ctypes.c_double(arg)))
        else:
            references.append(ctypes.byref(ctypes.c_int(arg)) if isinstance(arg, int) else arg)
    _routine(library, ("s" if single else "d") + name, len(references))(*references)


@cache
def _routine(library: str, name: str, arguments: int) -> Any:
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)
