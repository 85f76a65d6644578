"""The estimators as a drop-in for scikit-learn's."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_diabetes, load_wine
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpusvm
from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from tests.reference import blobs, dense, gram

ALSO_ON_NUMPY = True
NAMES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]
pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated in (version )?1.9:FutureWarning")


def real_data(name, rows=None):
    X, y = (load_diabetes if "SVR" in name else load_wine)(return_X_y=True)
    keep = np.random.default_rng(0).permutation(len(y))[:rows]
    return scale(X)[keep], (scale(y) if "SVR" in name else y)[keep]


def decisions(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def expected_failures(estimator):
    reason = "it allows 1e-7, far below tol"
    failures = {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}
    if isinstance(estimator, NuSVC):
        failures["check_class_weight_classifiers"] = "both classes' coefficients have one sum, so neither can take over"
    return failures


@pytest.mark.filterwarnings("ignore:Solver terminated early")  # some checks set max_iter
@parametrize_with_checks(
    [SVC(), SVC(probability=True, multi_class="ovr", loss="squared_hinge"), NuSVC(), SVR(), NuSVR(), OneClassSVM()],
    expected_failed_checks=expected_failures,
)
@pytest.mark.parametrize("back_end", ["compiled", "numpy"])
def test_estimator_checks(estimator, check, back_end, request):
    if back_end == "numpy":
        request.getfixturevalue("numpy_serves")
    check(estimator)


@pytest.mark.parametrize("name", NAMES)
def test_has_every_parameter_with_its_default(name):
    ours, theirs = getattr(gpusvm, name)().get_params(), getattr(svm, name)().get_params()
    assert {key for key in theirs if ours[key] != theirs[key]} <= {"cache_size", "probability"}


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("name", NAMES)
def test_fitted_attributes_and_decisions_match(device, size, name, kernel, layout):
    X, y = real_data(name, size(None, 70))
    X, weight = layout(X + 0.5), np.random.default_rng(0).uniform(0.5, 2, len(y))
    params = {"kernel": kernel, "tol": 1e-7} | ({"class_weight": {0: 0.1, 2: 3}} if name == "SVC" else {})
    ours = getattr(gpusvm, name)(device=device, **params).fit(X, y, weight)
    # scikit-learn's gamma="scale" ignores the weights.
    variance = np.cov(dense(X).ravel(), aweights=weight.repeat(X.shape[1]), ddof=0)
    theirs = getattr(svm, name)(gamma=float(1 / (X.shape[1] * variance)), **params).fit(X, y, weight)
    assert_allclose(decisions(ours, X), decisions(theirs, X), atol=1e-3)
    assert ours.primal_objective_ == pytest.approx(ours.dual_objective_, rel=1e-5)
    for attribute in (a for a in dir(theirs) if a.endswith("_") and a[0] != "_" and hasattr(theirs, a)):
        mine, expected = getattr(ours, attribute), getattr(theirs, attribute)
        assert sp.issparse(mine) == sp.issparse(expected), attribute
        assert np.shape(mine) == np.shape(expected), attribute
        if attribute != "n_iter_":
            assert_allclose(dense(mine), dense(expected), atol=1e-2, err_msg=attribute)


@pytest.mark.parametrize("shape", ["ovr", "ovo"])
@pytest.mark.parametrize("classes", [2, 4])
def test_signs_and_shapes_of_decisions(classes, shape):
    X, y = blobs(200, classes)
    params = {"kernel": "linear", "tol": 1e-7, "decision_function_shape": shape, "break_ties": shape == "ovr"}
    ours, theirs = SVC(**params).fit(X, y), svm.SVC(**params).fit(X, y)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
    assert_array_equal(ours.predict(X), theirs.predict(X))


def test_one_class_scores_and_labels():
    X = blobs(200)[0]
    ours, theirs = (cls(tol=1e-7, nu=0.2).fit(X[:150]) for cls in (OneClassSVM, svm.OneClassSVM))
    assert_allclose(ours.score_samples(X), theirs.score_samples(X), atol=1e-4)
    assert_array_equal(ours.predict(X[150:]), theirs.predict(X[150:]))


@pytest.mark.parametrize("name", NAMES)
def test_precomputed_and_callable_kernels(device, name):
    X, y = real_data(name, 70)
    make = lambda **params: getattr(gpusvm, name)(tol=1e-7, device=device, **params)  # noqa: E731
    expected = decisions(make(gamma=0.1).fit(X[:50], y[:50]), X)
    values = gram(X, X[:50], gamma=0.1)
    assert_allclose(decisions(make(kernel="precomputed").fit(values[:50], y[:50]), values), expected, atol=1e-4)
    called = make(kernel=lambda A, B: gram(A, B, gamma=0.1)).fit(X[:50], y[:50])
    assert_allclose(decisions(called, X), expected, atol=1e-4)


def test_a_callable_kernel_takes_any_objects():
    def shared_letters(A, B):
        return np.array([[len(set(a) & set(b)) for b in B] for a in A])

    model = SVC(kernel=shared_letters).fit(["aab", "abb", "xy", "xyy"], [0, 0, 1, 1])
    assert model.predict(["ba", "yx"]).tolist() == [0, 1]


def test_inside_scikit_learns_tools():
    X, y = load_wine(return_X_y=True)
    grid = {"svc__C": [0.01, 10]}
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), cls()), grid, n_jobs=2).fit(X, y) for cls in (SVC, svm.SVC)
    )
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    X = scale(X)
    ours, theirs = (CalibratedClassifierCV(cls(tol=1e-6)).fit(X, y) for cls in (SVC, svm.SVC))
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-3)
    assert cross_val_score(SVC(kernel="precomputed"), X @ X.T, y).mean() > 0.9


def test_data_frames_keep_their_names():
    X, y = load_wine(return_X_y=True, as_frame=True)
    model = pickle.loads(pickle.dumps(SVC().fit(X, y.map({0: "a", 1: "b", 2: "c"}))))
    assert model.feature_names_in_.tolist() == X.columns.tolist()
    assert set(model.predict(X)) <= {"a", "b", "c"}
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(X[X.columns[::-1]])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X.to_numpy())
    assert not hasattr(clone(model), "classes_")
    assert not hasattr(model.fit(X.to_numpy(), y), "feature_names_in_")


X, y = blobs(30)
MISUSES = {
    "coef_ of a curved boundary": lambda m: m.SVC().fit(X, y).coef_,
    "coef_ before a fit": lambda m: m.SVC(kernel="linear").coef_,
    "writing to coef_": lambda m: m.SVC(kernel="linear").fit(X, y).coef_.fill(0),
    "probabilities not asked for": lambda m: m.SVC().fit(X, y).predict_proba,
    "probabilities asked for late": lambda m: m.SVC().fit(X, y).set_params(probability=True).predict_proba(X),
    "ties with ovo": lambda m: m.SVC(break_ties=True, decision_function_shape="ovo").fit(X, y).predict(X),
    "a sparse precomputed kernel": lambda m: m.SVC(kernel="precomputed").fit(sp.csr_array(X @ X.T), y),
    "an oblong precomputed kernel": lambda m: m.SVC(kernel="precomputed").fit(X, y),
    "a narrow precomputed kernel": lambda m: m.SVC(kernel="precomputed").fit(X @ X.T, y).predict(X),
    "too few weights": lambda m: m.SVR().fit(X, y, np.ones(3)),
    "no positive weight": lambda m: m.OneClassSVM().fit(X, sample_weight=-np.ones(30)),
    "one weighted class": lambda m: m.SVC().fit(X, y, y),
    "a weight for an unknown class": lambda m: m.SVC(class_weight={7: 1}).fit(X, y),
    "an infeasible nu": lambda m: m.NuSVC(nu=0.9).fit(X, np.arange(30) < 3),
    "continuous labels": lambda m: m.SVC().fit(X, X[:, 0]),
    "text targets": lambda m: m.SVR().fit(X, np.array(["a", "b"])[y]),
    "a missing label": lambda m: m.SVC().fit(X, pd.Series(["a", None, "b"] * 10)),
    "a column of labels": lambda m: m.SVC().fit(X, y[:, None]),
    "no steps": lambda m: m.SVR(max_iter=0).fit(X, y),
    "prediction before a fit": lambda m: m.OneClassSVM().score_samples(X),
}


@pytest.mark.parametrize("misuse", MISUSES)
def test_raises_or_warns_alike(misuse):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", FutureWarning)
        with pytest.raises((ValueError, TypeError, AttributeError, UserWarning, DataConversionWarning)) as theirs:
            MISUSES[misuse](svm)
        with pytest.raises(theirs.type):
            MISUSES[misuse](gpusvm)


@pytest.mark.parametrize(
    "params", [{"gamma": 0}, {"kernel": "poly", "degree": 0}, {"probability": "deprecated"}], ids=str
)
def test_accepts_the_edge_values_that_scikit_learn_does(params):
    known = {} if "probability" in params and svm.SVC().probability is False else params  # It is new in 1.9.
    ours, theirs = SVC(**params).fit(X[:29], y[:29]), svm.SVC(**known).fit(X[:29], y[:29])
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-2)
    assert not hasattr(ours, "predict_proba")


@pytest.mark.parametrize("form", ["dense", "sparse", "precomputed", "callable"])
@pytest.mark.parametrize(("name", "classes"), [("SVC", 2), *((name, 3) for name in NAMES)])
def test_conversion_both_ways(name, classes, form):
    X, y = blobs(90, classes)
    X = {"sparse": sp.csr_array(X), "precomputed": gram(X, X)}.get(form, X + 10)
    params = {"kernel": {"precomputed": form, "callable": gram}.get(form, "rbf")}
    params |= {"probability": True} if "SVC" in name else {}
    ours, theirs = (getattr(module, name)(**params).fit(X, y) for module in (gpusvm, svm))
    exported, imported = ours.to_sklearn(), type(ours).from_sklearn(theirs)
    assert b"gpusvm" not in pickle.dumps(exported)
    for original, converted in (ours, exported), (theirs, imported), (theirs, imported.to_sklearn()):
        assert_allclose(decisions(converted, X), decisions(original, X), atol=1e-9)
        assert_array_equal(converted.n_support_, original.n_support_)
        assert_allclose(dense(converted.dual_coef_), dense(original.dual_coef_))
        if is_classifier(ours):
            assert_array_equal(converted.predict(X), original.predict(X))
            # LIBSVM stops its coupling's iteration at 0.005 / classes.
            assert_allclose(converted.predict_proba(X), original.predict_proba(X), atol=1e-2)


def test_what_cannot_be_converted_says_so():
    X, y = blobs(40, 3)
    with pytest.raises(ValueError, match="no exponential kernel"):
        SVC(kernel="exponential").fit(X, y).to_sklearn()
    with pytest.raises(ValueError, match="multi_class='ovr'"):
        SVC(multi_class="ovr").fit(X, y).to_sklearn()
    with pytest.raises(TypeError, match="Expected scikit-learn's SVC, not SVR"):
        SVC.from_sklearn(svm.SVR().fit(X, y))
    with pytest.raises(NotFittedError):
        SVC.from_sklearn(svm.SVC())


def test_conversion_takes_the_kernel_that_was_fitted():
    model = SVC(kernel="poly").fit(X, y).set_params(kernel="rbf", degree=2)
    assert_allclose(model.to_sklearn().decision_function(X), model.decision_function(X))


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("name", ["support_vectors_", "dual_coef_", "intercept_", "support_"])
def test_an_edit_cant_part_a_model_from_its_export(name, layout):
    X, y = blobs(60)
    model = SVC().fit(layout(X), y)
    for each in model, pickle.loads(pickle.dumps(model)):
        table = getattr(each, name)
        with pytest.raises(ValueError, match="read-only"):
            (table.data if sp.issparse(table) else table)[:] *= 2
    model.support_vectors_ = 2 * model.support_vectors_
    assert_allclose(model.to_sklearn().decision_function(layout(X)), model.decision_function(X), atol=1e-9)
