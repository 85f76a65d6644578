"""cupy.RawModule and its kernels: CUDA's launch limits, the call into the runtime, and the report of a fault."""

import ctypes

from tests.emulator import arguments, build, memory
from tests.emulator.errors import CUDADriverError, KernelFault

GRID_LIMITS = (2**31 - 1, 65535, 65535)
BLOCK_LIMITS = (1024, 1024, 64)
MAX_THREADS = 1024
MAX_PARAMETER_BYTES = 4096
DEFAULT_SHARED_BYTES = 48 << 10
OPT_IN_SHARED_BYTES = {750: 64 << 10, 800: 163 << 10, 860: 99 << 10, 890: 99 << 10, 900: 227 << 10, 1200: 99 << 10}


class Launch(ctypes.Structure):
    """As in runtime.h."""

    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("order", ctypes.c_uint),
        ("seed", ctypes.c_uint),
        ("dynamic_bytes", ctypes.c_size_t),
        ("shared_limit", ctypes.c_size_t),
        ("arguments", ctypes.c_char_p),
        ("argument_bytes", ctypes.c_size_t),
        ("fault_address", ctypes.c_size_t),
        ("fault_instruction", ctypes.c_size_t),
        ("fault", ctypes.c_char * 512),
    )


class RawModule:
    def __init__(self, gpu, *, code, options=(), name_expressions=None):
        self._gpu = gpu
        self._code = code.encode("ascii").decode()  # CuPy writes it to a file, in whatever encoding the locale has.
        self._names = name_expressions

    def get_function(self, name):
        if self._names is not None and name not in self._names:
            raise KernelFault(f"{name} isn't among the module's name expressions")
        self._gpu.call(CUDADriverError)
        try:
            self._gpu.on_allocation()
        except MemoryError:
            raise CUDADriverError(2) from None  # Loading code takes memory, and fails with no MemoryError.
        return RawKernel(self._gpu, name, build.kernel_library(self._code, name, self._gpu.arch, self._gpu.checked))


class RawKernel:
    def __init__(self, gpu, name, library):
        self._gpu = gpu
        self._library = library
        self._parameters = arguments.parse_signature(library.emulated_signature().decode())
        self.name = name
        self.max_dynamic_shared_size_bytes = None  # until it is set

    def __call__(self, grid, block, args, *, shared_mem=0):
        gpu = self._gpu
        gpu.require_open()
        gpu.on_launch()
        gpu.call(CUDADriverError)
        if not (isinstance(grid, tuple) and isinstance(block, tuple)):
            raise TypeError("The grid and the block must be tuples.")
        grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
        packed = arguments.pack(gpu, self.name, self._parameters, args)
        opted_in = self.max_dynamic_shared_size_bytes
        shared_limit = DEFAULT_SHARED_BYTES if opted_in is None else OPT_IN_SHARED_BYTES[gpu.arch]
        allowed = shared_limit if opted_in is None else min(opted_in, shared_limit)
        self._require("grid", grid, GRID_LIMITS)
        self._require("block", block, BLOCK_LIMITS)
        self._require("threads in a block", (block[0] * block[1] * block[2],), (MAX_THREADS,))
        self._require("bytes of dynamic shared memory", (shared_mem,), (allowed,), least=0)
        self._require("bytes of arguments", (len(packed),), (MAX_PARAMETER_BYTES,), least=0)

        gpu.launches[self.name.partition("<")[0]] += 1
        gpu.instantiations[self.name] += 1
        seed = gpu.instantiations[self.name]  # Each launch is shuffled anew, yet a test repeats exactly.
        launch = Launch(grid, block, gpu.order, seed, shared_mem, shared_limit, packed, len(packed))
        if not self._library.emulated_launch(ctypes.byref(launch)):
            raise KernelFault(self._report(launch))

    def _require(self, what, values, limits, least=1):
        for value, limit in zip(values, limits, strict=True):
            if not least <= value <= limit:
                raise KernelFault(f"{self.name}: launch limit: {what}: {value} is outside {least} to {limit}")

    def _report(self, launch):
        report = f"{self.name}: {launch.fault.decode()}"
        if launch.fault_address:
            report += f" {memory.describe(launch.fault_address)}"
        if launch.fault_instruction and (lines := build.source_lines(self._library, launch.fault_instruction)):
            report += f" ({', from '.join(lines)})"
        return report
