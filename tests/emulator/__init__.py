"""A GPU without a GPU: a stand-in for CuPy under which g++ builds and runs the project's own CUDA files.

    with emulate(order="reverse") as gpu:
        SVC(device="cuda").fit(X, y)
    print(gpu.launches, gpu.synchronisations)

It shows logic, never speed. A kernel that breaks a rule of CUDA raises `KernelFault`.
A missing barrier shows as a wrong result in at least one of the `ORDERS`. A missing wait between streams raises.

Where it differs from a GPU:
- Launches finish before they return, and blocks run one after another. A kernel that spins never returns.
- Threads may not leave a kernel while others still name them in a barrier or a warp's mask.
- Denormal doubles flush to zero along with the floats, and the fast intrinsics are as exact as the slow ones.
- There are no floating-point atomics and no inline PTX, and static `__shared__` belongs inside a function.
"""

import shutil
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

from gpusvm.backends.cuda.device import driver, loader
from tests.emulator.build import runtime
from tests.emulator.errors import KernelFault
from tests.emulator.exchange import sparse_module
from tests.emulator.gpu import ORDERS, Gpu
from tests.emulator.linalg import add_linear_algebra
from tests.emulator.stand_in import cupy_module, driver_library

__all__ = ["ORDERS", "KernelFault", "emulate"]


@contextmanager
def emulate(
    order="forward", sources=None, devices=1, memory=256 << 20, arch=900, multiprocessors=2, slowdown=64, checked=True
):
    """Put an emulated machine beneath `driver`, and yield its `Gpu`. Skips the test where that can't be done.

    order: how blocks, warps and lanes take turns; one of `ORDERS`.
    sources: a folder whose files take the place of, or add to, those of `kernels_cuda`.
    memory: bytes on each device.
    arch: the value of `__CUDA_ARCH__`.
    multiprocessors: few by default, because grids are sized from it and every block costs time.
    slowdown: the ratio of the peak rates in float32 and float64.
    checked: without checks of their accesses kernels run several times as fast, and buffers take half the memory.
    """
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("The CUDA emulator needs Linux and g++.")
    runtime()  # before several threads can compile
    gpu = Gpu(order, devices, memory, arch, multiprocessors, slowdown, checked)
    read_packaged = loader._read_file

    def read_file(file):
        if sources is not None and Path(sources, file).exists():
            return Path(sources, file).read_text(encoding="utf-8")
        return read_packaged(file)

    # mock.patch.dict would also forget every module that is first imported meanwhile.
    stand_ins = {"cupy": cupy_module(gpu), "cupyx.scipy.sparse": sparse_module(gpu)}
    stand_ins |= add_linear_algebra(gpu, stand_ins["cupy"])
    previous = {name: sys.modules[name] for name in stand_ins if name in sys.modules}
    sys.modules.update(stand_ins)
    try:
        with (
            mock.patch.multiple(driver, _started_in=None, _load_driver=lambda: driver_library(gpu)),
            mock.patch.object(loader, "_read_file", read_file),
        ):
            yield gpu
        if gpu.timeline.faults:
            raise KernelFault(gpu.timeline.faults[0])
    finally:
        gpu.open = False
        for name in stand_ins:
            sys.modules.pop(name, None)
        sys.modules.update(previous)
