"""Batched cross-validation gives what separate fits give."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn import model_selection as theirs
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm.fitting.model import KernelModel
from gpusvm.model_selection import GridSearchCV, cross_validate, fit_slack_budget
from gpusvm.solver.waves import Solver
from tests.optimality import assert_optimal
from tests.reference import blobs, gram, wave

TIGHT = {"gamma": 0.2, "tol": 1e-6}


def fingerprint(model, X, y=None):
    """A score that moves with every decision value."""
    values = model.decision_function(X) if hasattr(model, "decision_function") else model.predict(X)
    return np.mean(np.sin(values))


def assert_same_search(estimator, grid, X, y, fit=None, **options):
    options = {"scoring": fingerprint, "error_score": "raise", "return_train_score": True} | options
    ours, separate = (
        cls(estimator, grid, **options).fit(X, y, **fit or {}) for cls in (GridSearchCV, theirs.GridSearchCV)
    )
    assert list(ours.cv_results_) == list(separate.cv_results_)
    assert ours.cv_results_["params"] == separate.cv_results_["params"]
    for key in (key for key in ours.cv_results_ if key.startswith("split")):
        assert_allclose(ours.cv_results_[key], separate.cv_results_[key], atol=2e-4, err_msg=key)
    return ours, separate


@pytest.mark.parametrize(
    ("estimator", "grid", "classes"),
    [
        (SVC(), {"C": [10, 0.1, 1], "gamma": [0.05, "scale"]}, 2),
        (SVC(decision_function_shape="ovo"), {"C": [0.5, 4], "class_weight": [None, "balanced"]}, 3),
        (SVC(multi_class="ovr"), {"C": [0.5, 4], "loss": ["hinge", "squared_hinge"]}, 3),
        (SVC(), {"C": [1, np.inf]}, 2),
        (NuSVC(), {"nu": [0.3, 0.6]}, 2),
        (SVR(), {"C": [0.5, 4], "epsilon": [0.05, 0.3]}, 0),
        (NuSVR(), {"C": [0.5, 4], "nu": [0.2, 0.6]}, 0),
        (OneClassSVM(), {"nu": [0.1, 0.5]}, 0),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else str(value),
)
def test_every_formulation(device, size, estimator, grid, classes):
    X, y = blobs(size(500, 48), classes) if classes else wave(size(500, 48))
    assert_same_search(clone(estimator).set_params(device=device, **TIGHT), grid, X, y, cv=3, refit=False)


@pytest.mark.parametrize(
    "cv",
    [
        theirs.ShuffleSplit(1, random_state=0),
        theirs.ShuffleSplit(2, train_size=0.7, test_size=0.1, random_state=0),
        theirs.KFold(2),
        theirs.RepeatedStratifiedKFold(n_splits=5, n_repeats=5, random_state=0),
        theirs.GroupKFold(3),
        theirs.LeaveOneOut(),
        theirs.TimeSeriesSplit(2),
        [(np.r_[0:40, 0:20], np.r_[30:50])],
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_any_splitter(cv):
    X, y = blobs(50)
    groups = {"groups": np.arange(50) % 7} if isinstance(cv, theirs.GroupKFold) else {}
    assert_same_search(SVC(**TIGHT), {"C": [1, 5]}, X, y, groups, cv=cv)


def test_leave_p_out_with_a_class_that_some_folds_lack():
    X, y = blobs(12)
    y[3] = 2
    assert_same_search(SVC(**TIGHT), {"C": [1, 5]}, X, y, cv=theirs.LeavePOut(2))


def test_leave_one_out_refits_only_for_support_vectors(monkeypatch):
    X, y = blobs(120)
    solved = []
    support = SVC(C=5, **TIGHT).fit(X, y).support_.size
    monkeypatch.setattr(
        Solver,
        "_in_order",
        lambda self, items, *rest, f=Solver._in_order: solved.extend(items) or f(self, items, *rest),
    )
    cross_validate(SVC(C=5, **TIGHT), X, y, cv=theirs.LeaveOneOut())
    assert sum(not hasattr(item, "beta") for item in solved) == support + 1 < 100


def test_nothing_leaks_from_a_held_out_fold():
    """The last fold's outliers and extra rows of one class would move the scaler, gamma and the class weights."""
    X, y = blobs(90)
    X[60:] *= 50
    y[65:] = 1
    for model in SVC(class_weight="balanced", tol=1e-6), make_pipeline(MinMaxScaler(), SVC(gamma=3, tol=1e-6)):
        fitted = cross_validate(model, X, y, cv=theirs.KFold(3), return_estimator=True)["estimator"][2]
        assert_allclose(fitted.decision_function(X), clone(model).fit(X[:60], y[:60]).decision_function(X), atol=1e-4)


