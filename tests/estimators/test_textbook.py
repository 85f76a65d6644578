"""The models that scikit-learn lacks, against a general solver, and the geometry of a margin."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn import svm
from sklearn.multiclass import OneVsRestClassifier

from gpusvm import SVC, SVR, NuSVC, NuSVR
from tests.reference import KERNELS, blobs, gram, wave


def general_solution(K, sign, C, squared):
    """The dual by SLSQP: its objective, ‖w‖², and the decision values on the training rows."""
    Q = np.outer(sign, sign) * K + (np.diag(0.5 / C) if squared else 0)
    bounds = [(0, np.inf if squared else c) for c in C]
    balance = {"type": "eq", "fun": lambda a: a @ sign, "jac": lambda a: sign}
    dual = lambda a: (a @ Q @ a / 2 - a.sum(), Q @ a - 1)  # noqa: E731
    options = {"ftol": 1e-13, "maxiter": 2000}
    result = minimize(dual, 0 * sign, jac=True, bounds=bounds, constraints=balance, method="SLSQP", options=options)
    alpha = result.x
    free = (alpha > 1e-6) & (squared | (alpha < C - 1e-6))
    f = K @ (sign * alpha)
    return -result.fun, f @ (sign * alpha), f + np.median((sign * (1 - Q @ alpha))[free])


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("kernel", "loss", "C"),
    [
        *((kernel, "squared_hinge", 2.0) for kernel in KERNELS),
        *((kernel, "hinge", np.inf) for kernel in KERNELS if kernel != "sigmoid"),
        ("exponential", "hinge", 2.0),
    ],
)
def test_matches_a_general_solver(device, layout, kernel, loss, C):
    X, y = blobs(30)
    X[:, 0] += 6 * y * np.isinf(C)
    weight = np.random.default_rng(0).uniform(0.5, 2, 30)
    params = {"kernel": kernel, "gamma": 0.01 if kernel == "sigmoid" else 0.1, "coef0": float(kernel == "poly")}
    model = SVC(C=C, loss=loss, tol=1e-7, device=device, **params).fit(layout(X), y, weight)
    objective, norm, values = general_solution(gram(X, X, **params), 2.0 * y - 1, C * weight, loss != "hinge")
    assert_allclose(model.decision_function(layout(X)), values, atol=1e-3)
    assert_allclose([model.dual_objective_, model.primal_objective_], objective, rtol=1e-5)
    assert_allclose(model.margin_width_, 2 / np.sqrt(norm), rtol=1e-4)


@pytest.mark.parametrize("name", ["SVC", "NuSVC"])
def test_one_against_the_rest(device, name):
    X, y = blobs(90, 4)
    params = {"kernel": "linear", "tol": 1e-7} | ({"nu": 0.4} if name == "NuSVC" else {})
    params |= {"kernel": "rbf"} if name == "NuSVC" else {}
    model = {"SVC": SVC, "NuSVC": NuSVC}[name](multi_class="ovr", device=device, **params).fit(X, y)
    reference = OneVsRestClassifier(getattr(svm, name)(**params)).fit(X, y)
    values = model.decision_function(X)
    assert_allclose(values, reference.decision_function(X), atol=1e-3)
    assert_array_equal(model.predict(X), reference.predict(X))
    assert model.dual_coef_.shape == (4, model.support_.size)
    pairs = model.set_params(decision_function_shape="ovo").decision_function(X)
    assert_allclose(pairs[:, [0, 5]], values[:, [0, 2]] - values[:, [1, 3]])


def test_geometry_worked_by_hand(device):
    """The margins are x = 0 and x = 4, so f(x) = x/2 − 1 and ‖w‖ = ½."""
    model = SVC(kernel="linear", C=np.inf, device=device).fit([[-1, 0], [0, 0], [4, 0], [6, 1]], list("aabb"))
    X, y = [[-2, 0], [0, 5], [1, 0], [3, 0], [3, 0]], list("aaaab")
    assert_allclose(model.coef_, [[0.5, 0]], atol=1e-6)
    assert_allclose([model.margin_width_, model.primal_objective_, model.dual_objective_], [[4], [0.125], [0.125]])
    assert_allclose(model.signed_distance(X), [-4, -2, -1, 1, 1], atol=1e-6)
    assert_allclose(model.slack(X, y), [0, 0, 0.5, 1.5, 0.5], atol=1e-6)
    assert model.margin_position(X, y).tolist() == ["outside", "on", "inside", "wrong side", "inside"]
    with pytest.raises(ValueError, match="wasn't trained on, such as 'c'"):
        model.slack(X, list("aaaac"))


@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
@pytest.mark.parametrize(("loss", "power"), [("hinge", 1), ("squared_hinge", 2)])
def test_the_primal_objective_is_the_norm_plus_the_slack(loss, power, multi_class):
    X, y = blobs(300, 3)
    model = SVC(C=3, loss=loss, multi_class=multi_class, tol=0.05).fit(X, y)
    slack = model.slack(X, y)
    assert np.isnan(slack).sum() == (300 if multi_class == "ovo" else 0)
    assert_allclose(
        model.primal_objective_, 2 / model.margin_width_**2 + 3 * np.nansum(slack**power, axis=0), rtol=1e-6
    )
    assert (model.primal_objective_ > model.dual_objective_).all()


@pytest.mark.parametrize("model", [SVC(C=3), NuSVC(nu=0.4)], ids=str)
def test_positions_follow_the_coefficients(model):
    X, y = blobs(300)
    alpha = np.bincount(model.fit(X, y).support_, np.abs(model.dual_coef_[0]), 300)
    position = model.margin_position(X, y)
    assert set(position[alpha == 0]) <= {"outside", "on"}
    assert set(position[(alpha > 0) & (alpha < alpha.max())]) == {"on"}
    assert "outside" not in position[alpha > 0]


def test_the_margin_of_a_precomputed_or_an_imported_model():
    X, y = blobs(80, 3)
    width = SVC(gamma=1, tol=1e-7).fit(X, y).margin_width_
    assert_allclose(SVC(kernel="precomputed", tol=1e-7).fit(gram(X, X), y).margin_width_, width, rtol=1e-5)
    assert_allclose(SVC.from_sklearn(svm.SVC(gamma=1, tol=1e-7).fit(X, y)).margin_width_, width, rtol=1e-5)


def test_nu_regression_reports_the_tube_that_gives_the_same_model():
    X, y = wave(200)
    found = NuSVR(nu=0.3, tol=1e-7).fit(X, y)
    given = SVR(epsilon=found.epsilon_, tol=1e-7).fit(X, y)
    assert_allclose(given.predict(X), found.predict(X), atol=1e-5)
    assert np.mean(found.slack(X, y) > 1e-6) <= 0.3 <= found.support_.size / 200


def test_class_weights_favour_a_class_under_nu():
    X, y = blobs(300)
    plain, even, tilted = (NuSVC(class_weight=w).fit(X, y) for w in (None, {0: 7, 1: 7}, {1: 5}))
    assert_allclose(even.decision_function(X), plain.decision_function(X))
    assert tilted.slack(X, y)[y == 1].sum() < plain.slack(X, y)[y == 1].sum()
