"""The choice of a back end: a GPU, the CPU's compiled code, or NumPy until that code is worth having."""

import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

import joblib
import numpy as np
import scipy.sparse as sp

from gpusvm.backends import code_cache
from gpusvm.backends.code_cache import Purpose
from gpusvm.backends.cuda.device import driver
from gpusvm.backends.errors import DeviceError, DeviceWarning, GpuDistrustedError, StartAgainError
from gpusvm.backends.kernel import Kernel, Kind
from gpusvm.backends.plain import costs
from gpusvm.backends.plain.backend import PlainBackend
from gpusvm.backends.protocol import Backend, Matrix

# Below this many multiply-adds, launches and copies take a GPU longer than the CPU needs for the whole job.
GPU_WORK = 2e8
# NumPy serves for so many nominal seconds, in place of compiling the CPU's code and of loading it from the disk.
COMPILING_SECONDS = 20.0
LOADING_SECONDS = 1.0
# A program that has run before is likely to run again, so NumPy's seconds in earlier processes count so many times.
REPEAT_WEIGHT = 4
BRIEF_SECONDS = 0.25  # A process that needs no more of NumPy never compiles, and isn't counted.

Result = TypeVar("Result")


class ColdStart:
    """NumPy serves in place of the compiled code until it has cost about as much as getting that code would."""

    def __init__(self) -> None:
        self.spent = 0.0  # seconds; see `plain.costs`
        self.is_over = False
        self.is_only_job = False  # The process ends after this job, so even loading compiled code may not pay.
        self._is_stored = cache(code_cache.has_cpu_code)
        self._earlier = cache(code_cache.numpy_seconds)
        self._recorded = 0.0

    def allows(self, seconds: float, purpose: Purpose) -> bool:
        total = self.spent + seconds
        if self.is_over:
            return False
        if self.is_only_job and total < LOADING_SECONDS:
            return True
        earlier = self._earlier() if total > BRIEF_SECONDS else 0.0
        return total + REPEAT_WEIGHT * earlier < COMPILING_SECONDS and not self._is_stored(purpose)

    def spend(self, seconds: float) -> None:
        self.spent += seconds
        would_not_load = self.is_only_job and self.spent < LOADING_SECONDS
        if self.spent > self._recorded + BRIEF_SECONDS and not would_not_load:
            code_cache.record_numpy_seconds(self._earlier() + self.spent)
            self._recorded = self.spent

    def spend_on_fit(self, seconds: float) -> None:
        """Withdraws from a fit that turns out to be hard."""
        self.spend(seconds)
        patience = 2 * LOADING_SECONDS if self.is_only_job else COMPILING_SECONDS
        if self.spent > patience and not self.allows(0, Purpose.FIT):
            raise StartAgainError


_cold_start = ColdStart()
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


def use_compiled_code() -> None:
    """From now on NumPy never serves in its place."""
    _cold_start.is_over = True


def expect_one_job() -> None:
    _cold_start.is_only_job = True


def backend_for_fit(
    device: str, n_jobs: int | None, X: Matrix, kernel: Kernel, budget: float, numpy_agrees: Callable[[], bool]
) -> Backend:
    """`budget` is the bytes that the user allows for kernel values.

    `numpy_agrees` says whether NumPy would give the compiled code's model. It is asked only if that matters.
    """

    def suits_numpy() -> bool:
        is_quick = _cold_start.allows(costs.fit_seconds(kernel, X), Purpose.FIT)
        return is_quick and costs.kept_bytes(X) <= budget and numpy_agrees()

    return choose_backend(device, n_jobs, X, float(X.size) * X.shape[0], suits_numpy)


def backend_for_values(device: str, n_jobs: int | None, X: Matrix, kernel: Kernel, others: int) -> Backend:
    """For the kernel values of X's rows against so many others."""

    def suits_numpy() -> bool:
        return _cold_start.allows(costs.values_seconds(kernel, X, others), Purpose.VALUES)

    return choose_backend(device, n_jobs, X, float(X.size) * others, suits_numpy)


def choose_backend(
    device: str,
    n_jobs: int | None = None,
    X: Any = None,
    work: float = 0,
    suits_numpy: Callable[[], bool] = lambda: False,
) -> Backend:
    """The back end for about `work` multiply-adds on X. `n_jobs` counts as in scikit-learn, except for None."""
    if gpu := _chosen_gpu(device, X, work):
        return gpu
    if n_jobs == 0:
        raise ValueError("n_jobs must not be 0: give a number of threads, or None for every core.")
    if not _cold_start.is_over and suits_numpy():
        return PlainBackend(_cold_start)
    from gpusvm.backends.cpu.backend import CpuBackend

    use_compiled_code()
    if n_jobs is None:
        return CpuBackend(default_threads())
    return CpuBackend(int(n_jobs) if n_jobs > 0 else max(1, _cores + 1 + int(n_jobs)))