def test_a_pipeline_with_weights_and_steps_in_the_grid():
    X, y = blobs(90)
    grid = [
        {"svc__C": [1, 5], "standardscaler": [StandardScaler(), MinMaxScaler(), "passthrough"]},
        {"svc": [LogisticRegression(), NuSVC(tol=1e-6)]},
    ]
    fit = {"svc__sample_weight": np.linspace(0.5, 2, 90)}
    assert_same_search(make_pipeline(StandardScaler(), SVC(tol=1e-6)), grid, X, y, fit, cv=3)


@pytest.mark.parametrize("form", ["frame", "sparse", "precomputed", "callable"])
def test_inputs_and_scorers(form):
    X, y = blobs(120)
    X = {"frame": pd.DataFrame(X, columns=list("abcdef")), "sparse": sp.csr_array(X), "precomputed": gram(X, X)}.get(
        form, X
    )
    model = SVC(
        kernel={"precomputed": form, "callable": gram}.get(form, "rbf"), probability=True, random_state=0, **TIGHT
    )
    options = {"scoring": ["accuracy", "roc_auc", "neg_log_loss"], "refit": "neg_log_loss"}
    fit = {"sample_weight": np.linspace(0.5, 2, 120)}
    ours, separate = assert_same_search(
        model, {"C": [0.1, 3]}, X, pd.Series(y).map({0: "no", 1: "yes"}), fit, **options
    )
    assert (ours.best_params_, ours.best_index_, ours.n_splits_) == (separate.best_params_, separate.best_index_, 5)
    assert ours.best_score_ == pytest.approx(separate.best_score_, abs=1e-4)
    assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(X), separate.predict(X))


def test_cross_validate_returns_what_scikit_learns_does():
    X, y = blobs(150, 3)
    options = {"cv": theirs.KFold(3, shuffle=True, random_state=0), "scoring": ["accuracy", "f1_macro"]}
    options |= dict.fromkeys(["return_train_score", "return_estimator", "return_indices"], True)
    ours, separate = (run(SVC(**TIGHT), X, y, **options) for run in (cross_validate, theirs.cross_validate))
    assert ours.keys() == separate.keys()
    assert_array_equal(ours["train_f1_macro"], separate["train_f1_macro"])
    assert_array_equal(ours["indices"]["test"], separate["indices"]["test"])
    for model, train in zip(ours["estimator"], ours["indices"]["train"], strict=True):
        assert_optimal(model, X[train], y[train])


def test_a_failing_candidate_is_reported_and_the_others_are_kept(capsys):
    X, y = blobs(80)
    y[:30] = 0
    search = GridSearchCV(NuSVC(**TIGHT), {"nu": [0.4, 0.99, -1]}, cv=3, verbose=1)
    with pytest.warns(FitFailedWarning, match=r"(?s)6 fits failed.*nu is infeasible"), pytest.warns(match="non-finite"):
        search.fit(X, y)
    assert np.isnan(search.cv_results_["mean_test_score"]).tolist() == [False, True, True]
    assert search.best_params_ == {"nu": 0.4}
    assert "9/9" in capsys.readouterr().err
    with pytest.raises(ValueError, match="infeasible"):
        search.set_params(error_score="raise").fit(X, y)
    with pytest.raises(ValueError, match=r"(?s)All the 5 fits failed.*NaN"):
        cross_validate(SVC(**TIGHT), X * np.nan, y)


