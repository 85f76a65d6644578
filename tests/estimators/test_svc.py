"""SVC from end to end, on every device."""

import gc
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from bench.certify import certify
from gpusvm import SVC, kernel_matrix
from gpusvm.backends.cpu import tuning
from tests.reference import KERNELS, blobs, dense, gram


def assert_certified(model, X, y):
    certificate = certify(model, X, y)
    assert certificate.gap <= model.tol
    assert certificate.gap == pytest.approx(model.kkt_gap_, abs=1e-7)
    assert certificate.infeasibility < 1e-9
    return certificate


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
def test_gives_libsvms_model(device, size, kernel, classes):
    X, y = blobs(size(1500, 160), classes)
    # A small gamma keeps the sigmoid's problem convex, so that it has one solution.
    params = {"kernel": kernel, "C": 2.0, "gamma": 0.002 if kernel == "sigmoid" else 0.2, "tol": 1e-5}
    params |= {"decision_function_shape": "ovo", "coef0": float(kernel == "poly")}
    ours, theirs = SVC(device=device, **params).fit(X, y), svm.SVC(**params).fit(X, y)
    assert ours.device_ == device
    assert assert_certified(ours, X, y).objective == pytest.approx(certify(theirs, X, y).objective, rel=1e-7)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=2e-2)
    assert np.mean(ours.predict(X) == theirs.predict(X)) > 0.99
    assert ours.score(X, y) == np.mean(ours.predict(X) == y)


def test_real_data_with_default_settings():
    X, y = load_digits(return_X_y=True)
    ours, theirs = SVC().fit(X[:1200], y[:1200]), svm.SVC().fit(X[:1200], y[:1200])
    assert_certified(ours, X[:1200], y[:1200])
    assert_array_equal(ours.predict(X[1200:]), theirs.predict(X[1200:]))
    pairs = [model.set_params(decision_function_shape="ovo").decision_function(X[1200:]) for model in (ours, theirs)]
    assert_allclose(*pairs, atol=5e-3)


def test_the_gpu_agrees_with_the_cpu(gpu):
    X, y = blobs(150, 3)
    there, here = (SVC(device=device, tol=1e-6).fit(X, y) for device in (gpu, "cpu"))
    assert_allclose(there.decision_function(X), here.decision_function(X), atol=1e-4)


@pytest.mark.parametrize("cache_size", [0.01, 8, 500])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_any_cache_size_gives_a_certified_fit(cache_size, layout):
    """Rows this wide use the cache, which is absent, overflows and holds everything."""
    X, y = blobs(3000, 3, columns=90)
    model = SVC(C=5, cache_size=cache_size, device="cpu").fit(layout(X), y)
    assert_certified(model, X, y)


@pytest.mark.parametrize("shrinking", [True, False])
def test_a_narrow_kernel_on_clustered_rows(shrinking):
    """Most kernel values are negligible here, and are skipped."""
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 12, (6000, 2))
    y = (np.sin(2 * X).sum(axis=1) + rng.normal(0, 0.3, 6000) > 0).astype(int) + (X[:, 0] > 9)
    model = SVC(C=3, gamma=4, shrinking=shrinking, device="cpu").fit(X, y)
    assert_certified(model, X, y)


def test_stopping_early_warns_with_the_true_gap(device):
    X, y = blobs(120)
    with pytest.warns(ConvergenceWarning, match=r"max_iter=5.*the gap is [0-9.]+, above tol.*raise max_iter"):
        model = SVC(max_iter=5, device=device).fit(X, y)
    assert (model.n_iter_, model.fit_status_) == ([5], 1)
    assert model.kkt_gap_ == pytest.approx(certify(model, X, y).gap)


@pytest.mark.parametrize("layout", [np.asfortranarray, np.float32, sp.csc_array, sp.csr_matrix, np.ndarray.tolist])
def test_inputs_of_any_layout_are_read_and_never_modified(device, layout):
    X, y = blobs(60)
    X = X + 50
    given, labels = layout(X.copy()), y.copy()
    before = dense(given).copy()
    model = SVC(device=device).fit(given, labels)
    assert_allclose(model.decision_function(given), SVC().fit(X, y).decision_function(X), atol=1e-2)
    assert_array_equal(dense(given), before)
    assert_array_equal(labels, y)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X, y: (np.where(X > 2, np.nan, X), y), "NaN"),
        (lambda X, y: (np.where(X > 2, np.inf, X), y), "infinity"),
        (lambda X, y: (X, np.where(y, np.nan, 0)), "NaN"),
        (lambda X, y: (X, 0 * y), "got 1 class"),
        (lambda X, y: (X, y[1:]), "inconsistent numbers of samples"),
        (lambda X, y: (X[:, 0], y), "Expected 2D array"),
        (lambda X, y: (X[:0], y[:0]), "0 sample"),
    ],
)
def test_bad_data_is_refused_and_the_last_model_is_kept(spoil, message):
    X, y = blobs(40)
    model = SVC().fit(X, y)
    before = model.decision_function(X)
    with pytest.raises(ValueError, match=message):
        model.fit(*spoil(X, y))
    assert_array_equal(model.decision_function(X), before)


