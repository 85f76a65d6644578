"""Where a result depends on where a fit starts, a search and a calibration must not share starts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpusvm import SVC, SVR, NuSVR
from gpusvm.fitting import probability
from gpusvm.fitting.convexity import has_one_result
from gpusvm.model_selection import GridSearchCV, cross_val_predict

pytestmark = pytest.mark.filterwarnings("ignore:Solver terminated early")
KINDS = {
    "sigmoid": {"kernel": "sigmoid", "gamma": 0.5},
    "negative coef0": {"kernel": "poly", "coef0": -1.0, "degree": 2, "gamma": 0.3},
    "given": {"kernel": "precomputed"},
    "called": {"kernel": lambda A, B: np.tanh(A @ B.T)},
    "step limit": {"kernel": "linear", "max_iter": 40},
}


def mean_decision(model, X, y):
    return getattr(model, "decision_function", model.predict)(X).mean()


def assert_separate_fits(model, grid, X, y, scoring, **tolerance):
    ours, theirs = (
        search(model, grid, cv=3, scoring=scoring, refit=False, error_score="raise").fit(X, y).cv_results_
        for search in (GridSearchCV, model_selection.GridSearchCV)
    )
    for fold in range(3):
        assert_allclose(ours[f"split{fold}_test_score"], theirs[f"split{fold}_test_score"], **tolerance)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", KINDS)
def test_a_search_gives_the_results_of_separate_fits(kind, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(random.integers(40, 200), random.choice([3, 20, 120])))
    y, estimator = X[:, 0] + random.normal(size=len(X)), [SVC, SVR, NuSVR][seed % 3]
    X, y = np.tanh(X @ X.T) if kind == "given" else X, y > 0 if estimator is SVC else y
    model, grid = estimator(**KINDS[kind]), {"C": [0.1, 1, 30]}
    if seed > 2 and kind != "given":
        model, grid = make_pipeline(StandardScaler(), model), {f"{estimator.__name__.lower()}__C": grid["C"]}
    assert_separate_fits(model, grid, X, y, mean_decision, rtol=1e-12)


@pytest.mark.parametrize("seed", range(9, 19))
def test_no_crumb_of_a_coefficient_sets_an_intercept(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(120, 2))
    y, grid = np.sin(X[:, 0]) + 0.2 * random.normal(size=120), {"nu": [0.1, 0.4], "C": [0.001, 1]}
    assert_separate_fits(NuSVR(kernel="linear", tol=1e-9), grid, X, y, lambda svm, *_: svm.intercept_[0], atol=1e-6)


def test_held_out_labels_change_no_prediction_under_an_indefinite_kernel():
    X, y = np.random.default_rng(0).normal(size=(200, 120)), np.arange(200) % 2
    model, cv = make_pipeline(StandardScaler(), SVC(kernel="sigmoid", C=100)), model_selection.KFold(5)
    flipped = np.where(np.arange(200) < 160, y, 1 - y)
    assert_array_equal(*(cross_val_predict(model, X, labels, cv=cv)[160:] for labels in (y, flipped)))


@pytest.mark.parametrize(("params", "shared"), [({}, True), (KINDS["sigmoid"], False), (KINDS["step limit"], False)])
def test_the_folds_of_a_calibration_share_a_start_only_where_it_cant_matter(monkeypatch, params, shared):
    X, tasks, train = np.random.default_rng(0).normal(size=(60, 3)), [], probability.try_training
    monkeypatch.setattr(
        probability, "try_training", lambda solver, own: train(solver, (tasks.append(t) or t for t in own))
    )
    SVC(probability=True, **params).fit(X, X[:, 0] > 0)
    assert {task.previous is not None for task in tasks} == {shared}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_given_kernel_is_tested_for_definiteness(dtype):
    X, model = np.random.default_rng(0).normal(size=(80, 3)).astype(dtype), SVC(kernel="precomputed")
    assert has_one_result(model, X @ X.T)
    assert not has_one_result(model, np.tanh(X @ X.T)) and not has_one_result(model, np.triu(X @ X.T + 9 * np.eye(80)))