def _chosen_gpu(device: str, X: Any, work: float) -> Backend | None:
    """By default an array that is on a GPU stays there."""
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", device):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    on_gpu = driver.is_device_array(X)
    index = driver.device_index(X) if on_gpu else 0
    if ":" in device:
        index = int(device.removeprefix("cuda:"))
    if device.startswith("cuda"):
        return _gpu(index)
    if device == "auto" and (on_gpu or work >= GPU_WORK) and index not in _unusable:
        try:
            if driver.gpu_present():
                return _gpu(index)
        except DeviceError as error:
            warnings.warn(f"Using the CPU, since the GPU can't be used. {error}", DeviceWarning, stacklevel=2)
            if isinstance(error.__cause__, MemoryError):  # it may have room next time
                return None
        _unusable.add(index)
    return None


def repeated(job: Callable[[], Result]) -> Result:
    """Runs the job again if its back end withdraws. One that has withdrawn isn't chosen again."""
    while True:
        with suppress(StartAgainError):
            return job()


@contextmanager
def falling_back(device: str, backend: Backend) -> Iterator[None]:
    """A GPU that "auto" chose and that fails in this block isn't chosen again. The job must be `repeated`."""
    try:
        yield
    except DeviceError as error:
        if device != "auto" or backend.on_host:
            raise
        _unusable.add(int(backend.name.removeprefix("cuda:")))
        warnings.warn(f"Using the CPU instead. {error}", DeviceWarning, stacklevel=3)
        raise GpuDistrustedError(str(error)) from error


def default_threads() -> int:
    """Every core, within OMP_NUM_THREADS, by which joblib and Dask tell each of their workers its share."""
    share = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(share) or _cores, _cores) if share.isdecimal() else _cores


def survey_gpus() -> dict[str, Any]:
    """For `gpusvm info`: those that work, and why there are none or what is wrong with their compiler."""
    gpus: list[Any] = []
    try:
        while True:  # until there is no such GPU
            gpus.append(_gpu(len(gpus)))
    except DeviceError as error:
        problem = next(filter(None, (gpu.device.compiler_fault() for gpu in gpus)), None) if gpus else str(error)
    return {
        "gpu_present": bool(gpus) or driver.gpu_present(),
        "gpus": [gpu.name for gpu in gpus],
        "gpu_problem": problem,
    }


def gpu_capabilities() -> list[int]:
    """Of each GPU, as 90 for 9.0. Raises DeviceError if not even the first can be used."""
    capabilities: list[int] = []
    try:
        while driver.gpu_present():  # until there is no such GPU
            capabilities.append(driver.Device(len(capabilities)).capability)
    except DeviceError:
        if not capabilities:
            raise
    return capabilities


def compile_for_gpu(capability: int) -> None:
    """Put every kernel in the cache of compiled code. That needs no GPU."""
    from gpusvm.backends.cuda.device import kernels

    kernels.build_all(capability)


def _gpu(index: int) -> Backend:
    driver.refuse_if_forked()
    with _lock:
        if index not in _gpus:
            from gpusvm.backends.cuda.backend import CudaBackend

            backend = CudaBackend(index)
            self_check(backend)
            _gpus[index] = backend
        _gpus[index].device.require_alive()
        return _gpus[index]


def self_check(backend: Backend) -> None:
    """A GPU's first job: a tiny prediction, compared with NumPy. It tries the compiler, the copies and the tile.

    A fit's own kernels are checked by the host on the fit itself; see `fitting.audit`.
    """
    random = np.random.default_rng(0)
    X = random.normal(size=(12, 5))
    coef = random.normal(size=(12, 1))
    kernel = Kernel(Kind.RBF, gamma=0.25)
    try:
        values = backend.expansion(X, kernel, np.zeros(5), sp.csr_array(coef), np.ones(1)).evaluate(X)
    except DeviceError:
        raise
    except Exception as error:  # a driver, NVRTC or CuPy may fail in any way
        raise DeviceError(f"The self-check of {backend.name} failed with {error!r}. Try device='cpu'.") from error
    finally:
        backend.release()
    expected = np.exp(-kernel.gamma * np.square(X[:, None] - X).sum(axis=2)) @ coef + 1
    if not np.abs(values - expected).max() <= 1e-12:
        raise DeviceError(
            f"The self-check of {backend.name} failed: its kernel values disagreed with NumPy. "
            "Use device='cpu', and please report this with the GPU's model and driver version."
        )
