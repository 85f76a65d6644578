"""`kernel_matrix`."""

from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.arrays import device_selected, gpu_of, is_device_array, on_device_of, to_host
from gpusvm.backends.devices import backend_for_values
from gpusvm.backends.kernel import Kernel, Kind
from gpusvm.fitting import inputs
from gpusvm.fitting.parameters import KERNEL_CONSTRAINTS, KERNEL_NAMES, CommonParameters
from gpusvm.sklearn_private import StrOptions, validate_params


@validate_params(
    {**KERNEL_CONSTRAINTS, "kernel": [StrOptions(KERNEL_NAMES)], "n_jobs": [Integral, None]},
    prefer_skip_nested_validation=True,
)
def kernel_matrix(
    X: Any,
    Y: Any = None,
    *,
    kernel: str = "rbf",
    gamma: float | str = "scale",
    degree: int = 3,
    coef0: float = 0.0,
    device: str = "auto",
    n_jobs: int | None = None,
) -> Any:
    """The kernel's value for each row of X with each row of Y.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_rows, n_features)
        On the host or on a GPU, as for `fit`.
    Y : array or sparse matrix of shape (n_other_rows, n_features), default=X
    kernel, gamma, degree, coef0, device, n_jobs
        As for `SVC`. ``gamma="scale"`` is taken from Y, which is the training data in
        ``kernel_matrix(X_test, X_train)``.

    Returns
    -------
    array of shape (n_rows, n_other_rows)
        float32 if both inputs are, else float64. A CuPy array if either input is on a GPU.

    Examples
    --------
    >>> from gpusvm import kernel_matrix
    >>> kernel_matrix([[0.0], [1.0]], kernel="rbf", gamma=1.0).round(3)
    array([[1.   , 0.368],
           [0.368, 1.   ]])
    """
    given = Y if gpu_of(X) is None else X
    X = inputs.checked_matrix(X)
    Y = X if Y is None else inputs.checked_matrix(Y)
    if X.shape[1] != Y.shape[1]:
        raise ValueError(f"X has {X.shape[1]} features, but Y has {Y.shape[1]}.")
    placed, other = (Y, X) if is_device_array(Y) and not is_device_array(X) else (X, Y)
    backend = backend_for_values(device, n_jobs, placed, Kernel(Kind[kernel.upper()]), other.shape[0])
    if sp.issparse(X) != sp.issparse(Y):
        X, Y = (inputs.checked_matrix(sp.csr_array(to_host(Z))) for Z in (X, Y))
    same = X is Y
    X, Y = inputs.for_backend(X, backend), inputs.for_backend(Y, backend)
    function, shift = inputs.describe_kernel(
        Y, CommonParameters(kernel=kernel, gamma=gamma, coef0=coef0, degree=degree)
    )
    if not same and is_device_array(placed) and not sp.issparse(X):
        inputs.finite_moments(X)
    if not same:
        inputs.check_sign(X, function.kind)
    b = inputs.prepared_rows(Y, backend, function, shift)
    a = b if same else inputs.prepared_rows(X, backend, function, shift)
    single = X.dtype == Y.dtype == np.float32
    # Float32 input is computed in float64 too where float32 would lose more than a few digits.
    if single and all(_float32_is_enough(rows) for rows in (a, b)):
        return on_device_of(backend.gram(a, b, np.float32), given)
    with device_selected(values := backend.gram(a, b, np.float64)):
        return on_device_of(values.astype(np.float32) if single else values, given)


def _float32_is_enough(rows: Any) -> bool:
    bound = rows.float32_error
    scale = rows.kernel.largest_value(rows.largest_norm)
    return bound is not None and bound.at_most(rows.largest_norm) < 1e-3 * scale
