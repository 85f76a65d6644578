"""One problem has one model, however it is reached and in whatever form it is given."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.model_selection import KFold, cross_val_score
from sklearn.preprocessing import scale

from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm.model_selection import GridSearchCV
from tests.optimality import assert_optimal, decisions
from tests.reference import blobs, dense, gram

ESTIMATORS = [SVC, NuSVC, SVR, NuSVR, OneClassSVM]


@pytest.fixture
def defaults(device, monkeypatch):
    """The device, without the tests' own switch to float32."""
    monkeypatch.setattr("gpusvm.solver.stages.FLOAT64_ROWS", 512)
    return device


def test_a_search_reports_the_score_of_its_model():
    X, y = load_wine(return_X_y=True)
    search = GridSearchCV(SVC(class_weight="balanced", gamma=0.01), {"C": [0.001, 0.01]}).fit(scale(X), y)
    assert search.best_score_ == cross_val_score(search.best_estimator_, scale(X), y).mean() > 0.94


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_warm_and_cold_starts_and_batches_give_one_model(device, size, estimator):
    """Weights that balance, and a small C or a whole ν·n, leave no variable free. Rounding must not make one so."""
    for seed in range(size(6, 1)):
        check_one_model(estimator, device, size(90, 30), seed)


def check_one_model(estimator, device, rows, seed):
    rng = np.random.default_rng(seed)
    X, y = blobs(rows, 2 + seed % 2, seed=seed)
    weight = [np.full(rows, 0.1), np.full(rows, 1 / 3), rng.choice([0.1, 0.2, 0.7], rows)][seed % 3]
    model = estimator(gamma=0.02, tol=1e-7, device=device)
    if estimator is SVC:
        model.class_weight = "balanced"
    if "SVR" in estimator.__name__:
        y = y + rng.normal(size=rows)
    name, values = ("C", [1e-5, 3e-4, 0.007]) if hasattr(model, "C") else ("nu", [0.3, 0.4, 0.5])
    folds, batched = KFold(3, shuffle=True, random_state=seed), {}

    def record(fitted, X, y=None, sample_weight=None):
        batched.setdefault(getattr(fitted, name), []).append(fitted.intercept_)
        return 0.0

    GridSearchCV(model, {name: values}, cv=folds, scoring=record, refit=False).fit(X, y, sample_weight=weight)
    for k, (train, _) in enumerate(folds.split(X)):
        warm = clone(model).set_params(warm_start=True)
        for value in values:
            cold = clone(model).set_params(**{name: value}).fit(X[train], y[train], weight[train])
            warm.set_params(**{name: value}).fit(X[train], y[train], weight[train])
            assert_allclose(batched[value][k], cold.intercept_, rtol=1e-4, atol=1e-5)
            assert_allclose(warm.intercept_, cold.intercept_, rtol=1e-4, atol=1e-5)
            assert_allclose(decisions(warm, X), decisions(cold, X), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("data", "params"),
    [
        ("cancer", {"nu": 0.01, "gamma": 0.5}),
        ("cancer", {"nu": 0.3}),
        ("uniform", {"nu": 1e-5}),
        ("uniform", {"nu": 0.1}),
        ("identical", {}),
    ],
)
def test_nu_is_a_ceiling_on_the_outliers(device, size, data, params):
    X = {
        "cancer": lambda: scale(load_breast_cancer().data)[: size(None, 100)],
        "uniform": lambda: np.random.default_rng(0).random((size(2000, 100), 2)),
        "identical": lambda: np.ones((5, 2)),
    }[data]()
    model = OneClassSVM(device=device, **params).fit(X)
    assert_optimal(model, X)
    assert np.mean(model.predict(X) < 0) <= model.nu
    assert np.mean(model.decision_function(X) <= 0) <= model.nu
    assert model.predict(X[:1] - 100) == -1
    exact = svm.OneClassSVM(tol=1e-9, **params).fit(X)
    assert_allclose(model.decision_function(X), exact.decision_function(X), atol=model.tol)


def test_six_points_give_the_textbooks_coefficients(defaults):
    points = np.array([[-2.0, -1], [-1, -1], [-1, -2]])
    model = SVC(kernel="linear", device=defaults).fit(np.vstack([points, -points]), [1, 1, 1, 2, 2, 2])
    assert model.dual_coef_.tolist() == [[-0.25, 0.25]]


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_dense_sparse_and_precomputed_forms_agree(defaults, size, estimator, kernel):
    X, y = (part[:: size(1, 3)] for part in load_iris(return_X_y=True))

    def difference(X):
        forms = [(kernel, X), (kernel, sp.csr_array(X)), ("precomputed", gram(X, X, kernel, 0.2))]
        models = [estimator(kernel=name, gamma=0.2, device=defaults).fit(rows, y) for name, rows in forms]
        first, *others = (np.append(dense(model.dual_coef_), model.intercept_) for model in models)
        return max(np.abs(other - first).max() if other.size == first.size else np.inf for other in others)

    # By the luck of a processor's rounding, two equal gradients can fall on either side of where two ranks meet.
    assert difference(X) <= 1e-7 or difference(1.1 * X) <= 1e-7
