"""`cross_val_score`, the curves and the permutation test give scikit-learn's results."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, model_selection, svm
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpusvm
from gpusvm import SVC, SVR, NuSVC, kernel_matrix
from gpusvm.model_selection import permutation_test_score, permutations

ALSO_ON_NUMPY = True
TOL = 1e-8
random = np.random.default_rng(0)
y = np.arange(60) % 3
X = random.normal(size=(60, 90)) * random.uniform(0.5, 2, (60, 1)) + 0.4 * random.normal(size=(3, 90))[y] + 3
groups = np.arange(60) // 15
weight = random.uniform(0.5, 2, 60)


def assert_agree(name, model, *data, **arguments):
    ours = getattr(gpusvm.model_selection, name)(model, *data, **arguments)
    theirs = getattr(model_selection, name)(model, *data, **arguments)
    if name == "permutation_test_score":  # scikit-learn counts an undefined score as one that the true labels beat.
        undefined = np.isnan(theirs[1])
        theirs = *theirs[:2], theirs[2] * (1 + undefined.size) / (1 + np.count_nonzero(~undefined))
    for own, expected in zip(ours, theirs, strict=True):
        assert_allclose(own, expected, atol=1e-6)


@pytest.fixture
def separate_fits(monkeypatch):
    """The number of folds in each labelling that a permutation test couldn't batch whole."""
    left, evaluate = [], permutations.evaluate
    monkeypatch.setattr(
        permutations, "evaluate", lambda *args: left.append(len(args[2]) - len(args[5])) or evaluate(*args)
    )
    return left


@pytest.mark.parametrize("scoring", [None, "f1_macro"])
def test_scores_and_curves(scoring):
    model = make_pipeline(StandardScaler(), SVC(tol=TOL))
    shared = {"scoring": scoring, "cv": GroupKFold(4), "groups": groups, "params": {"svc__sample_weight": weight}}
    assert_agree("cross_val_score", model, X, y, **shared)
    assert_agree("validation_curve", model, X, y, param_name="svc__C", param_range=np.array([3, 0.3, 1]), **shared)
    assert_agree("learning_curve", model, X, y, train_sizes=[0.5, 1.0], **shared)
    assert_agree("learning_curve", SVC(gamma=0.01, tol=TOL), X, y, scoring=scoring, shuffle=True, random_state=3)


def test_a_learning_curve_gives_times_and_leaves_incremental_learning_to_scikit_learn():
    results = gpusvm.model_selection.learning_curve(SVR(), X, y, cv=3, return_times=True)
    assert [table.shape for table in results] == [(5,), *[(5, 3)] * 4]
    assert_agree("learning_curve", SGDClassifier(random_state=0), X, y, exploit_incremental_learning=True)


def test_several_scores_are_refused():
    with pytest.raises(ValueError, match="use cross_validate"):
        gpusvm.model_selection.cross_val_score(SVC(), X, y, scoring=["accuracy", "f1"])


def test_permutations_have_scikit_learns_own_scores(device, separate_fits):
    ours = permutation_test_score(SVC(tol=TOL, device=device), X, y % 2, n_permutations=3, cv=3, random_state=5)
    theirs = model_selection.permutation_test_score(svm.SVC(tol=TOL), X, y % 2, n_permutations=3, cv=3, random_state=5)
    assert (ours[0], ours[2]) == (theirs[0], theirs[2]) and not separate_fits
    assert_array_equal(ours[1], theirs[1])


@pytest.mark.parametrize(
    ("model", "rows", "labels", "arguments"),
    [
        (SVC(kernel="linear"), X, y, {"scoring": "accuracy", "groups": groups, "cv": GroupKFold(4)}),
        (SVC(class_weight="balanced"), pd.DataFrame(X), pd.Series(y).map("abc".__getitem__), {"scoring": "f1_macro"}),
        (SVC(kernel="poly", multi_class="ovr"), sp.csr_array(X - 3), list(y), {"params": {"sample_weight": weight}}),
        (SVC(kernel="precomputed"), kernel_matrix(X), y == 1, {"scoring": "roc_auc"}),
        (NuSVC(kernel="laplacian"), np.float32(X), y, {"cv": ShuffleSplit(3, test_size=0.3, random_state=0)}),
        (SVC(), X[:, :5], np.c_[y == 0, y > 1].astype(int), {"scoring": "roc_auc"}),
        (SVR(kernel="exponential"), X, X[:, 0], {}),
        (SVR(gamma=0.01), X, X[:, :2], {"scoring": "neg_mean_absolute_error"}),
    ],
    ids=["groups", "frame", "sparse", "given", "laplacian", "labels", "regression", "targets"],
)
def test_batched_permutations_are_those_of_separate_fits(model, rows, labels, arguments, separate_fits, monkeypatch):
    monkeypatch.setattr(permutations, "BATCH_VALUES", 25_000)  # A batch then ends within a permutation.
    assert_agree("permutation_test_score", model.set_params(tol=TOL), rows, labels, n_permutations=4, **arguments)
    assert not separate_fits


def test_what_cant_be_batched_is_fitted_by_itself(separate_fits):
    rare = np.r_[2, y[1:] % 2]  # One fold of each labelling lacks its class.
    assert_agree("permutation_test_score", SVC(tol=TOL), X, rare, n_permutations=2, cv=KFold(3))
    assert separate_fits == [1, 1, 1]
    drawn_twice = [(np.r_[:40, :10], np.r_[40:60])]
    assert_agree("permutation_test_score", SVC(tol=TOL), X, y, n_permutations=1, cv=drawn_twice)
    assert_agree("permutation_test_score", make_pipeline(StandardScaler(), SVC(tol=TOL)), X, y, n_permutations=1)
    assert separate_fits[3:] == [1, 1, 5, 5]
    with pytest.raises(ValueError, match="nu is infeasible"):
        permutation_test_score(NuSVC(nu=0.9), X, y == 0, n_permutations=1)


def test_permutations_route_their_parameters():
    with config_context(enable_metadata_routing=True):
        model = SVC(tol=TOL).set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        assert_agree("permutation_test_score", model, X, y, n_permutations=2, params={"sample_weight": weight})


@pytest.mark.filterwarnings("ignore")
def test_an_undefined_score_has_no_p_value():
    rows, labels = np.random.default_rng(0).normal(size=(24, 5)), 1 * (np.arange(24) % 8 == 0)
    options = {"scoring": "roc_auc", "cv": KFold(4), "n_permutations": 19}
    assert np.isnan(permutation_test_score(SVC(), rows, labels, **options)[2])
