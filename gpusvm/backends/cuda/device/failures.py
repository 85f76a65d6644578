"""CuPy's errors as ours: why a GPU can't be opened, what a failed call means, and how to go on after one."""

import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import distributions
from importlib.util import find_spec
from typing import Any

from gpusvm.backends.cuda.device.ahead import guard_cupys_cache
from gpusvm.backends.errors import DeviceError
from gpusvm.backends.protocol import Result

_DRIVERS = "https://www.nvidia.com/drivers"
FORKED = (
    "CUDA can't be used in a process that was forked after its parent had initialised CUDA. "
    "Start workers with multiprocessing's 'spawn' or 'forkserver' method, or with joblib's default, loky."
)
_NO_MEMORY = 2  # cudaErrorMemoryAllocation
NOT_INITIALISED = 3  # cudaErrorInitializationError, and the driver's CUDA_ERROR_NOT_INITIALIZED
_INSUFFICIENT_DRIVER = 35  # cudaErrorInsufficientDriver
_NO_DEVICE = 100  # cudaErrorNoDevice
# Errors of memory, a bad address, a watchdog, an assertion, a bad instruction. Every later call reports them again.
_STICKY = {214, 220, 700, 702, 710, 714, 715, 716, 717, 718, 719}


def install_advice(extras: tuple[str, ...] = ("cuda12", "cuda13")) -> str:
    """CuPy's builds have different names and the same files, so pip would install a second one over the first."""
    commands = " or ".join(f'`pip install ".[{extra}]"`' for extra in extras)
    advice = f"in a clone of gpusvm, run {commands}"
    if len(extras) > 1:
        advice += ", to match the CUDA version that nvidia-smi shows"
    installed = sorted(
        {found.name for found in distributions() if re.fullmatch(r"cupy([-_]cuda\w+)?", found.name or "")}
    )
    if installed:
        return f"First run `pip uninstall {' '.join(installed)}`, since two builds of CuPy conflict. Then, {advice}."
    return f"To install CuPy, {advice}."


def cuda_errors(cupy: Any) -> tuple[type[Exception], ...]:
    """Launches go through the driver's API and copies through the runtime's. The two number their errors alike."""
    return cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError


@contextmanager
def reported(cupy: Any, device: str) -> Iterator[None]:
    """Turn CuPy's errors into DeviceError or MemoryError.

    Any call may report the fault of an earlier kernel, so every call that reaches CUDA belongs in this context.
    """
    try:
        yield
    except cuda_errors(cupy) as error:
        status = getattr(error, "status", None)
        if status == _NO_MEMORY:  # outside the pool: page-locked memory, or a kernel's code
            raise MemoryError(f"CUDA has no memory left for work on {device} ({error}).") from error
        if status in _STICKY:
            raise DeviceError(
                f"Work queued on {device} failed ({error}). Restart the process to use it again."
            ) from error
        raise DeviceError(f"A call to CUDA failed on {device} ({error}).") from error
    except (cupy.cuda.compiler.CompileException, cupy.cuda.nvrtc.NVRTCError) as error:
        raise DeviceError(f"CuPy can't compile its own kernels for {device} ({error}). {install_advice()}") from error


def import_cupy() -> Any:
    try:
        if "cupy" not in sys.modules and find_spec("cupy"):
            guard_cupys_cache()
        import cupy
    except ImportError as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        problem = "isn't installed" if missing else f"fails to import ({str(error).strip()})"
        raise DeviceError(f"The CUDA back end needs CuPy, which {problem}. {install_advice()}") from error
    return cupy


def require_device(runtime: Any, index: int) -> None:
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status != _NO_DEVICE:
            raise DeviceError(_driver_problem(runtime, error)) from error
        count = 0
    if count == 0:
        raise DeviceError("The NVIDIA driver finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES.")
    if not 0 <= index < count:
        visible = ", ".join(f"cuda:{other}" for other in range(count))
        raise DeviceError(f"There is no cuda:{index}, only {visible}. Check nvidia-smi and CUDA_VISIBLE_DEVICES.")


def _driver_problem(runtime: Any, error: Any) -> str:
    if error.status == NOT_INITIALISED:
        return f"CUDA fails to start ({error}). {FORKED}"
    if error.status != _INSUFFICIENT_DRIVER:
        return f"CUDA fails to start ({error}). Check that nvidia-smi works; a driver update needs a restart."
    version = runtime.driverGetVersion()
    if version == 0:
        return f"No NVIDIA driver was found. Install one from {_DRIVERS}, or start the container with `--gpus all`."
    return (
        f"The NVIDIA driver is too old: it supports CUDA {version // 1000}.{version % 1000 // 10}, and this CuPy is "
        f"built for CUDA {runtime.runtimeGetVersion() // 1000}. Update it from {_DRIVERS}, or get the build of "
        f"CuPy that fits. {install_advice()}"
    )


def require_compiler(cupy: Any, capability: int) -> None:
    try:
        oldest = min(cupy.cuda.nvrtc.getSupportedArchs())
    except (ImportError, OSError, RuntimeError) as error:
        raise DeviceError(
            f"NVRTC, which compiles the CUDA kernels, can't be loaded ({error}). {install_advice()}"
        ) from error
    if capability < oldest:
        raise DeviceError(
            f"The GPU has compute capability {capability / 10}, and this NVRTC needs {oldest / 10} or later. "
            f"CUDA 12 goes back to 5.0. {install_advice(('cuda12',))}"
        )


def first_that_fits(release: Callable[[], None], attempts: Iterable[Callable[[], Result]]) -> Result:
    """The last attempt is made twice, since memory that others hold comes and goes."""
    for attempt in attempts:
        try:
            return attempt()
        except MemoryError:
            pass
        release()
    return attempt()


def clear_failed_frames() -> None:
    """Drop the back end's locals from the exception being handled. A notebook keeps the last one indefinitely."""
    error = sys.exc_info()[1]
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        link = error.__traceback__
        while link and not link.tb_frame.f_globals.get("__name__", "").startswith("gpusvm.backends."):
            link = link.tb_next
        traceback.clear_frames(link)
        error = error.__context__
