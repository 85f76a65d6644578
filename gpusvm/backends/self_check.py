"""A device's first job: a tiny prediction, compared with NumPy.

It tries the compiler, the copies and the tile, with kernels that nearly every job needs anyway. A fit's own kernels are
checked by the host on the fit itself; see `fitting.audit`.
"""

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.errors import DeviceError
from gpusvm.backends.kernel import Kernel, Kind
from gpusvm.backends.protocol import Backend

ROWS = 12
COLUMNS = 5
GAMMA = 0.25
ALLOWED_ERROR = 1e-12


def self_check(backend: Backend) -> None:
    random = np.random.default_rng(0)
    X = random.normal(size=(ROWS, COLUMNS))
    coef = random.normal(size=(ROWS, 1))
    try:
        model = backend.expansion(X, Kernel(Kind.RBF, GAMMA), np.zeros(COLUMNS), sp.csr_array(coef), np.ones(1))
        values = model.evaluate(X)
    except DeviceError:
        raise
    except Exception as error:  # a driver, NVRTC or CuPy may fail in any way
        raise DeviceError(f"The self-check of {backend.name} failed with {error!r}. Try device='cpu'.") from error
    finally:
        backend.release()
    expected = np.exp(-GAMMA * np.square(X[:, None] - X).sum(axis=2)) @ coef + 1
    if not np.abs(values - expected).max() <= ALLOWED_ERROR:
        raise DeviceError(
            f"The self-check of {backend.name} failed: its kernel values disagreed with NumPy. "
            "Use device='cpu', and please report this with the GPU's model and driver version."
        )
