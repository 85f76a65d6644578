"""A fit's plan of memory, on the host."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm import SVC, SVR
from gpusvm.backends import host_memory
from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.backend import CpuBackend
from gpusvm.fitting import inputs
from tests.allocation import MB, allocating_under
from tests.optimality import assert_optimal
from tests.reference import blobs, wave


@pytest.mark.parametrize("classes", [2, 12])
def test_a_fit_keeps_to_its_plan(classes):
    """The whole kernel matrix would take 550 MB."""
    X, y = blobs(12_000, classes, columns=80)
    model, backend = SVC(cache_size=30, n_jobs=2, device="cpu"), CpuBackend(2)
    model.fit(X, y)  # compiles
    with allocating_under(30 * MB + backend.least_bytes(X) + X.nbytes):
        model.fit(X, y)


def test_what_cannot_fit_is_refused_with_the_amount(monkeypatch):
    monkeypatch.setattr(CpuBackend, "free_bytes", lambda self: 3 * MB)
    with pytest.raises(MemoryError, match=r"needs at least [\d.]+ MB on cpu, but 3.0 MB are free"):
        SVR(device="cpu").fit(*wave(20_000))


@pytest.mark.parametrize(
    ("membership", "folder", "files"),
    [
        ("0::/job/step\n", "job", ("memory.max", "memory.current", "inactive_file")),
        ("4:memory:/docker/1\n", "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")),
    ],
)
def test_a_containers_limit_is_respected(tmp_path, monkeypatch, membership, folder, files):
    (tmp_path / "job" / "step").mkdir(parents=True)
    (tmp_path / "memory").mkdir()
    texts = {"cgroup": membership, "job/step/memory.max": "max\n", f"{folder}/memory.stat": f"anon 1\n{files[2]} 50\n"}
    for name, text in (texts | {f"{folder}/{files[0]}": "1000\n", f"{folder}/{files[1]}": "300\n"}).items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(host_memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(host_memory, "MEMBERSHIP", tmp_path / "cgroup")
    assert host_memory.free_bytes() == 750


def test_a_wave_that_runs_out_of_memory_is_halved(monkeypatch):
    wave, sizes = CpuBackend.wave, []

    def scarce(backend, rows, batch, segment, cache_bytes, fits):
        sizes.append(batch.offsets.size - 1)
        if cache_bytes:
            raise MemoryError
        return wave(backend, rows, batch, segment, cache_bytes, fits)

    monkeypatch.setattr(CpuBackend, "wave", scarce)
    X, y = blobs(200, 3)
    assert_optimal(SVC(device="cpu", multi_class="ovr").fit(X, y), X, y)
    assert sizes == [3, 1, 1, 2, 1, 1, 1, 1]


@pytest.mark.parametrize(("dtype", "order"), [(np.float64, "C"), (np.float32, "F"), (np.uint8, "C")])
def test_a_mapped_file_is_never_copied_whole(tmp_path, monkeypatch, dtype, order):
    """Rows this sparse and this far apart would be compressed and sorted into cells, given room."""
    monkeypatch.setattr(inputs, "BLOCK_VALUES", 1 << 16)
    y = np.arange(100_000) % 2
    X = np.zeros((y.size, 120), dtype, order)
    X[np.arange(y.size), np.arange(y.size) % 30] = 9
    X[:, 100:] = np.random.default_rng(0).integers(2, size=(y.size, 1))
    np.save(tmp_path / "X.npy", X)
    mapped, model = np.load(tmp_path / "X.npy", mmap_mode="r"), SVC(gamma=1, cache_size=8, n_jobs=1, device="cpu")
    model.fit(mapped, y)  # compiles
    with allocating_under(60 * MB):  # X in float64 is 92 MB
        model.fit(mapped, y)
    assert_array_equal(model.predict(mapped), y)


def test_prediction_works_in_blocks(monkeypatch):
    X, y = blobs(600, 30, columns=8)
    model = SVC(device="cpu").fit(X, y)
    expected, many = model.predict(X), np.tile(X, (50, 1))
    monkeypatch.setattr(tuning, "PREDICTION_VALUES", 1 << 17)
    with allocating_under(12 * MB):  # all decision values would be 100 MB
        assert_array_equal(model.predict(many), np.tile(expected, 50))


def test_200_classes_run_in_waves():
    y = np.arange(1600) % 200
    X = np.random.default_rng(0).normal(size=(200, 10))[y] + np.random.default_rng(1).normal(0, 0.1, (1600, 10))
    model = SVC(C=10, cache_size=20, device="cpu").fit(X, y)
    assert model.intercept_.size == 19_900
    assert model.kkt_gap_ <= model.tol
    assert model.score(X, y) == 1
    last = SVC(C=10, gamma=1 / (10 * X.var())).fit(X[y >= 198], y[y >= 198])
    pairs = model.set_params(decision_function_shape="ovo").decision_function(X[:20])
    assert_allclose(pairs[:, -1], -last.decision_function(X[:20]), atol=1e-2)


def test_a_fit_takes_fewer_threads_where_their_buffers_wouldnt_fit(monkeypatch):
    X = sp.random_array((2000, 20_000), density=0.01, format="csr", rng=np.random.default_rng(0))
    free, wave, used = CpuBackend(16).least_bytes(X) * 3 // 4, CpuBackend.wave, []
    monkeypatch.setattr(CpuBackend, "free_bytes", lambda self: free)
    monkeypatch.setattr(CpuBackend, "wave", lambda self, *args: used.append(self) or wave(self, *args))
    assert SVC(n_jobs=16, device="cpu").fit(X, np.arange(2000) % 2).fit_status_ == 0
    assert used[0].threads > 1 and used[0].least_bytes(X) < 0.6 * free
