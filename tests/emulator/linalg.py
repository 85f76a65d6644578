"""cupy.linalg.cholesky, cupyx.errstate and cupyx.scipy.linalg.solve_triangular, as CuPy 14.2 has them."""

from contextlib import contextmanager
from threading import local
from types import ModuleType, SimpleNamespace

import numpy as np
import scipy.linalg

from tests.emulator.array import operand, store


def add_linear_algebra(gpu, cupy):
    """Returns the modules of cupyx by name."""
    state = local()

    @contextmanager
    def errstate(*, linalg):
        before, state.linalg = getattr(state, "linalg", "ignore"), linalg
        try:
            yield
        finally:
            state.linalg = before

    def cholesky(a):
        """Unless it is told to raise, it returns whatever the failed factorisation left behind. NaN is no failure."""
        copy = a.copy()
        try:
            operand(copy)[...] = np.nan if np.isnan(operand(a)).any() else np.linalg.cholesky(operand(a))
        except np.linalg.LinAlgError:
            if getattr(state, "linalg", "ignore") == "raise":
                raise
        return copy

    def solve_triangular(a, b, trans=0, lower=False, overwrite_b=False):
        if not a.flags.f_contiguous:
            raise AssertionError("CuPy would copy the whole triangle for each solve.")
        solved = scipy.linalg.solve_triangular(operand(a), operand(b), trans, lower, check_finite=False)
        return store(gpu, np.asfortranarray(solved, a.dtype))

    cupy.linalg = SimpleNamespace(cholesky=cholesky)
    modules = {name: ModuleType(name) for name in ("cupyx", "cupyx.scipy", "cupyx.scipy.linalg")}
    cupyx, package, linalg = modules.values()
    cupyx.errstate, cupyx.scipy, package.linalg, linalg.solve_triangular = errstate, package, linalg, solve_triangular
    return modules
