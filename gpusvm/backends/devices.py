"""The choice of a back end, and the place of a result."""

import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import joblib

from gpusvm.backends.cuda import driver
from gpusvm.backends.cuda.driver import is_device_array
from gpusvm.backends.cuda.interchange import from_gpu, gpu_of, header_of, is_sparse, to_host
from gpusvm.backends.errors import DeviceError, DeviceWarning, GpuDistrustedError
from gpusvm.backends.plain import allowance
from gpusvm.backends.plain.allowance import Errand
from gpusvm.backends.plain.backend import PlainBackend
from gpusvm.backends.protocol import Backend
from gpusvm.backends.self_check import self_check

# Code above the back ends meets arrays on a GPU through these, and never through the CUDA driver.
__all__ = ["beside", "device_of", "from_gpu", "gpu_of", "header_of", "is_device_array", "is_sparse", "to_host"]

# Below this many multiply-adds, launches and copies take a GPU longer than the CPU needs for the whole job.
GPU_WORK = 2e8

_lock = threading.Lock()
_gpus: dict[int, Any] = {}  # those that passed the self-check
_unusable: set[int] = set()  # those that "auto" has given up on
_cores = joblib.cpu_count()  # respects affinity and a container's quota


def _renew_lock() -> None:
    """The thread that held it at a fork doesn't exist in the child."""
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def choose_backend(device: str, n_jobs: int | None, X: Any, work: float, errand: Errand | None = None) -> Backend:
    """The back end for about `work` multiply-adds on X. By default an array that is on a GPU stays there."""
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", device):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    on_gpu = driver.is_device_array(X)
    index = int(device[5:]) if ":" in device else driver.device_index(X) if on_gpu else 0
    if device.startswith("cuda"):
        return _gpu(index)
    if device == "auto" and (on_gpu or work >= GPU_WORK) and index not in _unusable:
        try:
            if driver.gpu_present():
                return _gpu(index)
        except DeviceError as error:
            warnings.warn(f"Using the CPU, since the GPU can't be used. {error}", DeviceWarning, stacklevel=2)
            if isinstance(error.__cause__, MemoryError):  # it may have room next time
                return cpu_backend(n_jobs, errand)
        _unusable.add(index)
    return cpu_backend(n_jobs, errand)


@contextmanager
def falling_back(device: str, backend: Backend) -> Iterator[None]:
    """A GPU that "auto" chose and that fails in this block isn't chosen again. The job's owner must repeat it."""
    try:
        yield
    except DeviceError as error:
        if device != "auto" or backend.on_host:
            raise
        _unusable.add(int(backend.name.removeprefix("cuda:")))
        warnings.warn(f"Using the CPU instead. {error}", DeviceWarning, stacklevel=3)
        raise GpuDistrustedError(str(error)) from error


def cpu_backend(n_jobs: int | None, errand: Errand | None = None) -> Backend:
    """`n_jobs` counts as in scikit-learn, except for None. A small `errand` may need no Numba."""
    if n_jobs == 0:
        raise ValueError("n_jobs must not be 0: give a number of threads, or None for every core.")
    if errand and allowance.covers(errand):
        return PlainBackend()
    from gpusvm.backends.cpu.backend import CpuBackend

    if n_jobs is None:
        return CpuBackend(default_threads())
    return CpuBackend(int(n_jobs) if n_jobs > 0 else max(1, _cores + 1 + int(n_jobs)))


def default_threads() -> int:
    """Every core, within OMP_NUM_THREADS, by which joblib and Dask tell each of their workers its share."""
    share = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(share) or _cores, _cores) if share.isdecimal() else _cores


def _gpu(index: int) -> Backend:
    driver.refuse_if_forked()
    with _lock:
        if index not in _gpus:
            from gpusvm.backends.cuda.backend import CudaBackend

            backend = CudaBackend(index)
            _check(backend)
            _gpus[index] = backend
        _gpus[index].device.require_alive()
        return _gpus[index]


def _check(backend: Backend) -> None:
    """A failed allocation gets a second try."""
    for last in (False, True):
        try:
            return self_check(backend)
        except DeviceError as error:
            if last or not isinstance(error.__cause__, MemoryError):
                raise
        finally:
            backend.release()


def beside(result: Any, X: Any) -> Any:
    """A CuPy array if X, as the user gave it, is on a GPU, else a NumPy array. Text can't go to a GPU."""
    if (index := gpu_of(X)) is None:
        return to_host(result)
    if driver.is_device_array(result) or result.dtype.kind not in "biuf":
        return result
    return driver.Device(index).upload(result)


def device_of(array: Any) -> AbstractContextManager[Any]:
    """CuPy's operators run on the current device, which this makes the array's. Their errors become ours."""
    return driver.selected(driver.device_index(array)) if driver.is_device_array(array) else nullcontext()
