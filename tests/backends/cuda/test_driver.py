"""The contact with CuPy: its errors, its copies and its arguments."""

import sys

import numpy as np
import pytest

from gpusvm.backends.cuda.backend import CudaBackend
from gpusvm.backends.cuda.device import driver
from gpusvm.backends.devices import self_check
from gpusvm.backends.errors import DeviceError
from gpusvm.backends.kernel import Kernel, Kind
from tests.emulator import emulate
from tests.emulator.errors import CompileException, CUDADriverError, CUDARuntimeError


def raising(error):
    def fail(*args):
        raise error

    return fail


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert not driver.is_device_array(np.ones(1))
    with pytest.raises(DeviceError, match=r"needs CuPy, which isn't installed.*cuda12.*cuda13"):
        driver.Device(0)


def test_with_a_cupy_that_fails_to_import(monkeypatch, tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('libcudart is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    with pytest.raises(DeviceError, match=r"fails to import \(libcudart is missing\)"):
        driver.Device(0)


@pytest.mark.parametrize(
    ("machine", "index", "message"),
    [
        ({"devices": 0}, 0, "finds no GPU"),
        ({"devices": 2}, 2, "no cuda:2, only cuda:0, cuda:1"),
        ({"arch": 610}, 0, r"capability 6\.1, and this NVRTC needs 7\.5.*cuda12"),
    ],
)
def test_a_missing_or_old_gpu(machine, index, message):
    with emulate(**machine), pytest.raises(DeviceError, match=message):
        driver.Device(index)


@pytest.mark.parametrize(
    ("call", "status", "version", "message"),
    [
        ("getDeviceCount", 35, 0, "No NVIDIA driver"),
        ("getDeviceCount", 35, 12040, r"supports CUDA 12\.4, and this CuPy is built for CUDA 13"),
        ("getDeviceCount", 803, 13000, "fails to start"),
        ("memGetInfo", 46, 13000, "cuda:0 can't be opened"),
    ],
)
def test_a_failing_runtime(emulated, call, status, version, message):
    vars(sys.modules["cupy"].cuda.runtime).update(
        {call: raising(CUDARuntimeError(status)), "driverGetVersion": lambda: version}
    )
    with pytest.raises(DeviceError, match=message):
        driver.Device(0)


def test_without_nvrtc(emulated):
    sys.modules["cupy"].cuda.nvrtc.getSupportedArchs = raising(RuntimeError("no libnvrtc"))
    with pytest.raises(DeviceError, match=r"NVRTC.*no libnvrtc.*pip install"):
        driver.Device(0)


def test_a_compile_error_names_the_header_and_its_line(tmp_path):
    (tmp_path / "broken.cu").write_text('// A comment.\n#include "broken.cuh"\n__global__ void broken() {}')
    (tmp_path / "broken.cuh").write_text("#pragma once\nnonsense;")
    with emulate(sources=tmp_path), pytest.raises(DeviceError, match=r"can't be compiled for cuda:0: broken\.cuh:2:"):
        driver.Device(0).launch("broken.cu", "broken", (1,), 32)


def test_gpu_present(monkeypatch):
    for devices in (0, 1):
        with emulate(devices=devices):
            assert driver.gpu_present() == bool(devices)
    monkeypatch.setattr(driver, "_load_driver", raising(OSError()))
    assert not driver.gpu_present()


def test_arguments_that_cupy_would_misread_are_refused(gpu):
    device = driver.Device(0)
    strided = device.zeros(8, np.int32)[::2]
    for argument, error in [(1, TypeError), (1.0, TypeError), (np.ones(1), TypeError), (strided, ValueError)]:
        with pytest.raises(error, match="Argument 1 of vote"):
            device.launch("vote.cu", "vote", (1,), 32, None, argument)
        with pytest.raises(error, match="Field 1 of a struct"):
            driver.struct(None, argument)


@pytest.mark.parametrize("host", [np.arange(24.0).reshape(4, 6).T, np.arange(9)[::-2], np.zeros((0, 3), np.int8)])
def test_a_round_trip(gpu, host):
    device = driver.Device(0)
    array = device.upload(host)
    assert array.flags.c_contiguous and device.adopt(array).data.ptr == array.data.ptr
    np.testing.assert_array_equal(device.download(array), host, strict=True)


def test_free_bytes_respects_a_limit_on_the_pool(emulated):
    cupy, device = sys.modules["cupy"], driver.Device(0)
    held = device.empty(1000, np.int8)
    assert device.free_bytes() == emulated.memory - held.nbytes
    pool = cupy.get_default_memory_pool()
    pool.get_limit, cupy.get_default_memory_pool = lambda: 5000, lambda: pool
    assert device.free_bytes() == 4000
    emulated.split[0] = 500
    assert device.free_bytes() == 3500


def test_free_bytes_counts_only_what_the_pool_can_release():
    with emulate(memory=100_000) as machine:
        device = driver.Device(0)
        device.empty(50_000, np.int8)
        machine.split[0] = 30_000
        assert machine.pooled == [50_000] and device.free_bytes() == 70_000
        assert device.empty(70_000, np.int8).size == 70_000


def test_asking_what_is_free_leaves_a_small_pool_alone(emulated):
    device = driver.Device(0)
    device.empty(1000, np.int8)
    assert device.free_bytes() == emulated.memory - 1000 and emulated.pooled == [1000]


def test_no_piece_of_an_upload_is_dropped_while_it_may_be_read(emulated, monkeypatch):
    monkeypatch.setattr("gpusvm.backends.cuda.tuning.PIECE_BYTES", 16)
    device, under_way = driver.Device(0), []
    array = device.empty(6, np.float64)
    emulated.on_call = lambda: under_way.append(len(emulated.timeline.pageable_copies))
    device.write(array, np.arange(6))  # Each piece is converted into a temporary array.
    assert under_way == [0] * 6 and not emulated.timeline.pageable_copies
    array.set(np.zeros(6))
    assert emulated.timeline.pageable_copies


@pytest.mark.parametrize(("size", "waits"), [(driver.STAGED_BYTES, 0), (driver.STAGED_BYTES + 1, 1)])
def test_only_a_large_upload_waits(emulated, size, waits):
    array = driver.Device(0).upload(np.ones(size, np.int8))
    assert emulated.synchronisations == waits and not emulated.timeline.pageable_copies
    assert array.get().sum() == emulated.uploaded_bytes == size


@pytest.mark.parametrize(
    ("error", "ours", "message"),
    [
        (CUDADriverError(719), DeviceError, r"Work queued on cuda:0 failed.*719.*Restart"),
        (CUDADriverError(701), DeviceError, r"A call to CUDA failed on cuda:0 \(CUDA error 701\)\.$"),
        (CUDARuntimeError(2), MemoryError, "no memory left"),
        (CompileException("no headers"), DeviceError, r"can't compile its own kernels.*no headers"),
    ],
)
def test_what_a_failed_call_is_reported_as(emulated, error, ours, message):
    device = driver.Device(0)
    emulated.on_call = raising(error)
    with pytest.raises(ours, match=message):
        device.zeros(1, np.int8)


def test_work_on_a_second_gpu_leaves_the_first_alone():
    with emulate(devices=2) as machine:
        elsewhere = driver.Device(0).upload(np.arange(12.0).reshape(3, 4)).T
        backend = CudaBackend(1)
        self_check(backend)
        assert backend.rows(elsewhere, Kernel(Kind.LINEAR), np.zeros(3)).largest_norm == 3**2 + 7**2 + 11**2
        assert (machine.thread.device, machine.used[0]) == (0, elsewhere.nbytes)


@pytest.mark.parametrize("part", ["cublas", "the rest"])
def test_the_stand_in_offers_nothing_that_cupy_lacks(part):
    real = pytest.importorskip("cupy", reason="CuPy is what it is compared with.", exc_type=ImportError)

    def missing(ours, theirs):
        names = [name for name in vars(ours) if not name.startswith("_") and name != "cublas"]
        modules = [
            name for name in names if type(getattr(ours, name)).__name__ == "SimpleNamespace" or name == "ndarray"
        ]
        inner = (missing(getattr(ours, name), getattr(theirs, name)) for name in modules)
        return sum(inner, [name for name in names if not hasattr(theirs, name)])

    with emulate():
        stand_in = sys.modules["cupy"]
    if part == "cublas":
        reason = "CuPy's binding needs NVIDIA's library, which the tests don't install."
        real = pytest.importorskip("cupy_backends.cuda.libs.cublas", reason=reason, exc_type=ImportError)
        stand_in = stand_in.cuda.cublas
    assert missing(stand_in, real) == []
