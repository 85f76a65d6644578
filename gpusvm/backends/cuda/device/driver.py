"""The back end's contact with CuPy: finding a device, allocating, copying and launching."""

import ctypes
import functools
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpusvm.backends import host_memory
from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device import ahead, failures
from gpusvm.backends.cuda.device.loader import Loader
from gpusvm.backends.errors import DeviceError

DeviceArray: TypeAlias = Any  # cupy.ndarray

POOLED_SHARE = 1 / 16  # of the free memory. Up to this much stays in CuPy's pool, uncounted, for the next allocations.
STAGED_BYTES = 1 << 16  # A larger upload would leave as large a buffer in the pool of pinned memory.

# By the operands' type: its cudaDataType, that of the result, and the cublasComputeType. CuPy doesn't name them all.
_CUBLAS_TYPES = {"int8": (3, 10, 72), "float64": (1, 1, 70)}

_started_in: int | None = None  # the process that initialised CUDA


def refuse_if_forked() -> None:
    if _started_in is not None and _started_in != os.getpid():
        raise DeviceError(failures.FORKED)


def _note_start() -> None:
    global _started_in
    _started_in = os.getpid()


def gpu_present() -> bool:
    """Whether the NVIDIA driver reports a device. Needs no CuPy, so it can tell "no GPU" from "an unusable GPU"."""
    refuse_if_forked()
    try:
        library = _load_driver()
    except OSError:
        return False
    count = ctypes.c_int(0)
    if (status := library.cuInit(0)) == failures.NOT_INITIALISED:  # another library did so in the parent
        raise DeviceError(failures.FORKED)
    if status == 0:
        _note_start()
    return status == 0 and library.cuDeviceGetCount(ctypes.pointer(count)) == 0 and count.value > 0


def is_device_array(x: object) -> bool:
    # Whoever holds a CuPy array has imported CuPy.
    return isinstance(x, getattr(sys.modules.get("cupy"), "ndarray", ()))


def device_index(array: DeviceArray) -> int:
    return int(array.device.id)


@contextmanager
def selected(index: int) -> Iterator[None]:
    """A context in which this is the current device, and CUDA's errors become DeviceError or MemoryError."""
    cupy = failures.import_cupy()
    refuse_if_forked()
    with failures.reported(cupy, f"cuda:{index}"), _current(cupy, index):
        yield


@contextmanager
def _current(cupy: Any, index: int) -> Iterator[None]:
    """Selecting a GPU opens a context on it, and every thread starts on GPU 0. So the earlier one is selected again
    only if this process uses it.
    """
    runtime = cupy.cuda.runtime
    earlier = runtime.getDevice()
    runtime.setDevice(index)
    try:
        yield
    finally:
        if earlier != index and _is_open(earlier):
            runtime.setDevice(earlier)


def _is_open(index: int) -> bool:
    flags, active = ctypes.c_uint(0), ctypes.c_int(0)
    with suppress(AttributeError):  # A driver that can't say leaves the GPU alone.
        _load_driver().cuDevicePrimaryCtxGetState(index, ctypes.pointer(flags), ctypes.pointer(active))
    return bool(active.value)


class LibraryError(Exception):
    """cuBLAS is missing, refuses or is wrong. The device itself is still sound."""


class Struct:
    """A kernel argument passed by value. It keeps alive the arrays that it points at."""

    __slots__ = ("fields", "packed", "record")

    def __init__(self, fields: tuple[Any, ...], record: NDArray[np.void]) -> None:
        self.fields = fields
        self.record = record
        # CuPy passes a NumPy array of one element by value. Plain bytes spare NumPy describing each field to it.
        self.packed = record.view(f"V{record.itemsize}")


def struct(*fields: Any) -> Struct:
    """Lay out device arrays (as pointers), None (a null pointer), NumPy scalars and structs as C would."""
    values: list[Any] = []
    for position, field in enumerate(fields):
        if isinstance(field, np.generic):
            values.append(field)
        elif isinstance(field, Struct):
            values.append(field.record[0])
        elif field is None:
            values.append(np.uintp(0))
        elif is_device_array(field) and field.flags.c_contiguous:
            values.append(np.uintp(field.data.ptr))
        else:
            raise _refusal(f"Field {position} of a struct", field)
    return Struct(fields, np.array([tuple(values)], _layout(tuple(value.dtype for value in values))))


