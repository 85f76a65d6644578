"""The part of CuPy's namespace, and of the NVIDIA driver's, that the project and its tests use."""

from functools import partial
from types import ModuleType, SimpleNamespace

import numpy as np

from tests.emulator import errors, exchange
from tests.emulator.array import empty, ndarray, operand, store
from tests.emulator.cublas import cublas_module
from tests.emulator.gpu import Device
from tests.emulator.launch import RawModule
from tests.emulator.streams import Stream


def cupy_module(gpu):
    def asarray(a, dtype=None, order="K"):
        if hasattr(a, "__cuda_array_interface__"):
            a = exchange.from_interface(gpu, a)
        if isinstance(a, ndarray):
            here = a if a.device.id == gpu.thread.device else a.copy("K")
            return here.astype(dtype or a.dtype, order, copy=False)
        array = store(gpu, np.asarray(a, dtype, order))
        gpu.uploaded_bytes += array.nbytes
        return array

    def contiguous(order, a, dtype=None):
        if not isinstance(a, ndarray):
            raise TypeError(f"Expected a cupy.ndarray, got {type(a)}")
        return a.astype(dtype or a.dtype, order, copy=False)

    def zeros(shape, dtype=float, order="C"):
        array = empty(gpu, shape, dtype, order)
        array.fill(0)
        return array

    def on_device(function):
        return lambda *args, **kwargs: store(gpu, np.asarray(function(*map(operand, args), **kwargs)))

    cupy = ModuleType("cupy")
    vars(cupy).update(
        {name: on_device(getattr(np, name)) for name in ("arange", "isfinite", "isnan", "where")},
        __version__="14.2.0",
        ndarray=ndarray,
        empty=partial(empty, gpu),
        zeros=zeros,
        array=lambda host, order="K": asarray(np.asarray(host), order=order),
        asarray=asarray,
        asnumpy=lambda a: a.get() if isinstance(a, ndarray) else np.asarray(a),
        ascontiguousarray=partial(contiguous, "C"),
        asfortranarray=partial(contiguous, "F"),
        from_dlpack=partial(exchange.from_dlpack, gpu),
        take=ndarray.take,
        RawModule=partial(RawModule, gpu),
        get_default_memory_pool=lambda: SimpleNamespace(
            free_bytes=lambda: gpu.pooled[gpu.thread.device] + gpu.split[gpu.thread.device],
            total_bytes=gpu.pool_bytes,
            get_limit=lambda: 0,
            free_all_blocks=gpu.free_pool,
        ),
        cuda=SimpleNamespace(
            Device=partial(Device, gpu),
            get_current_stream=lambda: gpu.stream,
            Stream=partial(Stream, gpu),
            cublas=cublas_module(gpu),
            compiler=SimpleNamespace(CompileException=errors.CompileException),
            driver=SimpleNamespace(CUDADriverError=errors.CUDADriverError),
            memory=SimpleNamespace(OutOfMemoryError=errors.OutOfMemoryError),
            nvrtc=_nvrtc(gpu),
            runtime=_runtime(gpu),
        ),
    )
    return cupy


def _nvrtc(gpu):
    """It compiles nothing, and only tells its version."""
    nvrtc = ModuleType("nvrtc")
    vars(nvrtc).update(
        dict.fromkeys(("createProgram", "compileProgram", "destroyProgram"), lambda *args: None),
        getPTX=lambda program: f"// Cuda compilation tools, V{gpu.nvrtc_version}".encode(),
        getSupportedArchs=lambda: (75, 80, 90, 120),
        NVRTCError=errors.NVRTCError,
    )
    return nvrtc


def _runtime(gpu):
    def attribute(which, device):
        return {16: gpu.multiprocessors, 18: gpu.integrated, 87: gpu.slowdown}[which]

    def device_count():
        if gpu.devices == 0:
            raise errors.CUDARuntimeError(100)
        return gpu.devices

    return SimpleNamespace(
        CUDARuntimeError=errors.CUDARuntimeError,
        cudaDevAttrMultiProcessorCount=16,
        cudaDevAttrSingleToDoublePrecisionPerfRatio=87,
        deviceGetAttribute=attribute,
        cudaDevAttrIntegrated=18,
        driverGetVersion=lambda: 13000,
        runtimeGetVersion=lambda: 13000,
        getDevice=lambda: gpu.thread.device,
        setDevice=gpu.select,
        getDeviceCount=device_count,
        pointerGetAttributes=partial(exchange.pointer_attributes, gpu),
        memGetInfo=gpu.memory_info,
    )


def driver_library(gpu):
    def count_devices(count):
        count[0] = gpu.devices
        return 0

    def context_state(index, flags, active):
        active[0] = index in gpu.contexts
        return 0

    return SimpleNamespace(
        cuInit=lambda flags: 0 if gpu.devices else 100,
        cuDeviceGetCount=count_devices,
        cuDevicePrimaryCtxGetState=context_state,
    )
