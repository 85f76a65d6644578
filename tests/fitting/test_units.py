"""A model doesn't get worse because of the unit of its targets or of its coefficients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

from gpusvm import SVC, SVR, NuSVR
from gpusvm.model_selection import GridSearchCV
from tests.reference import blobs

ALSO_ON_NUMPY = True
X, y = map(scale, load_diabetes(return_X_y=True))


def in_unit(estimator, unit, **params):
    return estimator(C=unit, **({"epsilon": 0.1 * unit} if estimator is SVR else {}), **params)


@pytest.mark.parametrize("estimator", [SVR, NuSVR])
@pytest.mark.parametrize("unit", [1e-2, 1e-4, 1e-12, 1e-50])
def test_a_regression_is_the_same_in_small_units(device, size, estimator, unit):
    rows, targets = X[: size(None, 80)], y[: size(None, 80)]
    expected = in_unit(estimator, 1, device="cpu", tol=1e-8).fit(rows, targets).predict(rows)
    model = in_unit(estimator, unit, device=device).fit(rows, unit * targets)
    assert_allclose(model.predict(rows) / unit, expected, atol=5e-3)
    assert_allclose(model.set_params(prediction_precision="float32").predict(rows) / unit, expected, atol=5e-3)


def test_each_target_has_its_own_unit(device, size):
    rows, targets = X[: size(None, 80)], y[: size(None, 80), None] * [1, 1e-6]
    found = NuSVR(kernel="linear", C=1e-6, device=device).fit(rows, targets).predict(rows)[:, 1]
    expected = NuSVR(kernel="linear", device="cpu", tol=1e-8).fit(rows, targets[:, 0]).predict(rows)
    assert_allclose(found / 1e-6, expected, atol=1e-2)


def test_a_search_on_small_targets_gives_the_scores_of_separate_fits(float32_on_few_rows):
    model, grid = SVR(epsilon=1e-6, gamma=0.1), {"C": [1e-5, 1e-4, 1e-3]}
    ours, theirs = (search(model, grid).fit(X, 1e-5 * y) for search in (GridSearchCV, model_selection.GridSearchCV))
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], atol=2e-3)
    assert ours.best_score_ > 0.4


def test_a_fit_that_is_cut_short_in_small_units_says_so():
    with pytest.warns(ConvergenceWarning, match="times the standard deviation of y"):
        assert in_unit(SVR, 1e-6, max_iter=5).fit(X, 1e-6 * y).fit_status_ == 1


def test_a_tube_that_holds_all_of_y_is_pointed_out(device):
    with pytest.warns(UserWarning, match=r"The model is constant: epsilon=0\.1 holds all of y"):
        SVR(device=device).fit(X[:30], 1e-4 * y[:30])
    assert SVR(device=device).fit(X[:30], np.ones(30)).support_.size == 0  # with no warning


def test_tiny_coefficients_vote_as_in_float64(device, size):
    rows, labels = blobs(size(2000, 60))
    model = SVC(C=1e-50, device=device).fit(rows, labels)
    model._fitted.intercept[:] = 0
    assert_array_equal(model.predict(rows), model.decision_function(rows) > 0)
    assert 0.2 < model.predict(rows).mean() < 0.8
