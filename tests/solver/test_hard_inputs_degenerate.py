"""Inputs at the edges of a formulation: too few rows, no support vectors, odd weights and odd labels."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from tests.optimality import assert_optimal, decisions
from tests.reference import blobs, dense, wave

ALSO_ON_NUMPY = True
ESTIMATORS = [SVC, NuSVC, SVR, NuSVR, OneClassSVM]


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("constant", [True, False])
def test_a_regression_without_support_vectors_is_constant(device, constant, kernel, layout):
    X, y = wave(20)
    X, y = layout(X), np.full(20, 3.5) if constant else y
    model = SVR(kernel=kernel, epsilon=0.1 if constant else 10, device=device).fit(X, y)
    assert model.support_.size == 0
    for copy in (model, pickle.loads(pickle.dumps(model))):
        assert_allclose(copy.predict(X), (y.min() + y.max()) / 2)


@pytest.mark.parametrize("estimator", [NuSVC, NuSVR, OneClassSVM])
@pytest.mark.parametrize("nu", [1e-6, 0.01, 0.25, 0.3, 1.0])  # νn is below 1, whole, or n
def test_nu_at_its_edges(device, estimator, nu):
    X, y = blobs(40)[0], np.arange(40) % 2
    X[:, 0] += 3 * y
    model = estimator(nu=nu, device=device).fit(X, y)
    assert_optimal(model, X, y)
    assert np.isfinite(decisions(model, X)).all()
    assert model.support_.size >= nu * 40


def test_nu_is_limited_by_the_smaller_class(device):
    X, y = blobs(40)[0], np.arange(40) < 6
    with pytest.raises(ValueError, match=r"infeasible.*\(0, 0\.3\]"):
        NuSVC(nu=0.31, device=device).fit(X, y)
    assert_optimal(NuSVC(nu=0.3, device=device).fit(X, y), X, y)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("rows", [2, 3])
def test_two_or_three_rows(device, estimator, rows):
    X, y = np.array([[0.0, 1], [2, 0], [3, 1]])[:rows], np.array([0, 1, 1])[:rows]
    assert_optimal(estimator(device=device).fit(X, y), X, y)


@pytest.mark.parametrize("estimator", [SVR, NuSVR, OneClassSVM])
def test_one_row(device, estimator):
    X, y = np.array([[1.0, 2.0]]), np.array([4.0])
    model = estimator(device=device).fit(X, y)
    if estimator is OneClassSVM:
        assert 0 < decisions(model, X).item() < 1e-10  # the row is an inlier
    else:
        assert_allclose(decisions(model, X), 4, atol=1e-12)


def test_leaving_one_out(device):
    X, y = np.array([[0.0], [1], [5], [6], [10], [11]]), np.repeat([0, 1, 2], 2)
    assert_array_equal(cross_val_predict(SVC(kernel="linear", C=10, device=device), X, y, cv=LeaveOneOut()), y)


@pytest.mark.parametrize("model", [SVC(), SVC(multi_class="ovr"), SVC(loss="squared_hinge"), NuSVC(nu=0.3)], ids=str)
@pytest.mark.parametrize("absent", [0, 2])
def test_a_weightless_class_keeps_its_column_and_is_never_predicted(device, model, absent):
    X, y = blobs(48, 4)
    kept = y != absent
    model = clone(model).set_params(gamma=0.2, tol=1e-6, probability=True, random_state=0, device=device)
    dropped = clone(model).fit(X[kept], y[kept])
    model.fit(X, y, kept * 1.0)
    assert_array_equal(model.classes_, range(4))
    assert_array_equal(model.support_, np.flatnonzero(kept)[dropped.support_])
    assert_array_equal(model.n_support_, np.insert(dropped.n_support_, absent, 0))
    assert_array_equal(model.predict(X), dropped.predict(X))
    assert_allclose(model.predict_proba(X), np.insert(dropped.predict_proba(X), absent, 0, axis=1), atol=1e-3)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_whole_weights_drop_and_repeat_rows(device, size, estimator):
    X, y = blobs(size(300, 45), 3)
    weight = np.random.default_rng(0).integers(4, size=y.size)
    model = estimator(gamma=0.2, tol=1e-8, device=device)
    repeated = clone(model).fit(X.repeat(weight, axis=0), y.repeat(weight))
    assert_optimal(model.fit(X, y, weight), X, y, weight)
    assert_allclose(decisions(model, X), decisions(repeated, X), atol=1e-5)


@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
def test_class_weights_repeat_their_classes(device, size, multi_class):
    X, label = blobs(size(300, 45), 3)
    y, weight = np.array([7, -3, 2])[label], np.array([3, 1, 2])[label]
    model = SVC(gamma=0.2, tol=1e-8, multi_class=multi_class, device=device)
    repeated = clone(model).fit(X.repeat(weight, axis=0), y.repeat(weight))
    model.set_params(class_weight={7: 3, 2: 2}, probability=True).fit(X, y)
    assert_array_equal(model.class_weight_, [1, 2, 3])
    assert_allclose(model.decision_function(X), repeated.decision_function(X), atol=1e-5)


@pytest.mark.parametrize("names", [[7, -3, 2], ["pear", "apple", "fig"], [True, False]], ids=str)
def test_everything_follows_the_sorted_classes(device, names):
    label = np.arange(12 * len(names)) % len(names)
    X, y = 5 * np.eye(3)[label] + np.random.default_rng(0).normal(size=(label.size, 3)), np.array(names)[label]
    model = SVC(probability=True, random_state=0, device=device).fit(X, y)
    assert model.classes_.tolist() == sorted(names)
    assert model.predict(X).dtype == y.dtype
    scores = model.decision_function(X)
    assert_array_equal(model.classes_[scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0) * 1], y)
    assert_array_equal(model.classes_[model.predict_proba(X).argmax(axis=1)], y)
    assert_array_equal(model.predict(X), y)
    assert_array_equal(y[model.support_], model.classes_.repeat(model.n_support_))


@pytest.mark.parametrize("model", [SVC(), NuSVC(), SVC(C=np.inf), SVC(multi_class="ovr")], ids=str)
@pytest.mark.parametrize(("rows", "classes"), [(2, 2), (4, 2), (6, 3), (24, 3)])
def test_probabilities_on_noise_leave_predictions_alone(device, model, rows, classes):
    X, y = np.random.default_rng(0).normal(size=(200, 4)), np.arange(rows) % classes
    plain = clone(model).set_params(device=device).fit(X[:rows], y)
    calibrated = clone(plain).set_params(probability=True, random_state=0).fit(X[:rows], y)
    assert_array_equal(calibrated.predict(X), plain.predict(X))
    assert calibrated.predict_proba(X).min() >= 0
    assert_allclose(calibrated.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array, lambda X: sp.csr_array(np.float32(X))])
def test_gamma_scale_counts_implicit_zeros(device, layout):
    X, y = blobs(40)
    X = layout(X * (X > 1))
    scaled = SVC(tol=1e-7, device=device).fit(X, y)
    numeric = clone(scaled).set_params(gamma=1 / (6 * dense(X).var(dtype=float))).fit(X, y)
    assert_allclose(scaled.decision_function(X), numeric.decision_function(X), atol=1e-5)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("value", [0.0, 3.0, 0.1])
def test_gamma_scale_is_one_for_constant_data(device, layout, value):
    model = OneClassSVM(device=device).fit(layout(np.full((10, 3), value)))
    assert_allclose(model.score_samples(layout([[value + 1, value, value]])), 5 * np.exp(-1))


@pytest.mark.parametrize("estimator", [SVC, NuSVC])
@pytest.mark.parametrize("y", [np.arange(5000), np.arange(5000) / 7], ids=["whole", "fractional"])
def test_a_regression_target_is_refused_before_any_work(emulated, estimator, y):
    for device in ("cpu", "cuda"):
        with pytest.raises(ValueError, match="use SVR"):
            estimator(device=device).fit(wave(5000)[0], y)
    assert not emulated.launches
