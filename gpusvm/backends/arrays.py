"""Arrays on the host or on a GPU. Code above the back ends meets the latter through this, and never through CUDA."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from gpusvm.backends.cuda.device import driver
from gpusvm.backends.cuda.device.driver import is_device_array
from gpusvm.backends.cuda.device.interchange import from_gpu, gpu_of, header_of, is_sparse, to_host

__all__ = [
    "device_selected",
    "from_gpu",
    "gpu_of",
    "header_of",
    "is_device_array",
    "is_sparse",
    "on_device_of",
    "to_host",
]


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