def test_cupy_arrays_are_taken(gpu):
    cupy = pytest.importorskip("cupy")
    X, y = blobs(45)
    model = SVC(device=gpu, **TIGHT)
    scores = cross_validate(model, cupy.asarray(X), cupy.asarray(y), cv=3)["test_score"]
    assert_array_equal(scores, cross_validate(SVC(**TIGHT), X, y, cv=3)["test_score"])


@pytest.mark.parametrize(("loss", "power"), [("hinge", 1), ("squared_hinge", 2)])
@pytest.mark.parametrize("budget", [15, 60])
def test_a_budget_for_slack_is_used_up(loss, power, budget):
    X, y = blobs(150)
    model = fit_slack_budget(SVC(loss=loss, **TIGHT), X, y, budget)
    assert 0.998 * budget <= (model.slack(X, y) ** power).sum() <= budget + 1e-3
    assert_optimal(model, X, y)


def test_budgets_at_the_edges():
    X, y = blobs(60)
    assert np.isinf(fit_slack_budget(SVC(), X, y, 0).C)
    with pytest.raises(ValueError, match="budget of 1 is too small"):
        fit_slack_budget(SVC(kernel="linear"), [[0.0], [0.0], [1.0]], [0, 1, 1], 1)
    with pytest.warns(UserWarning, match="doesn't bind"):
        fit_slack_budget(SVC(), X, y, 1000)
    with pytest.raises(ValueError, match="needs two classes"):
        fit_slack_budget(SVC(), *blobs(60, 3), 5)


@pytest.mark.parametrize(
    ("estimator", "scoring"),
    [(SVR(), "neg_mean_absolute_error"), (SVC(), "roc_auc"), (SVC(multi_class="ovr"), "accuracy")],
    ids=str,
)
def test_held_out_values_come_from_the_solvers_pass(device, size, monkeypatch, estimator, scoring):
    rows = size(400, 48)
    X, y = wave(rows) if scoring[:3] == "neg" else blobs(rows, 3 if scoring == "accuracy" else 2)
    model = clone(estimator).set_params(gamma=0.2, device=device)
    expected = theirs.cross_val_score(model, X, y, cv=3, scoring=scoring)
    monkeypatch.delattr(KernelModel, "on")  # so that no model can predict
    assert_allclose(cross_validate(model, X, y, cv=3, scoring=scoring)["test_score"], expected, atol=1e-3)


def test_a_subclass_and_a_scorer_may_do_as_they_like():
    class Contrary(SVC):
        def fit(self, X, y):
            return super().fit(X, 1 - y)

    def blanking(model, X, y):
        X[:, 0] = 0
        return fingerprint(model, X)

    assert_same_search(Contrary(**TIGHT), {"C": [1]}, *blobs(90))
    assert_same_search(SVC(gamma=0.2, tol=1e-4), {"C": [1]}, *blobs(90), scoring=blanking)


def test_probabilities_on_shuffled_training_rows():
    model, cv = SVC(probability=True, random_state=0, **TIGHT), theirs.ShuffleSplit(3, random_state=0)
    assert_same_search(model, {"C": [1]}, *blobs(90, 3), cv=cv, scoring="neg_log_loss")


def test_metadata_routing():
    X, y = blobs(90)
    options = {
        "cv": theirs.GroupKFold(3),
        "params": {"sample_weight": np.linspace(0.1, 2, 90), "groups": np.arange(90) % 6},
    }
    with config_context(enable_metadata_routing=True):
        model = SVC(**TIGHT).set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        assert_allclose(*(run(model, X, y, **options)["test_score"] for run in (cross_validate, theirs.cross_validate)))
