"""Scores stay right where the labels don't show how to read a model's outputs, or where a score is undefined."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context, metrics
from sklearn import model_selection as theirs
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpusvm import SVC, OneClassSVM
from gpusvm import model_selection as ours
from gpusvm.model_selection.study import Study
from tests.reference import blobs

DETECTOR = OneClassSVM(nu=0.1, gamma=0.02, tol=1e-7)


def scattered():
    """1 marks an anomaly, which is three times as widely scattered."""
    y = 1 * (np.arange(180) % 10 == 0)
    return np.random.default_rng(0).normal(size=(180, 8)) * (1 + 2 * y[:, None]), y


@pytest.mark.parametrize("in_pipeline", [False, True])
@pytest.mark.parametrize("coding", [int, bool, float])
def test_with_labels_of_0_and_1_the_metrics_are_the_anomalies(coding, in_pipeline):
    X, y = scattered()
    model = make_pipeline(StandardScaler(), DETECTOR) if in_pipeline else DETECTOR
    own = metrics.make_scorer(lambda y, said: metrics.recall_score(y, said == -1))
    scoring = {name: name for name in ("roc_auc", "average_precision", "recall", "accuracy")} | {"own": own}
    found = ours.cross_validate(model, X, y.astype(coding), cv=3, scoring=scoring)
    for k, (train, test) in enumerate(theirs.KFold(3).split(X)):
        score = -clone(model).fit(X[train]).decision_function(X[test])
        ranked = metrics.roc_auc_score(y[test], score), metrics.average_precision_score(y[test], score)
        recall = metrics.recall_score(y[test], score > 0)
        expected = *ranked, recall, np.mean(y[test] == (score > 0)), recall
        assert_allclose([found[f"test_{name}"][k] for name in scoring], expected)


@pytest.mark.parametrize("metric", ["roc_auc", "recall"])
def test_labels_of_plus_and_minus_1_keep_scikit_learns_meaning(metric):
    X, y = scattered()
    found, expected = (module.cross_val_score(DETECTOR, X, 1 - 2 * y, scoring=metric) for module in (ours, theirs))
    assert_allclose(found, expected)


@pytest.mark.parametrize("search", [ours.GridSearchCV, ours.HalvingGridSearchCV])
def test_a_search_chooses_the_better_detector_and_scores_either_coding(search):
    X, y = scattered()
    search = search(DETECTOR, {"gamma": [50, 0.02]}, scoring="roc_auc", cv=3).fit(X, y)
    search = pickle.loads(pickle.dumps(search))
    assert search.best_params_ == {"gamma": 0.02}
    assert search.score(X, y) == pytest.approx(search.score(X, 1 - 2 * y)) and search.score(X, y) > 0.9


def test_curves_and_permutations_score_the_anomalies():
    X, y = scattered()
    options = {"scoring": "roc_auc", "cv": 3}
    expected = ours.cross_val_score(DETECTOR, X, 1 - 2 * y, **options)
    assert_allclose(ours.learning_curve(DETECTOR, X, y, train_sizes=[1.0], **options)[2], [expected])
    assert_allclose(ours.validation_curve(DETECTOR, X, y, param_name="nu", param_range=[0.1], **options)[1], [expected])
    assert ours.permutation_test_score(DETECTOR, X, y, n_permutations=2, **options)[0] == pytest.approx(expected.mean())


def test_a_fold_of_anomalies_alone_goes_by_all_the_labels_and_takes_weights():
    X, y = scattered()
    test, weight = np.flatnonzero(y), np.arange(180.0)
    model = clone(DETECTOR).set_params(nu=0.01).fit(X[y == 0], sample_weight=weight[y == 0])
    expected = np.average(model.predict(X[test]) == -1, weights=weight[test])
    options = {"cv": [(np.flatnonzero(y == 0), test)], "params": {"sample_weight": weight}}
    with config_context(enable_metadata_routing=True):
        scorer = metrics.get_scorer("recall").set_score_request(sample_weight=True)
        found = ours.cross_validate(model.set_fit_request(sample_weight=True), X, y, scoring={"r": scorer}, **options)
    assert found["test_r"] == pytest.approx(expected) and expected > 0.5


def test_other_labels_are_refused():
    X, y = scattered()
    with pytest.raises(ValueError, match=r"y must be 1 \(anomaly\) and 0.*it has 1, 2"):
        ours.cross_val_score(DETECTOR, X, y + 1, scoring="roc_auc")


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize("splitter", [theirs.StratifiedKFold(4), theirs.KFold(4)], ids=["test lacks", "train lacks"])
def test_probabilities_are_scored_with_a_class_of_two_rows(splitter):
    X, y = blobs(80)
    y = np.r_[["b", "b"], np.array(["a", "c"])[y[2:]]]
    model = SVC(probability=True, random_state=0, tol=1e-7)
    found = ours.cross_validate(model, X, y, cv=splitter, scoring=["neg_log_loss", "neg_brier_score"])
    for k, (train, test) in enumerate(splitter.split(X, y)):
        fold = clone(model).fit(X[train], y[train])
        p = fold.predict_proba(X[test]) @ (fold.classes_[:, None] == np.unique(y))
        truth = y[test, None] == np.unique(y)
        log_loss = -np.log(np.maximum(p[truth], np.finfo(float).eps)).mean()
        assert found["test_neg_log_loss"][k] == pytest.approx(-log_loss, abs=1e-4)
        assert found["test_neg_brier_score"][k] == pytest.approx(-np.square(p - truth).sum(axis=1).mean(), abs=1e-4)


@pytest.mark.parametrize(("scores", "expected"), [([np.nan, 1, 2], np.nan), ([2, np.nan, np.nan, 1, 1, 3], 2 / 4)])
def test_an_undefined_score_is_no_evidence(scores, expected):
    left = iter(scores)
    options = {"cv": [(np.arange(20), np.arange(20, 30))], "n_permutations": len(scores) - 1}
    assert_allclose(
        ours.permutation_test_score(SVC(), *blobs(30), scoring=lambda *_: next(left), **options)[2], expected
    )


def test_labels_that_no_permutation_can_move_are_refused():
    groups = np.arange(30) // 5
    with pytest.raises(ValueError, match="each group has only one"):
        ours.permutation_test_score(SVC(), blobs(30)[0], groups % 2, groups=groups, cv=theirs.LeaveOneGroupOut())


def test_a_learning_curves_time_is_that_of_its_own_fit(monkeypatch):
    """The clock counts the rows that have been handed to the solver."""
    clock = [0]
    fits = Study._fits

    def counted(study, job):
        clock[0] += sum(split.train.size for split in job.splits.values())
        yield from fits(study, job)

    monkeypatch.setattr(Study, "_fits", counted)
    monkeypatch.setattr("gpusvm.model_selection.study.time.perf_counter", lambda: clock[0])
    times = ours.learning_curve(SVC(), *blobs(90), train_sizes=[20, 60], cv=3, return_times=True)[3]
    assert times.tolist() == [[20] * 3, [60] * 3]