@pytest.mark.parametrize(
    "params",
    [{"C": 0}, {"gamma": -1}, {"kernel": "cubic"}, {"tol": 0}, {"device": "gpu"}, {"n_jobs": 0}, {"cache_size": -1}],
    ids=str,
)
def test_an_invalid_parameter_is_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        SVC(**params).fit(*blobs(20))


def test_prediction_checks_its_input():
    X, y = blobs(40)
    with pytest.raises(NotFittedError):
        SVC().predict(X)
    with pytest.raises(ValueError, match="X has 5 features, but SVC is expecting 6"):
        SVC().fit(X, y).predict(X[:, :5])


def test_verbose_shows_the_gap(capsys):
    SVC(verbose=True).fit(*blobs(300))
    assert "100%" in (bar := capsys.readouterr().err)
    assert "gap" in bar


def test_a_model_pickles(device):
    X, y = blobs(60, 3)
    model = SVC(device=device).fit(X, y)
    expected = model.decision_function(X)
    assert_array_equal(pickle.loads(pickle.dumps(model)).decision_function(X), expected)


def test_a_fit_leaves_no_reference_cycles_that_hold_arrays():
    X, y = blobs(300, 3)
    SVC().fit(X, y).predict(X)
    gc.collect()
    gc.disable()
    try:
        SVC().fit(X, y).predict(X)
        assert gc.collect() == 0
    finally:
        gc.enable()


@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-12), (np.float32, 1e-4)])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", KERNELS)
def test_kernel_matrix(device, kernel, layout, dtype, error):
    X = blobs(210, columns=19)[0].astype(dtype)
    params = {"kernel": kernel, "gamma": 0.05, "coef0": 0.5, "degree": 4}
    values = kernel_matrix(layout(X[:150]), layout(X[139:]), device=device, **params)
    assert values.dtype == dtype
    assert_allclose(values, gram(X[:150], X[139:], **params), atol=error, rtol=error)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_kernel_matrix_of_wide_sparse_rows(dtype):
    """Columns from very common to very rare, as in text."""
    rng = np.random.default_rng(0)
    X = sp.csr_array((rng.random((300, 3000)) < 3 / np.arange(1, 3001)) * rng.random((300, 3000)), dtype=dtype)
    assert_allclose(kernel_matrix(X, gamma=0.1), gram(X, X, gamma=0.1), atol=50 * np.finfo(dtype).eps)


@pytest.mark.parametrize("count", [1, tuning.FEW_TARGETS, tuning.FEW_TARGETS + 1])
def test_few_wide_sparse_rows_get_libsvms_decisions(count):
    rng = np.random.default_rng(0)
    X = sp.csr_array((rng.random((200, 3000)) < 3 / np.arange(1, 3001)) * rng.random((200, 3000)))
    model = SVC(device="cpu").fit(X[:150], np.arange(150) % 2)
    rows = X[150 : 150 + count]
    assert_allclose(model.decision_function(rows), model.to_sklearn().decision_function(rows), atol=1e-12)


@pytest.mark.parametrize("gathered", [1, 2**20])
@pytest.mark.parametrize("slots", [3, 16_384])
def test_ragged_sparse_rows_in_little_scratch_memory(monkeypatch, gathered, slots):
    """Sources come in several lots, common columns outnumber the slots, and targets have columns of their own."""
    monkeypatch.setattr(tuning, "GATHER_VALUES", gathered)
    monkeypatch.setattr(tuning, "PANEL_FEATURES", slots)
    rng = np.random.default_rng(0)
    used = rng.random((700, 1500)) < rng.choice([0, 2, 20, 60], (700, 1)) / np.arange(1, 1501)
    used[:500, 1400:] = False
    X = sp.csr_array(used * rng.normal(size=used.shape))
    for a, b in (X[:500], X[500:]), (X[500:], X[:500]):
        assert_allclose(kernel_matrix(a, b, gamma=0.01, device="cpu"), gram(a, b, gamma=0.01), atol=1e-14)
