"""Inputs that strain a solver's arithmetic or its stopping rule."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris, make_moons
from sklearn.exceptions import ConvergenceWarning

from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM, kernel_matrix
from tests.optimality import assert_optimal, examine
from tests.reference import blobs, wave

ALSO_ON_NUMPY = True


def fit_optimally(model, X, y=None):
    assert_optimal(model.fit(X, y), X, y)
    return model


def assert_optimal_or_warned(model, X, y):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(X, y)
    if not caught:
        return assert_optimal(model, X, y)
    assert [warning.category for warning in caught] == [ConvergenceWarning]
    assert f"the gap is {model.kkt_gap_:.3g}" in str(caught[0].message)
    assert "scale the data" in str(caught[0].message).lower()
    assert model.kkt_gap_ > model.tol


@pytest.mark.parametrize("C", [1e3, 1e4, 1e5, 1e6])
def test_large_coefficients_that_cancel(device, size, C):
    fit_optimally(SVC(C=C, gamma=1e-3, device=device), *blobs(size(2000, 24), columns=size(6, 3)))


@pytest.mark.parametrize("kernel", ["rbf", "exponential"])
@pytest.mark.parametrize("layout", [np.asarray, np.float32, sp.csr_array])
def test_unscaled_columns_with_duplicates_and_a_rare_class(device, size, layout, kernel):
    rng, rows = np.random.default_rng(0), size(1000, 100)
    X = layout((rng.random((rows // 2, 9)) * np.logspace(0, 8, 9))[rng.integers(rows // 2, size=rows)])
    K = kernel_matrix(X, kernel=kernel, gamma="auto", device=device)
    assert_array_equal(K.diagonal(), 1)
    assert K.max() == 1
    fit_optimally(SVC(kernel=kernel, gamma="auto", device=device), X, np.arange(rows) % 50 == 0)


@pytest.mark.parametrize("kernel", ["rbf", "exponential"])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_distance_from_the_origin_changes_nothing(device, size, layout, kernel):
    X, y = make_moons(size(500, 50), noise=0.25, random_state=0)
    near, far = layout(X), layout(X + 1e6)
    here, there = (fit_optimally(SVC(kernel=kernel, tol=1e-6, device=device), Z, y) for Z in (near, far))
    assert_allclose(there.decision_function(far), here.decision_function(near), atol=1e-4)
    assert_array_equal(there.predict(far), here.predict(near))


def test_duplicates_with_opposite_labels_sit_exactly_on_the_bound(device, size):
    rng, rows = np.random.default_rng(0), size(400, 40)
    X = np.tile(rng.normal(size=(rows, 2)) @ rng.normal(size=(2, 10)), (2, 1))
    model = fit_optimally(SVC(kernel="linear", C=0.01, tol=1e-9, device=device), X, np.repeat([0, 1], rows))
    assert_array_equal(np.abs(model.dual_coef_[0]), np.full(2 * rows, 0.01))


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_empty_rows_in_both_classes(device, size, kernel):
    rng, rows = np.random.default_rng(0), size(3000, 120)
    X = (rng.random((rows, 300)) < 0.04) * (np.arange(rows) % 4 > 0)[:, None] * 1.0
    y = (X[:, :10].sum(axis=1) > 1) ^ (rng.random(rows) < 0.1)
    fit_optimally(SVC(kernel=kernel, device=device), sp.csr_array(X), y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_near_duplicates_under_a_steep_polynomial(device, size, dtype):
    rng, rows = np.random.default_rng(0), size(200, 12)
    X = rng.uniform(0, size(10, 4), (rows // 2, 1)).repeat(2, axis=0) + rng.normal(0, 1e-6, (rows, 1))
    y = (X[:, 0] > X.mean()) ^ (np.arange(rows) % 5 == 0)
    assert_optimal_or_warned(SVC(kernel="poly", degree=4, C=100, device=device), X.astype(dtype), y)


def test_huge_kernel_values(device, size):
    X, y = (part[:: size(1, 10)] for part in load_iris(return_X_y=True))
    model = SVC(kernel="poly", degree=8, gamma=4000, device=device)
    assert_optimal_or_warned(model, X, y)
    assert model.n_iter_.max() < 10**7


def test_values_beyond_float32_are_computed_in_float64(device, size):
    X = np.random.default_rng(0).random((size(200, 20), 380), np.float32)
    fit_optimally(SVC(kernel="poly", degree=40, gamma=1, device=device), X, np.arange(len(X)) % 2)


def test_values_beyond_float64_are_refused_and_the_next_fit_works(device):
    X, y = blobs(30, columns=380)
    model = SVC(kernel="poly", degree=40, gamma=1, device=device)
    with pytest.raises(ValueError, match=r"overflow float64.*scale it"):
        model.fit(np.float32(X * 1e4), y)
    fit_optimally(model.set_params(degree=2), X, y)


def test_slow_progress_is_not_taken_for_convergence(device, size):
    rng, rows = np.random.default_rng(0), size(1000, 30)
    X = rng.uniform(0, 4, (rows, 2))
    fit_optimally(SVC(C=1e4, device=device), X, X.astype(int).sum(axis=1) % 2 ^ (rng.random(rows) < 0.1))


@pytest.mark.parametrize("estimator", [SVC, SVR, NuSVR, OneClassSVM])
def test_an_indefinite_kernel_ends_at_a_stationary_point(device, size, estimator):
    X, y = blobs(size(600, 50))
    fit_optimally(estimator(kernel="sigmoid", gamma=1, device=device), np.abs(X) / 2, y)


def test_squared_slack_is_unbounded_under_an_indefinite_kernel(device):
    with pytest.raises(ValueError, match="positive semi-definite"):
        SVC(loss="squared_hinge", kernel="sigmoid", gamma=1, C=10, device=device).fit(*blobs(40))


@pytest.mark.parametrize("classes", [2, 3])
def test_overlapping_classes_have_no_hard_margin(device, size, classes):
    X, y = blobs(size(2000, 60), classes, columns=3)
    with pytest.raises(ValueError, match="not separable"):
        SVC(kernel="linear", C=np.inf, device=device).fit(X, y)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "sigmoid"])
def test_no_tube_without_slack_holds_one_row_with_two_targets(device, size, kernel):
    X, y = wave(size(200, 4))
    with pytest.raises(ValueError, match="tube with no slack"):
        SVR(kernel=kernel, C=np.inf, device=device).fit(np.vstack([X, X[0]]), np.append(y, y[0] + 1))


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_no_tube_without_slack_holds_dense_noise(kernel):
    with pytest.raises(ValueError, match="tube with no slack"):
        SVR(kernel=kernel, C=np.inf, device="cpu").fit(*wave(200, columns=1))


def test_a_tube_without_slack_is_found_where_there_is_one(device, size):
    X, y = wave(size(200, 20))
    model = fit_optimally(SVR(C=np.inf, gamma=1, device=device), X, y)
    assert model.slack(X, y).max() <= model.tol


def test_a_small_nu_on_noise_leaves_no_margin(device):
    X = np.random.default_rng(0).normal(size=(40, 2))
    with pytest.raises(ValueError, match="feasible range"):
        NuSVC(nu=0.05, kernel="linear", device=device).fit(X, np.arange(40) % 2)


def test_a_margin_too_thin_to_find_ends_promptly_and_says_so():
    y = np.arange(300) % 2
    X = np.random.default_rng(0).normal(size=(300, 1)) + y[:, None]
    with pytest.raises(ValueError, match="leaves no margin"):
        NuSVC(nu=0.1, device="cpu").fit(X, y)
    with pytest.warns(ConvergenceWarning, match="default step limit.*raise nu"):
        model = NuSVC(nu=0.1, cache_size=0.1, device="cpu").fit(X, y)  # SMO alone, with no room for the finish
    assert model.n_iter_ < 4e6
    assert np.isfinite(model.decision_function(X)).all()
    with pytest.raises(ValueError, match="not separable"):
        SVC(C=np.inf, device="cpu").fit(X, y)


@pytest.mark.parametrize("spoil", ["coefficient", "intercept"])
def test_the_optimality_check_sees_a_spoilt_model(spoil):
    X, y = blobs(100)
    model = SVC(device="cpu").fit(X, y)
    if spoil == "coefficient":
        model.dual_coef_ = 0.99 * model.dual_coef_
    else:
        model.intercept_ = model.intercept_ + 0.01
    assert examine(model, X, y).misplacement > model.tol