class Device:
    """One GPU. Work goes to CuPy's current stream on it."""

    def __init__(self, index: int) -> None:
        refuse_if_forked()
        cupy = failures.import_cupy()
        runtime = cupy.cuda.runtime
        failures.require_device(runtime, index)
        _note_start()
        self.index = index
        self._cupy = cupy
        self.distrusted: set[str] = set()  # the types in which cuBLAS has failed; see library_product.py
        try:
            with _current(cupy, index):
                self.capability = int(cupy.cuda.Device().compute_capability)
                failures.require_compiler(cupy, self.capability)
                runtime.memGetInfo()  # Opens the context, which fails on a card that is full or in exclusive use.
            self.multiprocessors: int = runtime.deviceGetAttribute(runtime.cudaDevAttrMultiProcessorCount, index)
            self.float64_slowdown: int = runtime.deviceGetAttribute(
                runtime.cudaDevAttrSingleToDoublePrecisionPerfRatio, index
            )
            self.is_integrated = bool(runtime.deviceGetAttribute(runtime.cudaDevAttrIntegrated, index))
        except failures.cuda_errors(cupy) as error:
            raise DeviceError(f"cuda:{index} can't be opened ({error}). nvidia-smi shows what is using it.") from error
        self.loader = Loader(cupy, index, self.capability, self.selected)

    def selected(self) -> AbstractContextManager[None]:
        return selected(self.index)

    def compiler_fault(self) -> str | None:
        return ahead.compiler_fault(self._cupy.cuda.nvrtc, self.capability)

    def require_alive(self) -> None:
        """Raises DeviceError once any library's kernel has faulted in this process. It doesn't wait."""
        with self.selected():
            _ = self._cupy.cuda.get_current_stream().done

    def release(self) -> None:
        """Runs while errors unwind, and must not hide them behind those of a context that has died."""
        with suppress(DeviceError), self.selected():
            self.require_alive()  # Otherwise CuPy would print a traceback for each block that it fails to free.
            self._cupy.get_default_memory_pool().free_all_blocks()

    def free_bytes(self) -> int:
        with self.selected():
            pool = self._cupy.get_default_memory_pool()
            # The pool's own count of unused bytes includes parts of split blocks, which it can't release and which may
            # be too small to use. So only what it does give back to the driver counts.
            if pool.free_bytes() > POOLED_SHARE * self._free_beyond(pool):
                pool.free_all_blocks()
            return self._free_beyond(pool)

    def _free_beyond(self, pool: Any) -> int:
        """Within any limit on the pool. The driver of an integrated GPU takes the system's file cache to be in use."""
        free = host_memory.free_bytes() if self.is_integrated else self._cupy.cuda.runtime.memGetInfo()[0]
        limit = pool.get_limit()
        return int(min(free, max(limit - pool.total_bytes(), 0)) if limit else free)

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        with self.selected():
            return self._cupy.empty(shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        with self.selected():
            return self._cupy.zeros(shape, dtype)

    def upload(self, host_array: NDArray[Any]) -> DeviceArray:
        """A C-contiguous copy on the device."""
        if host_array.nbytes <= STAGED_BYTES:
            with self.selected():  # CuPy stages it in pinned memory, and holds that until the copy ends: no wait.
                return self._cupy.array(host_array, order="C")
        array = self.empty(host_array.shape, host_array.dtype)
        self.write(array, host_array)
        return array

    def write(self, array: DeviceArray, host_array: NDArray[Any]) -> None:
        """In pieces, so that Ctrl-C gets through and no conversion copies the whole. It waits for each."""
        step = max(tuning.PIECE_BYTES * len(array) // max(array.nbytes, 1), 1)
        with self.selected():
            for first in range(0, len(array) if array.size else 0, step):
                piece = np.asarray(host_array[first : first + step], array.dtype, order="C")
                array[first : first + step].set(piece)
                # `set` only queues the copy, and CUDA doesn't promise to have read the piece when it returns.
                self._cupy.cuda.get_current_stream().synchronize()

    def assign(self, array: DeviceArray, values: DeviceArray | int) -> None:
        with self.selected():
            array[...] = values

    def adopt(self, array: DeviceArray) -> DeviceArray:
        """The array itself if it is C-contiguous and on this device, else a copy that is."""
        with selected(device_index(array)):
            array = self._cupy.ascontiguousarray(array)
            if array.device.id == self.index:
                return array
            # Two devices' streams aren't ordered: the source must be written before the copy, and outlive it.
            self._cupy.cuda.get_current_stream().synchronize()
        with self.selected():
            copy = array.copy()
        self.synchronize()
        return copy

    def download(self, array: DeviceArray) -> NDArray[Any]:
        """A copy on the host, once the work queued so far is done."""
        with self.selected():
            return array.get()

    def synchronize(self) -> None:
        with self.selected():
            self._cupy.cuda.get_current_stream().synchronize()

    def dot_products(self, a: DeviceArray, b: DeviceArray, out: DeviceArray) -> None:
        """Queue out = a·bᵀ with cuBLAS, from float64 to float64 or from int8 to int32. Rows of a and b may have gaps.

        This is the one layout that the integer tensor cores take. For them the addresses, the rows' strides and their
        length must be multiples of 16 bytes, and len(b) a multiple of 4. Raises LibraryError if cuBLAS can't do it.
        """
        cuda = self._cupy.cuda
        one, zero = np.ones(1, out.dtype), np.zeros(1, out.dtype)
        operand_type, result_type, compute_type = _CUBLAS_TYPES[a.dtype.name]
        try:
            with self.selected():  # cuBLAS goes by columns, so it computes outᵀ = b·aᵀ. CuPy sets its stream.
                cuda.cublas.gemmEx(
                    *(cuda.Device().cublas_handle, cuda.cublas.CUBLAS_OP_T, cuda.cublas.CUBLAS_OP_N),
                    *(len(b), len(a), a.shape[1], one.ctypes.data),
                    *(b.data.ptr, operand_type, b.strides[0] // b.itemsize),
                    *(a.data.ptr, operand_type, a.strides[0] // a.itemsize),
                    *(zero.ctypes.data, out.data.ptr, result_type, len(b)),
                    *(compute_type, cuda.cublas.CUBLAS_GEMM_DEFAULT),
                )
        except DeviceError:
            raise
        except (ImportError, RuntimeError) as error:
            raise LibraryError(f"cuBLAS can't multiply {a.dtype.name} matrices ({error}).") from error

    def launch(self, source: str, name: str, grid: tuple[int, ...], block: int, *args: Any) -> None:
        """Queue the kernel `name`, such as "gram<float, Dense>", of the file `source`, compiling it on first use.

        An argument is a C-contiguous device array, None, a NumPy scalar of the parameter's type or a `struct`.
        """
        ndarray = self._cupy.ndarray
        values = list(args)
        for position, arg in enumerate(args):
            if isinstance(arg, ndarray):
                if not arg.flags.c_contiguous:
                    raise _refusal(f"Argument {position} of {name}", arg)
            elif type(arg) is Struct:
                values[position] = arg.packed
            elif not (isinstance(arg, np.generic) or arg is None):
                raise _refusal(f"Argument {position} of {name}", arg)
        if 0 in grid:  # CuPy would round it up to one block.
            return
        kernel = self.loader.kernel((source, name))
        with self.selected():
            kernel(grid, (block,), tuple(values))


@functools.cache
def _load_driver() -> Any:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


@functools.cache
def _layout(types: tuple[np.dtype[Any], ...]) -> np.dtype[np.void]:
    return np.dtype([(f"f{position}", dtype) for position, dtype in enumerate(types)], align=True)


def _refusal(what: str, value: object) -> Exception:
    """CuPy would take either of these in silence: it ignores strides, and widens Python's numbers to 64 bits."""
    if is_device_array(value):
        return ValueError(f"{what} isn't C-contiguous.")
    return TypeError(f"{what} must be a device array, None, a NumPy scalar or a struct, not {type(value).__name__}.")
