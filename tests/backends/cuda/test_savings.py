"""What the CUDA path does to save work: postings, blocked sums, the stored matrix and a single upload."""

import numpy as np
import pytest

from bench.fused import fused_pass
from bench.phases import profiled
from gpusvm import SVC, SVR
from gpusvm.backends import cells, devices
from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.backend import CudaBackend
from gpusvm.backends.cuda.device.driver import Device
from gpusvm.backends.cuda.values.cache import KernelCache, matrix_bytes
from gpusvm.backends.kernel import Kernel, Kind
from gpusvm.backends.rounding import UNIT_ROUNDOFF
from gpusvm.model_selection import GridSearchCV
from gpusvm.solver.problem import Problem
from tests.emulator import ORDERS, emulate
from tests.grams import RBF, each_kernel, each_precision, exact_gram, points, prepared, stored
from tests.reference import blobs
from tests.waves import Fit


def ragged_documents():
    """Rows that are empty, that share every column, and that overflow the table of postings several times."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(21, 4000)) * (rng.random((21, 4000)) < 0.01)
    X[:, 7], X[3], X[5], X[17, :1536] = 1, 0, rng.normal(size=4000), 1
    return X / 8


def sparse_products(precision):
    rows = prepared(stored(ragged_documents(), "wide"), Kernel(Kind.LINEAR))
    assert rows.layout == "Sparse"
    return CudaBackend(0).gram(rows, rows, precision)


@each_precision
def test_postings_multiply_ragged_rows(gpu, precision):
    X = ragged_documents()
    np.testing.assert_allclose(sparse_products(precision), X @ X.T, rtol=0, atol=500 * np.finfo(precision).eps)


def test_the_order_in_which_postings_enter_changes_no_bit():
    results = set()
    for order in ORDERS:
        with emulate(order):
            results.add(sparse_products(np.float32).tobytes())
    assert len(results) == 1


@each_kernel
@pytest.mark.parametrize(("form", "columns"), [("dense", 20), ("dense", 300), ("wide", 300)])
def test_the_float32_bound_holds(gpu, kernel, form, columns):
    X, sources = np.abs(points(40, columns)) / columns**0.5, np.arange(40, dtype=np.int32)
    rows = prepared(stored(X, form), kernel)
    with fused_pass(CudaBackend(0), rows, sources) as (run, sums):
        run()
    norms, bound = np.square(X).sum(axis=1), rows.float32_error
    allowed = (bound.of(norms)[:, None] + bound.of(norms)).sum(axis=1)
    assert (np.abs(sums.get()[:40] - exact_gram(kernel, X, X).sum(axis=1)) <= allowed).all()


def test_wide_rows_keep_the_small_terms_that_one_long_sum_would_lose(gpu):
    X = np.array([[1.0] + 1023 * [2.0**-12.5]])  # each square is half a roundoff of the first
    rows = prepared(X, Kernel(Kind.LINEAR))
    error = abs(CudaBackend(0).gram(rows, rows, np.float32)[0, 0] - np.square(X).sum())
    assert error <= 2 * rows.float32_error.per_norm < 100 * UNIT_ROUNDOFF


def test_zeros_add_nothing_to_the_bound(gpu):
    assert prepared(np.eye(4, 100), RBF).float32_error == prepared(np.eye(4), RBF).float32_error


@pytest.mark.parametrize("C", [0.1, 1 / 3, 1e4 / 3])
def test_float32_steps_land_on_bounds_that_float32_cannot_hold(gpu, C):
    X = points(120, 3)
    sign = np.where(np.arange(120) % 2, 1.0, -1.0)
    fit = Fit(
        "cuda", X, [Problem(np.arange(120, dtype=np.int32), sign, np.minimum(C * sign, 0), np.maximum(C * sign, 0))]
    )
    for _ in range(3):
        fit.round()
    share = np.abs(fit.read("beta")) / C
    assert (share == 1).any() and not ((share > 1 - 1e-6) & (share != 1)).any()
    assert abs(fit.read("beta").sum()) < 1e-11 * C


def counted_fit(X, y, **params):
    devices.choose_backend("cuda")
    with profiled("cuda") as profile:
        return SVC(device="cuda", **params).fit(X, y), profile.kernel_values


@pytest.mark.usefixtures("small_sets")
@pytest.mark.parametrize(("form", "multi_class"), [("wide", "ovo"), ("dense", "ovr")])
def test_stored_values_change_the_cost_of_a_fit_and_not_its_answer(gpu, monkeypatch, form, multi_class):
    X, y = blobs(141, 3, columns=12 if form == "wide" else 250)
    X = stored(X, form)
    cached, fewer = counted_fit(X, y, multi_class=multi_class, gamma=0.01)
    monkeypatch.setattr(tuning, "STORED_READS", np.inf)
    plain, more = counted_fit(X, y, multi_class=multi_class, gamma=0.01)
    assert fewer < more / 2 and cached.kkt_gap_ <= cached.tol
    np.testing.assert_allclose(cached.dual_objective_, plain.dual_objective_, rtol=1e-5)


@pytest.fixture
def filled(monkeypatch):
    """The cache, each time that values are put in one."""
    caches = []
    for name in ("fill_whole", "extend"):

        def noting(cache, *args, fill=getattr(KernelCache, name)):  # noqa: B008
            values = fill(cache, *args)
            caches.extend([cache] * (values > 0))
            return values

        monkeypatch.setattr(KernelCache, name, noting)
    return caches


@pytest.mark.usefixtures("small_sets")
@pytest.mark.parametrize(("estimator", "classes"), [(SVC, 2), (SVC, 3), (SVR, 2)])
def test_part_of_the_matrix_is_stored_where_all_of_it_doesnt_fit(gpu, monkeypatch, filled, estimator, classes):
    X, y = blobs(200, classes, columns=12)
    X, model = stored(X, "wide"), estimator(gamma=0.1, C=10, tol=1e-4, device="cuda")
    monkeypatch.setattr(tuning, "ROUNDS_PER_POLL", 2)
    monkeypatch.setattr("gpusvm.backends.cuda.values.cache._lines_that_fit", lambda *sizes: 50)
    objective = model.fit(X, y).dual_objective_
    assert 0 < filled[-1].filled <= 50 and model.kkt_gap_ <= model.tol
    np.testing.assert_allclose(objective, model.set_params(device="cpu").fit(X, y).dual_objective_, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:Solver terminated early")
def test_stored_values_take_most_of_the_free_memory_by_default(fresh_devices, filled):
    X, y = blobs(1500, columns=12)
    with emulate(memory=int(1.3 * matrix_bytes(1500, 1500)) + 2 * CudaBackend.problem_bytes(None, 1500)):
        SVC(device="cuda", gamma=0.1, max_iter=1).fit(stored(X, "wide"), y)
    assert [cache.is_whole for cache in filled] == [True]


def test_a_search_fills_one_matrix_for_all_its_folds_and_values_of_c(emulated, filled):
    X, y = blobs(60, columns=120)
    grid = {"C": [0.1, 1, 10]}
    on_gpu = GridSearchCV(SVC(gamma=0.01, device="cuda"), grid, cv=3, refit=False).fit(X, y)
    assert len(filled) == 1
    on_cpu = GridSearchCV(SVC(gamma=0.01, device="cpu"), grid, cv=3, refit=False).fit(X, y)
    np.testing.assert_array_equal(on_gpu.cv_results_["mean_test_score"], on_cpu.cv_results_["mean_test_score"])


@pytest.mark.parametrize(("columns", "cache_size"), [(20, None), (300, matrix_bytes(60, 1) / 2**20)])
def test_values_are_not_stored_if_they_are_cheap_or_have_no_room(emulated, filled, columns, cache_size):
    SVC(device="cuda", cache_size=cache_size).fit(*blobs(60, columns=columns))
    assert emulated.launches["sums"] and not filled


@pytest.mark.parametrize("with_cells", [False, True])
def test_x_travels_once(emulated, monkeypatch, with_cells):
    monkeypatch.setattr(cells, "FEWEST_ROWS", 0 if with_cells else np.inf)
    X = np.random.default_rng(0).uniform(0, [300] + 119 * [1e-3], (600, 120))
    devices.choose_backend("cuda")
    before = emulated.uploaded_bytes
    SVC(gamma=1.0, device="cuda", tol=1.9).fit(X, X[:, 0] > 150)
    assert X.nbytes < emulated.uploaded_bytes - before < 1.2 * X.nbytes
    assert any(name.endswith("true>") for name in emulated.instantiations) == with_cells


def test_values_of_c_share_a_wave_where_their_folds_leave_the_gpu_idle(fresh_devices, monkeypatch):
    (X, y), grid, waves, wave = blobs(60), {"C": [0.1, 0.3, 1, 3, 10]}, [], CudaBackend.wave
    monkeypatch.setattr(CudaBackend, "wave", lambda *args: waves.append(args[2].offsets.size - 1) or wave(*args))
    search = GridSearchCV(SVC(gamma=0.2, tol=1e-6, device="cuda"), grid, cv=3, refit=False, scoring="roc_auc")
    with emulate(multiprocessors=7):
        scores = search.fit(X, y).cv_results_["mean_test_score"]
    assert waves == [6, 6, 3]
    expected = search.set_params(estimator__device="cpu").fit(X, y).cv_results_["mean_test_score"]
    np.testing.assert_allclose(scores, expected)


@pytest.mark.usefixtures("small_sets")
def test_a_matrix_that_no_longer_fits_costs_lines_and_not_the_wave(emulated, monkeypatch, filled):
    (X, y), empty, waves, wave = blobs(200, columns=12), Device.empty, [], CudaBackend.wave

    def crowded(device, shape, dtype):
        if dtype == np.float32 and shape == (200, 224):
            raise MemoryError
        return empty(device, shape, dtype)

    monkeypatch.setattr(Device, "empty", crowded)
    monkeypatch.setattr(CudaBackend, "wave", lambda *args: waves.append(1) or wave(*args))
    monkeypatch.setattr(tuning, "ROUNDS_PER_POLL", 2)
    model = SVC(gamma=0.1, C=10, tol=1e-4, device="cuda").fit(stored(X, "wide"), y)
    assert model.kkt_gap_ <= model.tol and len(waves) == 1 and filled[-1].lines == 100
