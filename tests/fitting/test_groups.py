"""Rows of one group stay together in the folds that calibrate the probabilities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from gpusvm import SVC
from gpusvm.fitting.splits import MANY_GROUPS, draw_folds
from gpusvm.model_selection import GridSearchCV, cross_val_predict, cross_validate

MODEL = SVC(C=10, gamma=0.25, tol=1e-7, probability=True, random_state=0)


def visits(patients=60):
    """Each patient has three rows that are nearly equal, and a label that the rows hardly show."""
    random = np.random.default_rng(0)
    y = np.arange(patients) % 2
    X = (random.normal(size=(patients, 6)) + 0.3 * y[:, None]).repeat(3, axis=0)
    return X + 0.02 * random.normal(size=X.shape), y.repeat(3), np.char.mod("p%d", np.arange(patients).repeat(3))


@pytest.mark.parametrize("count", [100, 2 * MANY_GROUPS])
def test_a_group_has_one_fold_and_the_folds_share_a_rare_class(count):
    groups = np.arange(count).repeat(3)
    label = np.zeros(groups.size, np.int32)
    label[1:15:3] = 1  # one row in each of five groups
    fold = draw_folds(5, label, groups, np.random.RandomState(0))
    assert not np.ptp(fold.reshape(-1, 3), axis=1).any()
    assert set(fold[label == 1]) == set(range(5))
    assert np.ptp(np.bincount(fold)) <= 3


def test_groups_change_only_the_probabilities():
    X, y, groups = visits()
    plain, grouped = clone(MODEL).fit(X, y), clone(MODEL).fit(X, y, groups=groups)
    assert_array_equal(grouped.decision_function(X), plain.decision_function(X))
    assert abs(grouped.probA_) < abs(plain.probA_) / 2
    with pytest.raises(ValueError, match="groups must have an entry for each of the 180 rows"):
        clone(MODEL).fit(X, y, groups=groups[1:])


@pytest.mark.parametrize("given_as", ["params", "groups"])
@pytest.mark.parametrize("kind", ["bare", "scale", "pipeline", "max_time"])
def test_folds_are_calibrated_as_separate_fits_with_groups(kind, given_as):
    X, y, groups = visits()
    model = clone(MODEL).set_params(**{"scale": {"gamma": "scale"}, "max_time": {"max_time": 1e6}}.get(kind, {}))
    name = "groups"
    if kind == "pipeline":
        model, name = Pipeline([("scaler", StandardScaler()), ("svm", model)]), "svm__groups"
    splits = list(GroupKFold(3).split(X, y, groups))
    options = {"params": {name: groups}} if given_as == "params" else {"groups": groups}
    found = cross_val_predict(model, X, y, cv=splits, method="predict_proba", **options)
    for train, test in splits:
        alone = clone(model).fit(X[train], y[train], **{name: groups[train]})
        assert_allclose(found[test], alone.predict_proba(X[test]), atol=1e-4)


def test_a_searchs_groups_reach_its_folds_and_its_refit():
    X, y, groups = visits()
    search = GridSearchCV(MODEL, {"C": [10]}, cv=GroupKFold(3), scoring="neg_log_loss").fit(X, y, groups=groups)
    train, test = next(GroupKFold(3).split(X, y, groups))
    first = clone(MODEL).fit(X[train], y[train], groups=groups[train])
    expected = -log_loss(y[test], first.predict_proba(X[test]))
    assert search.cv_results_["split0_test_score"] == pytest.approx(expected, abs=1e-4)
    assert_array_equal(search.best_estimator_.probA_, clone(MODEL).fit(X, y, groups=groups).probA_)


def test_a_fold_that_trains_on_one_group_is_calibrated_on_its_rows():
    X, y, _ = visits()
    found = cross_validate(MODEL, X, y, groups=np.arange(180) // 90, cv=LeaveOneGroupOut(), return_estimator=True)
    assert_allclose(found["estimator"][0].probA_, clone(MODEL).fit(X[90:], y[90:]).probA_, atol=1e-4)


@pytest.mark.parametrize("is_requested", [False, True])
def test_metadata_routing_passes_groups_only_on_request(is_requested):
    X, y, groups = visits()
    train = next(GroupKFold(3).split(X, y, groups))[0]
    with config_context(enable_metadata_routing=True):
        model = clone(MODEL).set_fit_request(groups=True) if is_requested else MODEL
        found = cross_validate(model, X, y, cv=GroupKFold(3), params={"groups": groups}, return_estimator=True)
    alone = clone(MODEL).fit(X[train], y[train], groups=groups[train] if is_requested else None)
    assert_allclose(found["estimator"][0].probA_, alone.probA_, atol=1e-4)
