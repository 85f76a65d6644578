"""The quick ways to predict: few rows, sparse weights, a callable's support vectors and float32."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm import SVC, SVR, OneClassSVM, load, save
from gpusvm.fitting.model import fitted_of
from gpusvm.fitting.parameters import KERNEL_NAMES
from tests.reference import blobs, gram


@pytest.mark.parametrize("kernel", ["rbf", "exponential", "poly", "linear"])
@pytest.mark.parametrize("classes", [2, 4])
def test_a_few_rows_get_what_they_get_among_many(kernel, classes):
    X, y = blobs(1500, classes, columns=300)
    X = X + 6 * np.random.default_rng(0).normal(size=X.shape) + 100 * (kernel in ("rbf", "exponential"))
    model = SVC(kernel=kernel, decision_function_shape="ovo", device="cpu").fit(X, y)
    values, labels = model.decision_function(X[:50]), model.predict(X[:50])
    for rows in (slice(0, 1), slice(7, 10)):
        assert_allclose(model.decision_function(X[rows]), values[rows], atol=1e-10)
        assert_array_equal(model.predict(X[rows]), labels[rows])


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_the_votes_of_many_classes_on_many_rows(n_jobs):
    X, y = blobs(1100, 30)
    model = SVC(device="cpu", n_jobs=n_jobs).fit(X, y)
    X, peer = X + np.random.default_rng(0).normal(size=X.shape), model.to_sklearn()
    assert_array_equal(model.predict(X), peer.predict(X))
    assert_allclose(model.decision_function(X), peer.decision_function(X), atol=1e-10)


@pytest.mark.parametrize("classes", [2, 5, 100], ids=["one w", "a w for each pair", "too many pairs for that"])
def test_a_sparse_linear_model(classes):
    X, y = sp.random_array((300, 3000), density=0.02, format="csr", rng=0), np.arange(300) % classes
    model = SVC(kernel="linear", decision_function_shape="ovo", device="cpu").fit(X, y)
    expected = (X @ model.coef_.T).toarray() + model.intercept_
    for rows in (1, 300):
        assert_allclose(model.decision_function(X[:rows]).reshape(rows, -1), expected[:rows], atol=1e-12)


@pytest.mark.parametrize("container", [np.asarray, list, tuple])
def test_a_callable_kernel_meets_only_the_support_vectors(container):
    (X, y), seen = blobs(120), []

    def kernel(A, B):
        seen.append(len(B))
        return gram(np.array(A), np.array(B), gamma=0.2)

    model = SVC(kernel=kernel, device="cpu").fit(container(X), y)
    seen.clear()
    values = model.decision_function(container(X[:9]))
    assert seen == [model.support_.size] and model.support_.size < 100
    assert_allclose(values, SVC(gamma=0.2, device="cpu").fit(X, y).decision_function(X[:9]), atol=1e-6)


def test_a_callable_that_is_bound_to_the_training_rows_still_predicts():
    X, y = blobs(120)
    model = SVC(kernel=lambda A, B: gram(A, X, gamma=0.2), device="cpu").fit(X, y)
    assert_allclose(model.decision_function(X), SVC(gamma=0.2, device="cpu").fit(X, y).decision_function(X), atol=1e-6)


@pytest.mark.parametrize("rows", [1, 60])
@pytest.mark.parametrize("estimator", [SVR, SVC, OneClassSVM])
def test_float32_stays_within_its_stated_bound(device, estimator, rows):
    X, y = blobs(90, columns=40)
    model = estimator(gamma=0.01, device="cpu").fit(X, y).set_params(device=device)
    method = model.predict if estimator is SVR else model.decision_function
    exact = method(X[:rows])
    model.set_params(prediction_precision="float32")
    error, largest = np.abs(method(X[:rows]) - exact), np.square(X - fitted_of(model).shift).sum(axis=1).max()
    assert (error.max() > 1e-12) == (device != "cpu" or rows > 1)  # On the CPU a single row is quicker in float64.
    assert error.max() <= 2.0**-24 * np.abs(model.dual_coef_).sum() * (32 + 2 * (40 + 10) * 0.01 * largest)


def test_float32_is_not_used_beyond_its_range_and_is_saved(device, tmp_path):
    X, y = blobs(40)
    model = SVR(prediction_precision="float32", device=device).fit(1e25 * X, y)
    assert_allclose(model.predict(1e25 * X), SVR(device="cpu").fit(X, y).predict(X), atol=1e-2)
    save(model, tmp_path / "model")
    assert load(tmp_path / "model").prediction_precision == "float32"
    with pytest.raises(ValueError, match="prediction_precision must be"):
        model.set_params(prediction_precision="half").predict(X)


@pytest.mark.parametrize("layout", [np.asarray, np.float32, sp.csr_array, lambda X: X * (X > 1.5)])
@pytest.mark.parametrize("kernel", sorted(KERNEL_NAMES))
def test_a_few_rows_get_the_values_that_they_have_among_many(kernel, layout):
    random = np.random.default_rng(0)
    X = layout(np.abs(random.normal(size=(2200, 21))))
    model = SVC(kernel=kernel, C=0.01, decision_function_shape="ovo", device="cpu").fit(X, np.arange(2200) % 3)
    assert model.support_.size > 2048  # enough for several parts
    few = model.decision_function(X[:3])
    np.testing.assert_allclose(few, model.decision_function(X[:40])[:3], atol=1e-10)
    np.testing.assert_array_equal(few, model.set_params(n_jobs=1).decision_function(X[:3]))
