"""Whether a fit's result is the same wherever it starts and whichever way it goes.

Under an indefinite kernel there are many local optima, and a fit that `max_iter` ends hasn't reached any.
"""

from typing import Any

import numpy as np
from scipy.linalg import cholesky

from gpusvm.backends.arrays import to_host
from gpusvm.backends.kernel import Kernel, Kind
from gpusvm.backends.protocol import Matrix

CHECKED_ROWS = 5000  # of a given kernel matrix. Factoring a larger one would take longer than many fits.


def has_one_result(svm: Any, X: Matrix | None = None) -> bool:
    """X is the checked training data. Without it, a precomputed or callable kernel gets the benefit of the doubt."""
    if svm.max_iter != -1:
        return False
    if callable(svm.kernel) or svm.kernel == "precomputed":
        return X is None or (X.shape[0] <= CHECKED_ROWS and _is_definite(to_host(X)))
    return Kernel(Kind[svm.kernel.upper()], coef0=svm.coef0).is_definite


def _is_definite(gram: Any) -> bool:
    """Positive semi-definite, but for the rounding of its values."""
    rounding = len(gram) * np.finfo(gram.dtype).eps * np.abs(gram.diagonal()).max() + np.finfo(float).tiny
    if not np.abs(gram - gram.T).max() <= rounding:
        return False
    lifted = np.array(gram, np.float64)
    lifted[np.diag_indices(len(gram))] += rounding
    try:
        cholesky(lifted.T, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:
        return False
    return True
