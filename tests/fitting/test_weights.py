"""A row of weight w is w equal rows, so one of weight 0 is no row at all."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn import model_selection as theirs
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import Normalizer

from gpusvm import SVC, SVR, NuSVC, OneClassSVM
from gpusvm import model_selection as ours
from gpusvm.backends import moments
from gpusvm.backends.cuda.device import driver
from gpusvm.fitting.model import fitted_of
from tests.reference import blobs

BALANCED = SVC(class_weight="balanced", tol=1e-7)


def counted(rows=90, columns=6):
    """Rows with counts, which differ by class. A row that counts for nothing holds a code for missing values."""
    X, y = blobs(rows, 3, columns=columns)
    counts = np.random.default_rng(0).integers(0, 3 + 2 * y)
    X = np.maximum(X, 0)
    X[counts == 0] = 999
    return X, y, counts


def values(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kind", ["pairs", "ovr", "labels", "nu", "laplacian", "chi2", "regression", "one class"])
def test_whole_weights_equal_repeated_rows(kind, layout, monkeypatch):
    monkeypatch.setattr(moments, "BLOCK_VALUES", 100)
    X, y, counts = counted()
    others = {"nu": NuSVC(nu=0.2, class_weight="balanced"), "regression": SVR(), "one class": OneClassSVM()}
    settings = {"ovr": {"multi_class": "ovr"}, "laplacian": {"kernel": "laplacian"}, "chi2": {"kernel": "chi2"}}
    model = clone(others.get(kind, BALANCED)).set_params(tol=1e-7, **settings.get(kind, {}))
    y = np.eye(3, dtype=int)[y] if kind == "labels" else y
    weighted = clone(model).fit(layout(X), y, counts)
    repeated = clone(model).fit(layout(X.repeat(counts, axis=0)), y.repeat(counts, axis=0))
    assert weighted.gamma_ == pytest.approx(repeated.gamma_, rel=1e-12)
    assert_allclose(values(weighted, X), values(repeated, X), atol=1e-4)


def test_rows_on_a_gpu_are_weighed_there(gpu):
    X, y, counts = counted(45)
    weighted = clone(BALANCED).fit(driver.Device(0).upload(X + 100), y, counts)
    repeated = clone(BALANCED).fit(X.repeat(counts, axis=0) + 100, y.repeat(counts))
    assert weighted.device_ == gpu and weighted.gamma_ == pytest.approx(repeated.gamma_, rel=1e-12)
    assert_allclose(fitted_of(weighted).shift, fitted_of(repeated).shift)


def test_a_weightless_class_has_no_part_in_the_balance():
    X, y = blobs(90, 3)
    weight = np.choose(y, [1, 0, 3])
    expected = clone(BALANCED).fit(X[y != 1], y[y != 1], weight[y != 1]).class_weight_
    assert_allclose(clone(BALANCED).fit(X, y, weight).class_weight_[[0, 2]], expected)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_rows_that_count_and_are_constant_have_a_gamma_of_1(layout):
    X = np.r_[np.full((1, 3), 7.0), np.full((9, 3), 0.1)]
    assert SVR().fit(layout(X), np.arange(10), np.arange(10) / 7).gamma_ == 1


@pytest.mark.parametrize("kind", ["stacked", "wide", "pipeline", "one fold"])
def test_folds_equal_separate_fits_of_repeated_rows(kind):
    X, y, counts = counted(columns=300 if kind == "wide" else 6)
    model, name = BALANCED, "sample_weight"
    if kind == "pipeline":
        model, name = Pipeline([("norm", Normalizer()), ("svm", model)]), "svm__sample_weight"
    splits = list(theirs.KFold(3).split(X))[: 1 if kind == "one fold" else None]
    found = ours.cross_validate(model, X, y, cv=splits, params={name: counts}, return_estimator=True)
    for fold, (train, _) in zip(found["estimator"], splits, strict=True):
        rows = train.repeat(counts[train])
        assert_allclose(values(fold, X), values(clone(model).fit(X[rows], y[rows]), X), atol=1e-4)


def test_permutations_equal_separate_fits():
    X, y, counts = counted()
    options = {"params": {"sample_weight": counts}, "n_permutations": 2, "cv": 3, "scoring": "roc_auc"}
    found, expected = (module.permutation_test_score(BALANCED, X, y == 0, **options) for module in (ours, theirs))
    assert_allclose(np.r_[found[:2]], np.r_[expected[:2]], atol=1e-3)
