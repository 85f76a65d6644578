"""The choice of a device, and arrays that live on one."""

import pickle
import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm import SVC, DeviceError, DeviceWarning, kernel_matrix
from gpusvm.backends import devices, host_memory
from gpusvm.backends.cuda.device import driver, failures, loader
from gpusvm.cli.commands import info
from tests.emulator import emulate
from tests.reference import blobs, gram

X, y = blobs(50, 3)


@pytest.fixture
def no_cupy(fresh_devices, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)


def test_cuda_never_falls_back(no_cupy):
    with pytest.raises(DeviceError, match=r"needs CuPy.*pip install"):
        SVC(device="cuda").fit(X, y)


def test_auto_warns_once_about_an_unusable_gpu(no_cupy, monkeypatch):
    monkeypatch.setattr(driver, "gpu_present", lambda: True)
    monkeypatch.setattr(devices, "GPU_WORK", 0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [SVC().fit(X, y).device_ for _ in range(2)] == ["cpu", "cpu"]
    assert [warning.category for warning in caught] == [DeviceWarning]


def test_auto_takes_the_gpu_for_large_jobs_only(emulated, monkeypatch):
    assert SVC().fit(X, y).device_ == "cpu"
    monkeypatch.setattr(devices, "GPU_WORK", 100)
    assert SVC().fit(X, y).device_ == "cuda:0"


def test_the_self_check_refuses_a_device_that_computes_wrongly(fresh_devices, tmp_path):
    source = loader._read_file("function.cuh")
    assert "gamma" in source
    (tmp_path / "function.cuh").write_text(source.replace("exp(", "exp2("), encoding="utf-8")
    with emulate(sources=tmp_path), pytest.raises(DeviceError, match="disagreed with NumPy"):
        SVC(device="cuda").fit(X, y)


def test_a_model_from_a_gpu_predicts_without_one(fresh_devices, monkeypatch):
    with emulate():
        model = SVC(device="cuda").fit(X, y)
        expected, stored = model.predict(X), pickle.dumps(model)
    devices._gpus.clear()
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.warns(DeviceWarning, match="predicts on the CPU"):
        assert_array_equal(pickle.loads(stored).predict(X), expected)


def check_device_arrays(cupy, index, classes, dtype):
    X, y = blobs(50, classes)
    X = (4 * X).astype(dtype)
    with cupy.cuda.Device(index):
        there, labels = cupy.asarray(X), cupy.asarray(y)
    model, reference = SVC(tol=1e-6).fit(there, labels), SVC(tol=1e-6, device="cpu").fit(X, y)
    assert model.device_ == f"cuda:{index}"
    results = model.decision_function(there), model.predict(there), kernel_matrix(there, gamma=5.0)
    assert [result.device.id for result in results] == [index] * 3
    expected = reference.decision_function(X), reference.predict(X), gram(X, X, gamma=5.0)
    for result, values in zip(results, expected, strict=True):
        assert_allclose(result.get(), values, atol=1e-4)


@pytest.mark.parametrize(("classes", "dtype"), [(2, np.float32), (3, np.float64), (2, np.int32)])
def test_cupy_arrays_give_cupy_arrays(gpu, classes, dtype):
    check_device_arrays(pytest.importorskip("cupy"), 0, classes, dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_arrays_on_a_gpu_that_is_not_the_current_one(fresh_devices, dtype):
    with emulate(devices=2):
        check_device_arrays(sys.modules["cupy"], 1, 2, dtype)


def test_nan_in_a_cupy_array_is_found(gpu):
    cupy = pytest.importorskip("cupy")
    with pytest.raises(ValueError, match=r"NaN.*column 2"):
        SVC().fit(cupy.asarray(np.where(np.arange(6) == 2, np.nan, X)), y)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
def test_subnormal_float32_input_is_not_read_as_zero(device, form):
    tiny = form((1e-39 * X).astype(np.float32))
    model, reference = SVC(device=device, tol=1e-6).fit(tiny, y), SVC(device="cpu", tol=1e-6).fit(tiny.astype(float), y)
    assert_allclose(model.decision_function(tiny), reference.decision_function(tiny.astype(float)), atol=1e-4)
    assert model.score(tiny, y) == SVC(device="cpu").fit(X, y).score(X, y)


def test_a_subnormal_negative_count_is_refused_on_a_gpu(gpu):
    counts = np.abs(X).astype(np.float32)
    counts[3, 2] = -1e-42
    with pytest.raises(ValueError, match="Negative values"):
        SVC(kernel="chi2").fit(pytest.importorskip("cupy").asarray(counts), y)


@pytest.mark.parametrize(
    ("installed", "first"), [([], "To install"), (["cupy-cuda12x"], "First run `pip uninstall cupy-")]
)
def test_the_install_advice_never_adds_a_second_cupy(monkeypatch, installed, first):
    found = [SimpleNamespace(name=name) for name in ["numpy", "cupy-helper", *installed]]
    monkeypatch.setattr(failures, "distributions", lambda: found)
    assert failures.install_advice().startswith(first) and "helper" not in failures.install_advice()


def test_a_second_gpu_opens_no_context_on_the_first(fresh_devices):
    with emulate(devices=2) as gpu:
        SVC(device="cuda:1").fit(X, y).predict(X)
        assert gpu.contexts == {1}


def test_a_gpu_that_the_program_uses_stays_the_current_one(fresh_devices):
    with emulate(devices=2) as gpu:
        sys.modules["cupy"].cuda.Device(0).use()
        SVC(device="cuda:1").fit(X, y).predict(X)
        assert gpu.thread.device == 0


def test_finding_the_free_memory_allocates_nothing(fresh_devices):
    """Managed memory would grant any trial, and RMM's pool would log each one that it refuses."""
    with emulate(memory=10_000_000) as gpu:
        device = driver.Device(0)
        _taken = device.empty(9_000_000, np.uint8)
        gpu.on_allocation = pytest.fail
        assert 900_000 < device.free_bytes() <= 1_000_000


def test_an_integrated_gpu_shares_the_hosts_memory(fresh_devices, monkeypatch):
    monkeypatch.setattr(host_memory, "free_bytes", lambda: 70_000_000)
    with emulate(memory=10_000_000) as gpu:
        gpu.integrated = True
        backend = devices.choose_backend("cuda")
        assert (backend.free_bytes(), backend.memory_share) == (70_000_000, host_memory.HOST_SHARE)


@pytest.mark.parametrize(
    ("version", "arch", "faulty"),
    [("12.8.61", 1200, True), ("13.2.78", 1200, True), ("13.2.86", 1200, False), ("13.0.88", 900, False)],
)
def test_info_names_a_compiler_with_a_known_fault(fresh_devices, version, arch, faulty):
    with emulate(arch=arch) as gpu:
        gpu.nvrtc_version = version
        problem = info._machine()["gpu_problem"]
    assert problem.startswith(f"NVRTC {version} has a known fault") if faulty else problem is None
