"""Random and halving searches, out-of-fold predictions, and what the folds and kernels of a search share."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import loguniform
from sklearn import config_context
from sklearn import model_selection as theirs
from sklearn.base import clone
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import VarianceThreshold
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm import model_selection as ours
from gpusvm.backends.cpu.backend import CpuBackend
from gpusvm.backends.cuda.backend import CudaBackend
from gpusvm.model_selection import starts
from gpusvm.model_selection.study import Study
from gpusvm.solver.waves import Solver
from tests.reference import blobs

X, y = blobs(150, classes=3)
HEIGHT = X[:, 0] * X[:, 1] / 4
TIGHT = {"tol": 1e-7}
SPACE, GRID = (
    {"C": loguniform(0.1, 30), "gamma": loguniform(0.01, 1)},
    {"C": [0.1, 1, 10], "gamma": [0.01, 0.1, "scale"]},
)
SEARCHES = {
    "RandomizedSearchCV": (SPACE, {"n_iter": 6}),
    "HalvingGridSearchCV": (GRID, {"cv": 3}),
    "HalvingRandomSearchCV": (SPACE, {"cv": 3, "n_candidates": 8, "factor": 2, "min_resources": 30}),
}


@pytest.fixture
def waves(monkeypatch):
    """The number of problems in each wave, and its steps."""
    seen, solve = [], Solver._solve_together

    def recording(solver, problems, budget):
        solutions = solve(solver, problems, budget)
        seen.append((len(problems), sum(int(solution.steps.sum()) for solution in solutions)))
        return solutions

    monkeypatch.setattr(Solver, "_solve_together", recording)
    return seen


def assert_same_results(found, expected):
    assert found.cv_results_.keys() == expected.cv_results_.keys()
    for key, values in expected.cv_results_.items():
        if key.endswith("_score") and not key.startswith("rank"):
            assert_allclose(found.cv_results_[key], values, atol=1e-5)
        elif not key.endswith(("_time", "_score")):
            assert list(found.cv_results_[key]) == list(values)


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_has_scikit_learns_arguments_and_results(name, piped):
    space, options = SEARCHES[name]
    model = make_pipeline(StandardScaler(), SVR(**TIGHT)) if piped else SVR(**TIGHT)
    space = {"svr__" * piped + key: values for key, values in space.items()}
    found, expected = (getattr(home, name)(model, space, random_state=0, **options) for home in (ours, theirs))
    own = {"checkpoint": None, "checkpoint_interval": 60, "client": None}
    assert found.get_params(deep=False) == expected.get_params(deep=False) | own
    found, expected = clone(found).fit(X, HEIGHT), expected.fit(X, HEIGHT)
    assert_same_results(found, expected)
    for attribute in "best_params_", "n_splits_", "n_resources_", "n_candidates_", "n_iterations_":
        assert getattr(found, attribute, None) == getattr(expected, attribute, None)
    assert_array_equal(found.predict(X), expected.predict(X))


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_resumes_from_its_checkpoint(name, tmp_path, monkeypatch):
    space, options = SEARCHES[name]
    search = getattr(ours, name)(SVR(**TIGHT), space, random_state=0, **options)
    calls, score = [], Study._scored
    monkeypatch.setattr(Study, "_scored", lambda *args: calls.append(1) or score(*args))
    expected, total = clone(search).fit(X, HEIGHT), len(calls)

    def failing(*args):
        calls.append(1)
        if len(calls) == 2 * total - 1:
            raise KeyboardInterrupt
        return score(*args)

    monkeypatch.setattr(Study, "_scored", failing)
    search.set_params(checkpoint=tmp_path / "state", checkpoint_interval=0)
    with pytest.raises(KeyboardInterrupt):
        search.fit(X, HEIGHT)
    assert_same_results(search.fit(X, HEIGHT), expected)
    assert len(calls) < 2.5 * total and not list(tmp_path.iterdir())


PROBABLE = {"probability": True, "random_state": 0, **TIGHT}
PREDICTED = [
    (SVC(gamma=0.1, **TIGHT), np.array(list("cab"))[y], "predict"),
    (SVC(gamma=0.1, **TIGHT), y == 1, "decision_function"),
    (SVC(**TIGHT), y, "decision_function"),
    (make_pipeline(StandardScaler(), SVC(**PROBABLE)), np.array(list("cab"))[y], "predict_proba"),
    (SVC(gamma=0.1, **PROBABLE), np.r_[7, y[1:]], "predict_log_proba"),
    (SVC(**PROBABLE), np.column_stack([y == 1, y == 2]).astype(int), "predict_proba"),
    (NuSVR(gamma=0.1, **TIGHT), X[:, :2], "predict"),
    (OneClassSVM(**TIGHT), None, "decision_function"),
    (LogisticRegression(), y, "predict_proba"),
]


@pytest.mark.filterwarnings("ignore:Number of classes")
@pytest.mark.parametrize(("model", "target", "method"), PREDICTED, ids=map(str, range(len(PREDICTED))))
def test_cross_val_predict_is_scikit_learns(model, target, method):
    options = {"cv": theirs.KFold(4, shuffle=True, random_state=0), "method": method}
    found, expected = (home.cross_val_predict(model, pd.DataFrame(X), target, **options) for home in (ours, theirs))
    assert found.dtype == expected.dtype
    assert_array_equal(found, expected) if found.dtype.kind != "f" else assert_allclose(found, expected, atol=1e-4)


def test_cross_val_predict_takes_groups_and_weights_and_needs_a_partition():
    weight, groups = np.arange(150) % 3 + 0.5, np.arange(150) % 7
    found, expected = (
        home.cross_val_predict(
            SVR(**TIGHT), X, HEIGHT, cv=theirs.GroupKFold(3), groups=groups, params={"sample_weight": weight}
        )
        for home in (ours, theirs)
    )
    assert_allclose(found, expected, atol=1e-5)
    with config_context(enable_metadata_routing=True):
        model, params = SVR(**TIGHT).set_fit_request(sample_weight=True), {"sample_weight": weight, "groups": groups}
        assert_allclose(ours.cross_val_predict(model, X, HEIGHT, cv=theirs.GroupKFold(3), params=params), found)
    with pytest.raises(ValueError, match="partitions"):
        ours.cross_val_predict(SVR(), X, HEIGHT, cv=theirs.ShuffleSplit())


@pytest.mark.parametrize("layout", [np.float32, sp.csr_array], ids=["float32", "sparse"])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "exponential", "laplacian", "chi2", "cosine"])
def test_folds_with_their_own_rows_and_gamma_are_one_wave_and_give_their_own_models(device, kernel, layout, waves):
    rows, labels = layout(np.abs(X[:45] + 3) * np.linspace(1, 3, 45)[:, None]), y[:45] == 1
    model = make_pipeline(MaxAbsScaler(), SVC(kernel=kernel, coef0=1, class_weight="balanced", tol=1e-6, device=device))
    done = ours.cross_validate(model, rows, labels, cv=3, return_estimator=True, return_indices=True)
    assert [problems for problems, _ in waves] == [3]
    for fold, train in zip(done["estimator"], done["indices"]["train"], strict=True):
        alone = clone(model).set_params(svc__device="cpu").fit(rows[train], labels[train])
        assert_allclose(fold.decision_function(rows), alone.decision_function(rows), atol=1e-4)
        assert_array_equal(
            sp.csr_array(fold[1].support_vectors_).data,
            sp.csr_array(fold[0].transform(rows[train])[fold[1].support_]).data,
        )


def test_folds_of_other_widths_or_classes_are_fitted_apart():
    rows, labels = np.column_stack([X, np.arange(150) == 0]), np.r_[y[:-1] == 1, 5]
    model = make_pipeline(VarianceThreshold(), SVC(**TIGHT))
    found, expected = (home.cross_val_predict(model, rows, labels, cv=theirs.KFold(5)) for home in (ours, theirs))
    assert_array_equal(found, expected)


WIDE = [
    (SVR(), {"gamma": [0.001, 0.004], "C": [1, 3]}, np.asarray),
    (SVR(), {"C": [1, 3]}, np.float32),  # "scale" gives each fold its own gamma.
    (SVC(kernel="poly"), {"gamma": [0.003], "degree": [2, 3], "coef0": [1]}, np.asarray),
    (NuSVC(kernel="exponential"), {"gamma": [0.03, 0.1]}, sp.csr_array),
    (SVR(kernel="exponential"), {"gamma": [0.03, 0.1]}, np.asarray),
    (SVR(kernel="laplacian"), {"gamma": [0.001, 0.004]}, np.asarray),
    (SVR(kernel="chi2"), {"gamma": [0.001, 0.004]}, sp.csr_array),
]


@pytest.mark.parametrize(("model", "grid", "layout"), WIDE, ids=map(str, range(len(WIDE))))
def test_wide_rows_meet_once_for_the_whole_search(device, size, model, grid, layout, monkeypatch):
    count, backend = size(330, 36), CpuBackend if device == "cpu" else CudaBackend
    random, computed, share = np.random.default_rng(0), Counter(), backend.share_sums
    labels = np.arange(count) % 3
    rows = np.abs(random.normal(size=(count, 300)) + random.normal(size=(3, 300))[labels] / 3)
    rows[1] = rows[4]  # a near pair

    def counting(self, rows, sums, room):
        computed[sums is None] += 1
        shared = share(self, rows, sums, room)
        assert shared is not None
        return shared

    monkeypatch.setattr(backend, "share_sums", counting)
    options = {"cv": theirs.KFold(3), "refit": False, "error_score": "raise"}
    found = ours.GridSearchCV(clone(model).set_params(device=device, tol=1e-6), grid, **options).fit(
        layout(rows), labels
    )
    expected = theirs.GridSearchCV(clone(model).set_params(device="cpu", tol=1e-6), grid, **options).fit(
        layout(rows), labels
    )
    assert computed[True] == 1 and computed[False] >= 1
    assert_same_results(found, expected)


def test_sums_that_dont_fit_the_cache_are_not_kept(monkeypatch):
    given, share = [], CpuBackend.share_sums
    monkeypatch.setattr(CpuBackend, "share_sums", lambda *args: given.append(share(*args)) or given[-1])
    rows = np.random.default_rng(0).normal(size=(600, 200))
    ours.GridSearchCV(SVR(cache_size=2, device="cpu"), {"gamma": [0.001, 0.01]}, refit=False).fit(rows, rows[:, 0])
    assert given == [None, None]


def test_starts_across_gamma_and_folds_save_steps(waves, monkeypatch):
    rows, labels = blobs(600)
    steps = []
    for farthest in starts.FARTHEST, -1:
        monkeypatch.setattr(starts, "FARTHEST", farthest)
        ours.GridSearchCV(SVC(C=0.3), {"gamma": np.geomspace(0.02, 0.05, 5)}, refit=False).fit(rows, labels)
        ours.cross_validate(make_pipeline(StandardScaler(), SVC(C=0.3)), np.tile(rows, 20), labels, cv=10)
        steps.append([sum(count for _, count in part) for part in (waves[:5], waves[5:])])
        waves.clear()
    assert np.less(steps[0], 0.8 * np.array(steps[1])).all()


def test_a_held_out_row_changes_no_folds_model():
    rows, labels = np.tile(X, 20), (y == 1).astype(int)
    spoilt, wrong = rows.copy(), labels.copy()
    spoilt[100:], wrong[100:] = 3 * rows[100:], 1 - labels[100:]
    for model in SVC(**TIGHT), make_pipeline(StandardScaler(), SVC(**TIGHT)):
        last = [
            ours.cross_validate(model, *data, cv=theirs.KFold(3), return_estimator=True)["estimator"][2]
            for data in ((rows, labels), (spoilt, wrong))
        ]
        assert_allclose(last[0].decision_function(rows), last[1].decision_function(rows), atol=1e-5)
