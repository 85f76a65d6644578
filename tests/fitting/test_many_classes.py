"""Class pairs that are stated as bundles of arrays give the model that they give one by one."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn import svm
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV as PlainSearch

from gpusvm import SVC
from gpusvm.fitting import schemes
from gpusvm.model_selection import GridSearchCV
from gpusvm.solver import waves
from gpusvm.solver.problem import Problem, Spans
from gpusvm.solver.warm import feasible
from tests.optimality import assert_optimal


def ragged(classes):
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat(np.arange(classes), rng.integers(3, 9, classes)))
    return rng.normal(size=(classes, 5))[y] + rng.normal(size=(y.size, 5)), y


@pytest.fixture
def bundles(monkeypatch):
    """The number of pairs in each problem that reached a wave. A wave has several bundles."""
    counts, pack = [], waves.pack
    monkeypatch.setattr(waves, "BUNDLE_VARIABLES", 300)
    monkeypatch.setattr(
        waves, "pack", lambda problems: counts.extend(p.spans.count for p in problems) or pack(problems)
    )
    return counts


@pytest.mark.parametrize("params", [{}, {"C": 0.01}, {"probability": True, "class_weight": "balanced"}], ids=str)
def test_bundles_change_no_model(device, size, bundles, monkeypatch, params):
    X, y = ragged(size(30, 12))
    weight = np.where(y < 2, 0, np.arange(y.size) % 4)  # Two classes are weightless.
    model = SVC(tol=1e-7, random_state=0, device=device, **params)
    bundled = clone(model).fit(X, y, weight)
    assert max(bundles) > 10
    monkeypatch.setattr(schemes.Pairs, "bundles", False)
    single = clone(model).set_params(device="cpu").fit(X, y, weight)
    for name in ("intercept_", "dual_objective_", "primal_objective_", "probA_", "probB_"):
        assert_allclose(getattr(bundled, name), getattr(single, name), atol=2e-4, err_msg=name)
    assert_allclose(bundled.decision_function(X), single.decision_function(X), atol=1e-4)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("cache_size", [None, 0.3], ids=["whole matrix", "no room for it"])
def test_many_classes_agree_with_libsvm(layout, kernel, cache_size):
    X, y = ragged(60)
    settings = {"kernel": kernel, "tol": 1e-6, "decision_function_shape": "ovo"}
    ours = SVC(cache_size=cache_size, device="cpu", **settings).fit(layout(X), y)
    assert_allclose(ours.decision_function(X), svm.SVC(**settings).fit(X, y).decision_function(X), atol=1e-3)


def test_a_warm_start_takes_each_pairs_own_coefficients(bundles):
    X, y = ragged(20)
    model = SVC(warm_start=True, tol=1e-5, device="cpu").fit(X, y)
    cold = model.n_iter_.sum()
    assert model.fit(X, y).n_iter_.sum() < cold / 20 and min(bundles) > 1
    assert_optimal(model.set_params(C=5).fit(X, y), X, y)


@pytest.mark.parametrize("grid", [{"C": [0.3, 3]}, {"loss": ["hinge", "squared_hinge"]}], ids=str)
def test_a_search_scores_as_separate_fits(grid):
    X, y = ragged(15)
    model = SVC(gamma=0.2, tol=1e-6, device="cpu")
    ours, plain = (search(model, grid, cv=3).fit(X, y).cv_results_ for search in (GridSearchCV, PlainSearch))
    assert_allclose(ours["mean_test_score"], plain["mean_test_score"])


def test_each_program_of_a_bundle_is_made_feasible_by_itself():
    rng, spans = np.random.default_rng(0), Spans([2, 7, 3, 12, 5])
    sign = np.concatenate([np.resize([1.0, -1.0], size) for size in spans.sizes])
    lower, upper = np.minimum(sign, 0), np.maximum(sign, 0)
    beta, gradient = sign * rng.choice([0, 0.01, 0.5, 2], sign.size), rng.normal(size=sign.size)
    row = np.arange(sign.size, dtype=np.int32)
    together = feasible(beta, Problem(row, sign, lower, upper, bundle=spans), gradient)
    assert_allclose(spans.sum(together), 0, atol=1e-14)
    for own in map(spans.own, range(spans.count)):
        alone = feasible(beta[own], Problem(row[own], sign[own], lower[own], upper[own]), gradient[own])
        assert_allclose(together[own], alone, atol=1e-15)
