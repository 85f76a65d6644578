"""Arrays on the host or on a GPU, from any library, none of which is imported.

Code above the back ends meets a GPU's arrays through this, and never through CUDA.
"""

import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.cuda.device import driver, failures
from gpusvm.backends.cuda.device.driver import DeviceArray, is_device_array
from gpusvm.backends.errors import DeviceError

_DLPACK_CUDA = 2, 13  # kDLCUDA and kDLCUDAManaged


def is_frame(x: Any) -> bool:
    """Whether x is a cuDF frame or series. The type is asked, since a pandas frame's columns pass for attributes."""
    return hasattr(type(x), "to_cupy") and hasattr(type(x), "to_pandas")


def is_sparse(x: Any) -> bool:
    sparse = sys.modules.get("cupyx.scipy.sparse")
    return sparse is not None and bool(sparse.issparse(x))


def gpu_of(x: Any) -> int | None:
    """The GPU that holds x, or None if x is NumPy's to read. Nothing is copied or waited for."""
    if x is None or isinstance(x, np.ndarray):
        return None
    if is_device_array(x) or is_sparse(x):
        return driver.device_index(x.data if is_sparse(x) else x)
    kind, index = _dlpack_device(x)
    pointer = _pointer(x) if kind is None and not is_frame(x) else None
    if not (kind in _DLPACK_CUDA or is_frame(x) or pointer is not None):
        return None
    try:
        cupy = failures.import_cupy()
    except DeviceError:  # JAX and Numba can still hand NumPy a copy, and PyTorch says how to.
        return None
    if kind is not None:
        return index
    driver.refuse_if_forked()
    with failures.reported(cupy, "the GPU"):
        runtime = cupy.cuda.runtime
        # cuDF works on the current device, and an empty array has no address.
        return int(runtime.pointerGetAttributes(pointer).device if pointer else runtime.getDevice())


def from_gpu(x: Any) -> Any:
    """Dense data on a GPU as a CuPy array, and CuPy's sparse matrices as SciPy's. Anything else is left as it is.

    The array is ready for use on CuPy's current stream. Except for a frame's, it shares x's memory.
    """
    if is_device_array(x) or (index := gpu_of(x)) is None:
        return x
    try:
        with driver.selected(index):
            return x.get() if is_sparse(x) else _as_array(x, failures.import_cupy())
    except DeviceError:
        raise
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"This {type(x).__name__} on cuda:{index} can't be read as a dense array of numbers, with none missing: "
            f"{error}"
        ) from error


def to_host(x: Any) -> Any:
    """Data on a GPU as NumPy's, SciPy's or pandas's. Anything else is left as it is."""
    if (index := gpu_of(x)) is None:
        return x
    with driver.selected(index):
        if is_frame(x):  # It may hold text, which CuPy can't.
            return x.to_pandas()
        return x.get() if is_sparse(x) else from_gpu(x).get()


def header_of(x: Any) -> Any:
    """A cuDF frame's columns as a pandas frame with no rows, from which scikit-learn can take their names."""
    return to_host(x.head(0)) if is_frame(x) and hasattr(x, "columns") else None


def on_device_of(result: Any, X: Any) -> Any:
    """A CuPy array if X, as the user gave it, is on a GPU, else a NumPy array. Text can't go to a GPU."""
    if (index := gpu_of(X)) is None:
        return to_host(result)
    if is_device_array(result) or result.dtype.kind not in "biuf":
        return result
    return driver.Device(index).upload(result)


def device_selected(array: Any) -> AbstractContextManager[Any]:
    """CuPy's operators run on the current device, which this makes the array's. Their errors become ours."""
    return driver.selected(driver.device_index(array)) if is_device_array(array) else nullcontext()


def taken(X: Any, index: Any) -> Any:
    """X[index] where X is, for an index on the host."""
    if not is_device_array(X):
        return X[index]
    with device_selected(X):
        return X[on_device_of(index, X)]


def rows_on_host(X: Any, index: Any) -> Any:
    """Dense ones keep their type, which loses nothing. Sparse ones become float64."""
    rows = to_host(taken(X, index))
    return rows.astype(np.float64, copy=False) if sp.issparse(rows) else np.ascontiguousarray(rows)


def _as_array(x: Any, cupy: Any) -> DeviceArray:
    if is_frame(x):
        # cuDF names no stream, and both it and CuPy may take part in joining the columns.
        cupy.cuda.Device().synchronize()
        array = x.to_cupy()
        cupy.cuda.Device().synchronize()
        return array
    # DLPack comes first: PyTorch's array interface names no stream, but its DLPack export makes ours wait.
    if _dlpack_device(x)[0] is None:
        return cupy.asarray(x)  # It waits for the stream that the interface names.
    if getattr(x, "requires_grad", False):  # PyTorch won't export it, and no gradient flows through a fit.
        x = x.detach()
    if "bfloat16" in str(getattr(x, "dtype", "")):  # NumPy has no such type, and float32 holds it exactly.
        x = x.float() if hasattr(x, "float") else x.astype("float32")
    return cupy.from_dlpack(x)


def _dlpack_device(x: Any) -> tuple[int | None, int | None]:
    with suppress(Exception):  # Libraries refuse in ways of their own, as Arrow does text and JAX sharded arrays.
        return x.__dlpack_device__()
    return None, None


def _pointer(x: Any) -> int | None:
    with suppress(Exception):
        return int(x.__cuda_array_interface__["data"][0])
    return None
