"""Several targets or labels in one fit give what separate fits give."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics, model_selection
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import gpusvm
from gpusvm import SVC, SVR, NuSVC, NuSVR
from gpusvm.evaluation import choose_threshold, evaluate
from gpusvm.io import write_libsvm_model
from gpusvm.model_selection import GridSearchCV
from gpusvm.solver import waves


def data(model, rows=120, columns=5):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    Y = np.sin(X[:, :3]) + 0.3 * rng.normal(size=(rows, 3))
    return X, Y if isinstance(model, SVR | NuSVR) else (Y > [0, 0.3, -0.2]).astype(int)


def values(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    "model", [SVR(), NuSVR(), SVC(class_weight="balanced"), NuSVC(class_weight={1: 2}), SVC(kernel="linear")], ids=str
)
def test_each_target_gets_the_function_of_its_own_fit(device, size, model, layout):
    X, Y = data(model, size(200, 30))
    model, weight = clone(model).set_params(tol=1e-6, device=device), np.arange(len(X)) % 3
    joint = clone(model).fit(layout(X), layout(Y), weight)
    apart = [clone(model).set_params(device="cpu").fit(X, y, weight) for y in Y.T]
    assert_allclose(values(joint, X), np.column_stack([values(one, X) for one in apart]), atol=1e-4)
    assert_allclose(joint.predict(X), np.column_stack([one.predict(X) for one in apart]), atol=1e-4)
    assert_allclose(
        joint.slack(X, Y), np.column_stack([one.slack(X, y) for one, y in zip(apart, Y.T, strict=True)]), atol=1e-4
    )
    assert_array_equal(joint.support_, np.unique(np.concatenate([one.support_ for one in apart])))
    assert joint.dual_coef_.shape == (3, joint.support_.size) and joint.intercept_.shape == joint.n_iter_.shape == (3,)
    score = metrics.r2_score if isinstance(model, SVR | NuSVR) else metrics.accuracy_score
    assert joint.score(X, layout(Y)) == score(Y, joint.predict(X))


def test_wide_rows_share_the_whole_matrix():
    X, Y = data(SVR(), 700, 150)
    joint = SVR(tol=1e-5, device="cpu").fit(X, Y)
    assert_allclose(joint.predict(X)[:, 2], SVR(tol=1e-5, device="cpu").fit(X, Y[:, 2]).predict(X), atol=1e-4)


@pytest.mark.parametrize("model", [SVC(probability=True, random_state=0), NuSVC(probability=True, random_state=0)])
def test_probabilities_and_labels_that_no_row_or_every_row_has(model):
    X, Y = data(model)
    Y = np.column_stack([Y, np.zeros(len(X), int), np.ones(len(X), int)])
    p = model.fit(X, Y).predict_proba(X)
    assert_array_equal(model.predict(X)[:, 3:], Y[:, 3:])
    assert p[:, 3].max() < 0.05 and p[:, 4].min() > 0.95 and metrics.roc_auc_score(Y[:, :3], p[:, :3]) > 0.9


@pytest.mark.parametrize("model", [SVR(), SVC(probability=True)], ids=str)
def test_files_and_pickles_hold_every_target(model, tmp_path):
    X, Y = data(model)
    gpusvm.save(model.fit(X, Y), tmp_path / "model")
    for copy in gpusvm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(values(copy, X), values(model, X))
        assert_array_equal(copy.predict(X), model.predict(X))
    for convert in model.to_sklearn, lambda: write_libsvm_model(model, tmp_path / "text"):
        with pytest.raises(ValueError, match="several"):
            convert()


@pytest.mark.parametrize(("model", "scoring"), [(SVR(), None), (SVC(), "f1_macro"), (SVC(), "roc_auc")], ids=str)
def test_a_search_scores_as_separate_fits(model, scoring):
    X, Y = data(model)
    arguments = {"estimator": model.set_params(gamma=0.2, tol=1e-6), "param_grid": {"C": [0.5, 5]}, "scoring": scoring}
    ours, plain = (search(**arguments).fit(X, Y) for search in (GridSearchCV, model_selection.GridSearchCV))
    assert_allclose(ours.cv_results_["mean_test_score"], plain.cv_results_["mean_test_score"], atol=1e-4)


@pytest.mark.parametrize(
    ("model", "name", "metric"),
    [(SVR(), "mae", metrics.mean_absolute_error), (SVC(), "f1", metrics.f1_score)],
    ids=["SVR", "SVC"],
)
def test_a_report_has_a_line_for_each_target(model, name, metric):
    X, Y = data(model)
    report, said = evaluate(model.fit(X, Y), X, Y), model.predict(X)
    expected = [metric(Y[:, k], said[:, k]) for k in range(3)]
    assert_allclose([row[name] for row in report.to_dict()["per_target"]], expected)
    assert report.metrics[name] == pytest.approx(np.mean(expected)) and report.n_samples == len(X)
    assert "Each target" in str(report) and "Each target" in report.to_html()
    with pytest.raises(ValueError, match="3 targets, but y has shape"):
        evaluate(model, X, Y[:, :2])


@pytest.mark.parametrize("model", [SVR(), SVC()], ids=str)
def test_a_warm_start_finishes_the_targets_that_time_cut_off(model, monkeypatch):
    monkeypatch.setattr(waves, "WAVE_PROBLEMS", 1)
    X, Y = data(model)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.set_params(max_time=1e-9, warm_start=True).fit(X, Y)
    assert model.predict(X).shape == Y.shape
    assert_allclose(values(model.set_params(max_time=None).fit(X, Y), X), values(clone(model).fit(X, Y), X), atol=1e-2)
    assert model.fit(X, Y[:, :2]).predict(X).shape == (len(X), 2)


def test_what_takes_only_one_target_says_so():
    X, Y = data(SVC())
    with pytest.raises(ValueError, match=r"0 and 1.*MultiOutputClassifier"):
        SVC().fit(X, 2 * Y)
    with pytest.raises(ValueError, match="one target"):
        choose_threshold(SVC().fit(X, Y), X, Y)
