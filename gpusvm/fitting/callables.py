"""A kernel that the user gives as a function of two sets of rows."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from gpusvm.backends.arrays import to_host
from gpusvm.backends.protocol import Indices, Matrix
from gpusvm.fitting import inputs
from gpusvm.sklearn_private import _num_samples, _safe_indexing

KernelFunction: TypeAlias = Callable[[Any, Any], Any]

TRIED_ROWS = 256
ROUNDINGS = 64  # by which two calls may differ, since a matrix product adds in an order that depends on its shape


def values(kernel: KernelFunction, X: Any, others: Any) -> Matrix:
    found = inputs.dense(inputs.checked_matrix(kernel(X, others)))
    if found.shape != (expected := (_num_samples(X), _num_samples(others))):
        raise ValueError(f"The kernel function returned shape {found.shape}; it should be {expected}.")
    return found


def vectors_suffice(kernel: KernelFunction, X: Any, support: Indices, gram: Matrix) -> bool:
    """Whether the support vectors alone, as its second argument, give the values that all the training rows gave.

    They don't if the function looks at that argument as a whole, as one that standardises it does.
    """
    rows = np.unique(np.linspace(0, gram.shape[0] - 1, TRIED_ROWS).astype(int))
    expected = to_host(gram[rows][:, support])
    try:
        with np.errstate(all="ignore"):
            found = to_host(values(kernel, _safe_indexing(X, rows), _safe_indexing(X, support)))
    except Exception:  # The data can't be indexed, or the function is bound to all the training rows.
        return False
    allowed = ROUNDINGS * np.finfo(found.dtype).eps * np.abs(expected).max()
    return bool(np.abs(found - expected).max() <= allowed)
