"""Sparse rows take memory for their non-zeros, however many columns they have."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm import SVC, SVR, io, kernel_matrix, load, save
from gpusvm.backends import columns
from gpusvm.model_selection import GridSearchCV
from tests.allocation import MB, allocating_under

WIDTH = 2**31 - 1  # a byte for each would be 2 GB
KERNELS = ["linear", "poly", "rbf", "sigmoid", "exponential"]


def narrow_and_wide(count=80, used=900):
    """The same rows twice. The last 40 use columns that the others don't, and repeat some of the others nearly."""
    random = np.random.default_rng(0)
    X = random.normal(size=(count, used)) * (random.random((count, used)) < 0.02)
    X[:, :3], X[3] = random.normal(size=(count, 3)), 0
    X[-5:] = X[:5] + 1e-5 * (random.random((5, used)) < 0.02)
    narrow, place = sp.csr_array(X), np.linspace(0, WIDTH - 1, used).astype(np.int32)
    return narrow, sp.csr_array((narrow.data, place[narrow.indices], narrow.indptr), (count, WIDTH)), place


@pytest.mark.parametrize("kernel", KERNELS)
def test_fit_and_prediction(device, kernel):
    narrow, wide, _ = narrow_and_wide()
    y, model = np.arange(40) % 3, SVC(kernel=kernel, gamma=0.05, tol=1e-7, cache_size=1, device=device)
    expected = model.fit(narrow[:40], y).decision_function(narrow[40:])
    said = model.predict(narrow[40:])
    with allocating_under(20 * MB):
        assert_allclose(model.fit(wide[:40], y).decision_function(wide[40:]), expected, atol=1e-5)
        assert_allclose(model.decision_function(wide[-1:]), expected[-1:], atol=1e-5)
        assert_array_equal(model.predict(wide[40:]), said)


@pytest.mark.parametrize("kernel", KERNELS)
def test_kernel_matrix(device, kernel):
    narrow, wide, _ = narrow_and_wide()
    options = {"kernel": kernel, "gamma": 0.05, "device": device}
    expected = kernel_matrix(narrow.toarray(), **options)
    kernel_matrix(narrow, **options)  # compiles
    with allocating_under(20 * MB):
        assert_allclose(kernel_matrix(wide, **options), expected, atol=1e-11)
        assert_allclose(kernel_matrix(wide[:40], wide[40:], **options), expected[:40, 40:], atol=1e-11)


def test_weights_files_and_searches(device, tmp_path):
    narrow, wide, place = narrow_and_wide()
    y, model = narrow[:, [0]].toarray().ravel(), SVR(kernel="linear", tol=1e-7, cache_size=1, device=device)
    weights, expected = model.fit(narrow, y).coef_, model.predict(narrow)
    search = GridSearchCV(SVC(kernel="linear", cache_size=1, device=device), {"C": [1, 2]}, cv=2)
    score = search.fit(narrow, y > 0).best_score_
    with allocating_under(20 * MB):
        assert model.fit(wide, y).coef_.shape == (1, WIDTH)
        assert_array_equal(model.coef_.indices, place[weights.indices])
        assert_allclose(model.coef_.data, weights.data, atol=1e-5)
        save(model, tmp_path / "own")
        io.write_libsvm_model(model, tmp_path / "text")
        loaded = load(tmp_path / "own"), io.read_libsvm_model(tmp_path / "text", n_features=WIDTH)
        for copy in *loaded, pickle.loads(pickle.dumps(model)):
            assert_allclose(copy.predict(wide), expected, atol=1e-5)
        assert search.fit(wide, y > 0).best_score_ == score


def test_rows_with_no_columns_at_all(device):
    wide, empty = narrow_and_wide()[1][:5], sp.csr_array((2, WIDTH))
    expected = np.exp(-0.05 * wide.power(2).sum(axis=1))
    assert_allclose(kernel_matrix(empty, wide, gamma=0.05, device=device), [expected] * 2)
    assert_array_equal(columns.dot_products(wide, empty), np.zeros((5, 2)))
