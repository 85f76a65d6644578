"""SciPy's BLAS and LAPACK, in place on C-ordered blocks of rows.

They are called through the pointers that SciPy exports for Cython, since its Python wrappers hold the GIL.
Fortran sees each block transposed, so a lower triangle here is an upper one there.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address
from numpy.typing import NDArray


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
