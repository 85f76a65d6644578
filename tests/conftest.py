"""Fixtures that run one test on the CPU, in the emulator and, where there is one, on a real GPU."""

import os
from contextlib import contextmanager

import pytest

from bench import machine
from gpusvm.backends import devices
from gpusvm.backends.cuda.device import driver
from tests.emulator import emulate
from tests.waves import SMALL_SET

devices.use_compiled_code()

REAL_GPU = [pytest.param("gpu", marks=pytest.mark.gpu)] if driver.gpu_present() else []
SLOW_DEVICES = {"emulator", "gpu"} if machine.emulated() else {"emulator"}  # as in a rehearsal of `bench gpu`
# A machine with a GPU may have no way to install these. Only `-m gpu` goes on without them, so CI still needs them.
OPTIONAL = {"dask", "distributed", "hypothesis", "matplotlib", "pandas", "polars", "pyarrow", "tqdm", "typer"}
OPTIONAL |= {"onnx", "onnxruntime", "skl2onnx", "skops", "imblearn"}


def pytest_configure(config):
    """Idle threads of BLAS spin, and would take the cores from the other workers. A test that needs some sets them."""
    if config.getoption("numprocesses", None):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@contextmanager
def _skipping_without_optional_packages(config):
    try:
        yield
    except (ImportError, pytest.Collector.CollectError) as error:
        cause = error.__cause__ or error
        if config.getoption("markexpr") == "gpu" and isinstance(cause, ModuleNotFoundError) and cause.name in OPTIONAL:
            pytest.skip(f"{cause.name} isn't installed.", allow_module_level=True)
        raise


class _Module(pytest.Module):
    def collect(self):
        with _skipping_without_optional_packages(self.config):
            return super().collect()


def pytest_pycollect_makemodule(module_path, parent):
    return _Module.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    with _skipping_without_optional_packages(item.config):
        return (yield)


@pytest.fixture
def fresh_devices(monkeypatch):
    """Forget which GPUs have been checked."""
    monkeypatch.setattr(devices, "_gpus", {})
    monkeypatch.setattr(devices, "_unusable", set())


@pytest.fixture
def float32_on_few_rows(monkeypatch):
    """A small test then takes the path of a large fit."""
    monkeypatch.setattr("gpusvm.solver.stages.FLOAT64_ROWS", 0)


@pytest.fixture
def small_sets(monkeypatch):
    """Makes a problem of a few hundred variables overflow its working set, its buckets and a stretch."""
    monkeypatch.setattr("gpusvm.backends.cuda.tuning.SHRINK_STRETCH", SMALL_SET)
    monkeypatch.setattr("gpusvm.backends.rules.WHOLE_SET", SMALL_SET)
    for name in (
        "cuda.tuning.set_size",
        "cuda.tuning.buckets",
        "cpu.tuning.working_set_size",
        "cpu.tuning.largest_set_size",
    ):
        monkeypatch.setattr(f"gpusvm.backends.{name}", lambda *problem: SMALL_SET)


@pytest.fixture
def several_rounds(monkeypatch):
    """On the host, a problem of a few hundred variables then isn't solved as one working set."""
    monkeypatch.setattr("gpusvm.backends.rules.WHOLE_SET", 256)


@pytest.fixture
def emulated(fresh_devices, float32_on_few_rows):
    """The emulated machine, with its counters."""
    with emulate(order="shuffled") as gpu:
        yield gpu


@pytest.fixture
def numpy_serves(monkeypatch):
    """On the CPU, NumPy takes every job that it would take in a first run, however long they last."""
    monkeypatch.setattr(devices.ColdStart, "allows", lambda *job: True)


def _device(request):
    request.getfixturevalue("float32_on_few_rows")
    if request.param == "emulator":
        request.getfixturevalue("emulated")
    if request.param == "numpy":
        request.getfixturevalue("numpy_serves")
    return "cpu" if request.param in ("cpu", "numpy") else "cuda:0"


@pytest.fixture(params=["emulator", *REAL_GPU])
def gpu(request):
    return _device(request)


def pytest_generate_tests(metafunc):
    """A module that sets ALSO_ON_NUMPY runs its tests of every device on the NumPy back end too."""
    if "device" in metafunc.fixturenames and not _sets_its_own_devices(metafunc):
        numpy = ["numpy"] * getattr(metafunc.module, "ALSO_ON_NUMPY", False)
        metafunc.parametrize("device", ["cpu", *numpy, "emulator", *REAL_GPU], indirect=True)


def _sets_its_own_devices(metafunc):
    named = (mark.args[0] for mark in metafunc.definition.iter_markers("parametrize"))
    return any("device" in ([names] if isinstance(names, str) else names) for names in named)


@pytest.fixture
def device(request):
    return _device(request)


@pytest.fixture
def size(request, device):
    """size(full, reduced): the emulator takes the reduced one."""
    return lambda full, reduced: reduced if request.node.callspec.params["device"] in SLOW_DEVICES else full


@pytest.fixture
def full_disk():
    """full_disk(bytes): a context in which the system refuses to let any file grow past that size."""
    resource = pytest.importorskip("resource")

    @contextmanager
    def limited(size):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limited
