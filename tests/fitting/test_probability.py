"""Platt scaling and pairwise coupling."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from gpusvm import SVC, NuSVC, save
from gpusvm.fitting.probability import couple, fit_sigmoids
from gpusvm.fitting.splits import draw_folds
from gpusvm.solver.problem import Spans
from tests.reference import blobs


def fit_sigmoid(values, positive, weight):
    return fit_sigmoids(values, positive, weight, Spans([values.size]))[0]


def test_the_sigmoid_is_a_logistic_regression_on_smoothed_targets():
    rng = np.random.default_rng(0)
    positive = rng.random(200) < 0.3
    values, count = rng.normal(2.0 * positive - 1), positive.sum()
    target = np.where(positive, (count + 1) / (count + 2), 1 / (202 - count))
    both = np.tile(values, 2)[:, None], np.repeat([1, 0], 200), np.r_[target, 1 - target]
    reference = LogisticRegression(C=1e12, tol=1e-10).fit(*both)
    assert_allclose(fit_sigmoid(values, positive, np.ones(200)), -np.r_[reference.coef_[0], reference.intercept_], 1e-4)


def test_coupling_recovers_consistent_probabilities():
    p = np.random.default_rng(0).dirichlet(np.ones(5), 20)
    pairwise = np.transpose([p[:, a] / (p[:, a] + p[:, b]) for a, b in combinations(range(5), 2)])
    assert_allclose(couple(pairwise, 5), p, atol=1e-9)


@pytest.mark.parametrize("name", ["SVC", "NuSVC"])
def test_the_batched_folds_give_the_sigmoid_of_separate_fits(device, size, name):
    X, y = blobs(size(2500, 120))
    params = {"gamma": 0.1, "tol": 1e-6}
    model = {"SVC": SVC, "NuSVC": NuSVC}[name](probability=True, random_state=3, device=device, **params).fit(X, y)
    folds = PredefinedSplit(draw_folds(5, y, None, np.random.RandomState(3)))
    values = -cross_val_predict(getattr(svm, name)(**params), X, y, cv=folds, method="decision_function")
    assert_allclose(np.r_[model.probA_, model.probB_], fit_sigmoid(values, y == 0, np.ones(y.size)), atol=1e-3)


@pytest.mark.parametrize("params", [{}, {"multi_class": "ovr"}, {"loss": "squared_hinge"}], ids=str)
def test_probabilities_predict_held_out_rows(params):
    X, y = blobs(1500, 4)
    model = SVC(probability=True, random_state=0, **params).fit(X[:1000], y[:1000])
    p = model.predict_proba(X[1000:])
    assert_allclose(p.sum(axis=1), 1)
    assert_allclose(model.predict_log_proba(X[1000:]), np.log(p))
    assert np.mean(p.argmax(axis=1) == model.predict(X[1000:])) > 0.95
    assert log_loss(y[1000:], p) < log_loss(y[1000:], np.full(p.shape, 0.25)) / 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("probability", [False, "deprecated", True])
def test_converting_to_scikit_learn_is_quiet(probability):
    X, y = blobs(60)
    theirs = SVC(probability=probability).fit(X, y).to_sklearn()
    assert hasattr(theirs, "predict_proba") == (probability is True)
    assert_array_equal(SVC.from_sklearn(theirs).predict(X), theirs.predict(X))
    if probability is not True:
        clone(theirs).fit(X, y)


def test_a_scikit_learn_without_probabilities_gets_the_rest_of_the_model(monkeypatch):
    names = [name for name in svm.SVC._get_param_names() if name != "probability"]
    monkeypatch.setattr(svm.SVC, "_get_param_names", classmethod(lambda cls: names))
    X, y = blobs(60)
    model = SVC(probability=True).fit(X, y)
    with pytest.warns(UserWarning, match="no predict_proba.*write_onnx_model"):
        theirs = model.to_sklearn()
    assert not hasattr(theirs, "predict_proba") and not hasattr(SVC.from_sklearn(theirs), "predict_proba")
    assert_array_equal(theirs.predict(X), model.predict(X))


def test_saving_scikit_learns_calibration_names_what_works(tmp_path):
    with pytest.raises(TypeError, match=r"CalibratedClassifierCV.*probability=True.*write_onnx_model"):
        save(CalibratedClassifierCV(SVC(), ensemble=False).fit(*blobs(60)), tmp_path / "model")


def patients(count, shares, seed):
    """Classes with these shares, each normally distributed around a point on its own axis."""
    random = np.random.default_rng(seed)
    y = random.choice(len(shares), count, p=shares)
    X = random.normal(size=(count, 6)) + 1.5 * np.eye(6)[y]
    return X, y


@pytest.mark.parametrize("kind", ["plain", "rare class", "weights", "groups"])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("model", [SVC(C=3), NuSVC(nu=0.5)], ids=["SVC", "NuSVC"])
def test_probabilities_hold_on_fresh_rows(model, classes, kind):
    """In each quarter of the rows, by their probability. A fit on 900 rows errs by up to about 0.08 by chance."""
    model = clone(model).set_params(probability=True, random_state=0)
    shares = np.full(classes, 1 / classes)
    uneven = np.r_[0.08, np.full(classes - 1, 0.92 / (classes - 1))]
    X, y = patients(900, uneven if kind == "rare class" else shares, seed=0)
    params = {}
    if kind in ("rare class", "weights"):
        model.set_params(**{"nu": 0.13} if isinstance(model, NuSVC) else {"class_weight": "balanced"})
    if kind == "weights":  # Rows of even classes stand for a population of uneven ones.
        params["sample_weight"] = (uneven / shares)[y]
    if kind == "groups":
        params["groups"] = np.arange(900).repeat(2)
        X, y = X.repeat(2, axis=0) + 0.02 * np.random.default_rng(1).normal(size=(1800, 6)), y.repeat(2)
        model.set_params(gamma=0.5)
    new, truth = patients(4000, uneven if kind in ("rare class", "weights") else shares, seed=2)
    p = model.fit(X, y, **params).predict_proba(new)
    for k in range(classes):
        for rows in np.array_split(np.argsort(p[:, k]), 4):
            assert np.mean(truth[rows] == k) == pytest.approx(p[rows, k].mean(), abs=0.1)
