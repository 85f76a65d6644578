"""The emulator can fail: it catches faults planted in the real kernels, broken rules of CUDA, and misuse of CuPy."""

import numpy as np
import pytest

from gpusvm.backends.cuda.device import driver
from tests.emulator import ORDERS, KernelFault, emulate
from tests.grams import RBF, check_gram, points
from tests.tampering import plant
from tests.waves import hinge_fit


def gram_block():
    check_gram(RBF, points(70, 40), points(37, 40, seed=1), np.float64)


def one_round():
    fit = hinge_fit("cuda", 300)
    fit.round()
    np.testing.assert_allclose(fit.read("gradient"), fit.gradient(fit.read("beta")), rtol=0, atol=1e-3)
    assert fit.checked_certificate()[0] < 0.1


@pytest.mark.parametrize(
    ("file", "before_barrier", "check"),
    [
        ("gram.cu", "targets, first_target);\n    ", gram_block),
        ("subsolve.cu", "top.enter(best);\n        ", one_round),
    ],
    ids=["gram", "subsolve"],
)
def test_a_removed_barrier_is_caught(tmp_path, file, before_barrier, check):
    def in_every_order(sources):
        for order in ORDERS:
            with emulate(order, sources):
                check()

    in_every_order(None)
    faulty = plant(tmp_path, file, before_barrier + "__syncthreads();", before_barrier)
    with pytest.raises(AssertionError):
        in_every_order(faulty)


@pytest.mark.parametrize(
    ("file", "sound", "faulty", "check", "report"),
    [
        ("store.cuh", "source >= sources.count", "source > sources.count", gram_block, "write of 8 bytes at byte 20"),
        ("update.cu", "place >= splits.targets", "place > splits.targets", one_round, "read of 4 bytes at byte 1200 "),
    ],
    ids=["gram", "update"],
)
def test_an_index_off_by_one_is_caught(tmp_path, file, sound, faulty, check, report):
    with emulate(sources=plant(tmp_path, file, sound, faulty)), pytest.raises(KernelFault, match=report):
        check()


TOY = """
struct Settings { int fault; double unused; };
__global__ void __launch_bounds__(64) toy(Settings settings, int* out) {
    __shared__ int cells[64];
    const int t = threadIdx.x;
    switch (settings.fault) {
        case 0: out[t] = cells[t]; break;
        case 1: if (t < 40) __syncthreads(); break;
        case 2: if (t % 2) out[t] = __shfl_xor_sync(0xffffffffu, t, 1); break;
        case 3: cells[t + 1] = t; break;
        case 4: out[t - 1] = t; break;
        case 5: out[t] = int(*reinterpret_cast<long long*>(out + 1)); break;
    }
}
"""


@pytest.fixture
def toy(tmp_path):
    (tmp_path / "toy.cu").write_text(TOY)
    with emulate(sources=tmp_path, devices=2):

        def launch(fault=0, grid=(1,), threads=64, unused=np.float64, dtype=np.int32, index=0):
            out = driver.Device(index).zeros(64, dtype)
            driver.Device(0).launch("toy.cu", "toy", grid, threads, driver.struct(np.int32(fault), unused(0)), out)
            return out.get()

        yield launch


@pytest.mark.parametrize(
    ("options", "report"),
    [
        ({"fault": 1}, "divergent barrier"),
        ({"fault": 2}, "exited lanes"),
        ({"fault": 3}, "out-of-bounds"),
        ({"fault": 4}, "byte -4 of a buffer of 256"),
        ({"fault": 5}, "misaligned"),
        ({"threads": 96}, "__launch_bounds__ allows 64"),
        ({"threads": 1025}, "launch limit: block"),
        ({"grid": (1, 65536)}, "launch limit: grid"),
        ({"unused": np.float32}, "struct of 16 bytes, not 8"),
        ({"unused": np.int64}, "field 1 should be float64"),
        ({"dtype": np.float32}, r"should be int32\*, not float32\*"),
        ({"index": 1}, "on another device"),
    ],
)
def test_broken_rules_are_reported(toy, options, report):
    with pytest.raises(KernelFault, match=report):
        toy(**options)


def test_fresh_memory_is_poisoned(toy):
    assert np.isnan(toy().view(np.float32)).all()
    assert np.isnan(driver.Device(0).empty(3, np.float64).get()).all()


@pytest.mark.parametrize(
    "misuse",
    [np.asarray, lambda x: x + np.ones(3), lambda x: np.ones(3) * x, lambda x: x.set(np.ones(3, int))],
)
def test_device_arrays_do_not_mix_with_host_arrays(gpu, misuse):
    with pytest.raises(TypeError):
        misuse(driver.Device(0).zeros(3, np.float64))


def test_an_array_is_only_computed_with_on_its_own_device():
    with emulate(devices=2) as gpu:
        array = driver.Device(1).upload(np.ones(3))
        gpu.select(0)  # The driver goes back only to a device that is in use.
        with pytest.raises(ValueError, match="different from the current device"):
            array.astype(np.float32)
        with array.device:
            assert (-array).tolist() == [-1, -1, -1]
