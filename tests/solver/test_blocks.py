"""Fits whose rows no device holds, which are solved in blocks."""

import sys

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm.backends.devices import choose_backend
from gpusvm.backends.kernel import BY_NAME, Kernel, Kind
from gpusvm.backends.numpy_values import kernel_values
from gpusvm.fitting.host_rows import HostRows, Pieces
from gpusvm.model_selection import GridSearchCV
from gpusvm.solver import blocks
from tests.emulator import emulate
from tests.grams import points
from tests.optimality import assert_optimal
from tests.reference import blobs, gram
from tests.stored import outputs
from tests.tampering import in_blocks

X, y = blobs(75, 3)
CSR = sp.csr_array(X * (np.abs(X) > 0.5) * (np.arange(len(X)) != 3)[:, None])
FITS = [
    (SVC(), X, y == 0),
    (SVC(probability=True, random_state=0, class_weight="balanced"), X + 1000, y),
    (SVC(kernel="linear"), X.astype(np.float32), y == 0),
    (SVC(kernel="linear"), CSR, y == 0),
    (SVC(kernel="poly", coef0=1, loss="squared_hinge"), CSR, y == 0),
    (SVC(C=np.inf, gamma=1), X, y == 0),
    (SVC(kernel="precomputed"), gram(X, X, gamma=0.2), y == 0),
    (NuSVC(kernel="exponential", nu=0.3), X, y == 0),
    (SVR(kernel="sigmoid", gamma=0.01), X, y),
    (NuSVR(), CSR, y),
    (OneClassSVM(), X, None),
]


@pytest.mark.parametrize(("model", "data", "target"), FITS, ids=map(str, range(len(FITS))))
def test_a_fit_in_blocks_is_the_whole_fit(device, monkeypatch, model, data, target):
    weight = np.arange(75) % 7 / 3
    model = clone(model).set_params(tol=1e-5, device="cpu")
    expected = outputs(model.fit(data, target, weight), data)
    in_blocks(monkeypatch, 40)
    assert model.set_params(device=device).fit(data, target, weight).kkt_gap_ <= 1e-5
    for method, values in expected.items():
        if values.dtype.kind == "f":
            assert_allclose(getattr(model.set_params(device="cpu"), method)(data), values, atol=2e-3)


@pytest.mark.parametrize("model", [SVC(C=1000), SVC(C=1e7, gamma=0.01), NuSVC(), SVR(C=100), OneClassSVM()], ids=str)
def test_the_gap_is_true_though_the_updates_are_float32(monkeypatch, model):
    data, labels = blobs(3000, 2)
    in_blocks(monkeypatch, 1200)
    assert_optimal(model.set_params(device="cpu", tol=1e-5).fit(data, labels), data, labels)


def test_only_the_certificate_stands_between_wrong_sums_and_the_model(monkeypatch):
    data, labels = blobs(1500, 2)
    in_blocks(monkeypatch, 600)
    sums, random = HostRows.sums, np.random.default_rng(0)

    def noisy(self, sources, coef, targets, precision):
        found, error = sums(self, sources, coef, targets, precision)
        noise = 1e-4 * np.abs(coef).sum() * (precision == np.float32)
        return found + noise * random.uniform(-1, 1, found.size), error + noise

    monkeypatch.setattr(HostRows, "sums", noisy)
    assert_optimal(SVC(device="cpu").fit(data, labels), data, labels)
    monkeypatch.setattr(blocks._Ascent, "_recompute", lambda self, which: None)
    with pytest.raises(AssertionError):
        assert_optimal(SVC(device="cpu").fit(data, labels), data, labels)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("name", sorted(set(BY_NAME) - {"precomputed"}))
def test_sums_in_pieces_are_within_their_bounds(device, name, form):
    data, kernel = np.abs(points(130, 9)), Kernel(Kind[name.upper()], 0.4, 0.5)
    sources, targets = np.arange(0, 130, 2), np.arange(40, 130)
    coef = np.random.default_rng(0).normal(size=sources.size)
    expected = coef @ kernel_values(kernel, data[sources], data[targets], 0.5 * kernel.uses_distance)
    pieces = Pieces(choose_backend(device), kernel, 100)
    for precision in np.float32, np.float64:
        sums, error = pieces.sums(form(data), sources, coef, form(data), targets, precision)
        assert (np.abs(sums - expected) <= error + 1e-12 * np.abs(expected).max()).all()
        assert (
            error.any() == (precision == np.float32 and name != "linear")
            and error.max() < 1e-3 * np.abs(expected).max()
        )


def test_limits_stop_the_blocks_and_a_checkpoint_resumes_them(monkeypatch, tmp_path):
    data, labels = blobs(1500, 2)
    steps = SVC(device="cpu").fit(data, labels).n_iter_[0]
    in_blocks(monkeypatch, 300)
    model = SVC(device="cpu", checkpoint=tmp_path / "fit", verbose=True)
    whole = clone(model).fit(data, labels)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        assert model.set_params(max_time=1e-9).fit(data, labels).kkt_gap_ == np.inf
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert model.set_params(max_time=None, max_iter=steps // 2).fit(data, labels).n_iter_[0] == steps // 2
    assert_optimal(model.set_params(max_iter=-1).fit(data, labels), data, labels)
    assert model.n_iter_[0] < whole.n_iter_[0] and not (tmp_path / "fit").exists()


def test_an_unbounded_problem_ends(monkeypatch):
    in_blocks(monkeypatch, 40)
    with pytest.raises(ValueError, match="no slack"):
        SVR(C=np.inf, kernel="linear", device="cpu").fit(X, y)


def test_a_search_in_blocks_has_the_same_scores(gpu, monkeypatch):
    grid = {"C": [1, 4], "gamma": [0.1, 0.3]}
    expected = GridSearchCV(SVC(tol=1e-5, device="cpu"), grid, cv=2).fit(X, y == 0).cv_results_["mean_test_score"]
    in_blocks(monkeypatch, 60)
    search = GridSearchCV(SVC(tol=1e-5, device=gpu), grid, cv=2, refit=False, error_score="raise").fit(X, y == 0)
    assert_allclose(search.cv_results_["mean_test_score"], expected)


@pytest.mark.usefixtures("small_sets")
def test_a_mapped_file_larger_than_the_device_trains_and_predicts(fresh_devices, tmp_path):
    rng = np.random.default_rng(0)
    data = np.memmap(tmp_path / "X", np.float64, "w+", shape=(800, 112))
    labels = np.arange(len(data)) % 2
    data[:] = (rng.normal(size=(len(data), 2)) + 6 * labels[:, None]) @ rng.normal(size=(2, data.shape[1]))
    with emulate(memory=700_000) as machine:
        assert data.nbytes > machine.memory
        model = SVC(device="cuda").fit(data, labels)
        assert machine.live_bytes == 0 and machine.uploaded_bytes < 40 * data.nbytes
        values = model.decision_function(data[:40])
    assert model.kkt_gap_ <= model.tol
    assert_allclose(values, SVC(device="cpu").fit(data, labels).decision_function(data[:40]), atol=5e-3)


def test_a_gpu_array_that_cannot_fit_is_refused(fresh_devices):
    with emulate(memory=1 << 20), pytest.raises(MemoryError, match="needs at least"):
        SVC().fit(sys.modules["cupy"].asarray(points(100, 800)), np.arange(100) % 2)
