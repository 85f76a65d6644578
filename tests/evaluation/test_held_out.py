"""Probabilities, thresholds and resumed searches promise only what held-out rows bear out."""

from functools import partial
from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as with_sampler
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn import svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import make_scorer, recall_score, roc_auc_score
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpusvm import SVC, SVR, NuSVC, OneClassSVM, kernel_matrix
from gpusvm.evaluation import choose_threshold, evaluate, intervals
from gpusvm.evaluation.outcomes import Outcomes
from gpusvm.model_selection import GridSearchCV

X, y = make_classification(2400, 20, flip_y=0.2, random_state=0)
TRAIN, TEST = slice(400), slice(400, None)


@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
def test_a_sigmoid_never_reverses_its_function(device, multi_class):
    rows = 10 * np.eye(4)
    model = SVC(probability=True, multi_class=multi_class, device=device).fit(rows, np.arange(4))
    assert (model.probA_ < 0).all() and model.predict_proba(rows).argmax(axis=1).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("seed", range(10))
def test_nor_does_it_on_noise(seed):
    rows = np.random.default_rng(seed).normal(size=(40, 3))
    assert (SVC(probability=True, random_state=0).fit(rows, np.arange(40) % 4).probA_ < 0).all()


def shifted(rows, share, seed, visits=1):
    """Class 1 has this share of the rows. Each is seen so many times, with a little noise."""
    random = np.random.default_rng(seed)
    labels = 1 * random.permutation(np.arange(rows) < share * rows)
    points = random.normal(size=(rows, 8)) + 2 * np.outer(labels, np.eye(8)[0])
    return points.repeat(visits, axis=0) + 0.02 * random.normal(size=(rows * visits, 8)), labels.repeat(visits)


MODELS = {
    "SVC": SVC(C=10),
    "NuSVC": NuSVC(nu=0.15),
    "scikit-learn's": svm.SVC(C=10),
    "scaled": make_pipeline(StandardScaler(), SVC(C=10)),
    "sampler": with_sampler(SMOTE(random_state=0), SVC(C=10)),
    "calibrated": CalibratedClassifierCV(SVC(C=10), ensemble=False),
}


@pytest.mark.parametrize(
    ("kind", "twist"), [*product(MODELS, ["plain", "groups"]), ("SVC", "weights"), ("scaled", "weights")]
)
@pytest.mark.parametrize("rule", ["sensitivity", "specificity"])
def test_a_thresholds_rate_holds_on_new_rows(kind, twist, rule):
    """The standard error of a rate of 0.9 on 100 rows is 0.03."""
    rows, labels = shifted(500, 0.2, 0, visits=3) if twist == "groups" else shifted(1000, 0.1, 0)
    options = {"groups": {"groups": np.arange(1500) // 3}, "weights": {"sample_weight": 1 + 9.0 * labels}}
    chosen = choose_threshold(MODELS[kind], rows, labels, rule, at_least=0.9, cv=5, **options.get(twist, {}))
    new, truth = shifted(6000, 0.3, 1)
    rate = recall_score(truth, chosen.predict(new), pos_label=int(rule == "sensitivity"))
    assert rate == pytest.approx(0.9, abs=0.075)


@pytest.mark.parametrize("gamma", [0.002, 0.1, 0.5, 1.5])
@pytest.mark.parametrize("rule", ["sensitivity", "specificity"])
def test_a_one_class_thresholds_rate_holds_under_any_kernel(gamma, rule):
    (rows, labels), (new, truth) = shifted(800, 0.15, 0), shifted(6000, 0.3, 1)
    chosen = choose_threshold(OneClassSVM(nu=0.1, gamma=gamma), rows, labels, rule, at_least=0.9, cv=5)
    rate = recall_score(1 - 2 * truth, chosen.predict(new), pos_label=-1 if rule == "sensitivity" else 1)
    assert rate == pytest.approx(0.9, abs=0.075)


def test_with_cv_the_final_model_is_fitted_as_the_folds_are():
    weight = 1 + 9.0 * y[TRAIN]
    given = SVC().fit(X[TRAIN], y[TRAIN])
    before = given.decision_function(X[TEST])
    chosen = choose_threshold(given, X[TRAIN], y[TRAIN], cv=KFold(3), sample_weight=weight)
    expected = SVC().fit(X[TRAIN], y[TRAIN], weight).decision_function(X[TEST])
    assert_allclose(chosen.decision_function(X[TEST]), expected)
    assert_array_equal(given.decision_function(X[TEST]), before)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("part", [slice(400), slice(398, 0, -1), slice(200), slice(1200)], ids=str)
def test_rows_that_hold_the_support_vectors_are_refused(kind, part):
    model = clone(MODELS[kind]).fit(X[TRAIN], y[TRAIN])
    with pytest.raises(ValueError, match=r'cv=5.*cv="prefit"'):
        choose_threshold(model, X[part], y[part])
    assert np.isfinite(choose_threshold(model, X[part], y[part], cv="prefit").threshold)


@pytest.mark.parametrize(
    ("model", "form"),
    [
        (SVC(), np.float32),
        (SVC(), sp.csr_array),
        (SVC(), lambda rows: 1.0 * (rows[:, :11] > 0)),
        (OneClassSVM(), np.asarray),
        (SVC(kernel=lambda A, B: A @ B.T, C=0.01), np.asarray),
        (SVC(kernel="precomputed"), lambda rows: kernel_matrix(rows, X[TRAIN])),
        (OneClassSVM(kernel="precomputed"), lambda rows: kernel_matrix(rows, X[TRAIN])),
    ],
    ids=["float32", "sparse", "duplicates", "one class", "called", "given", "given to one class"],
)
def test_training_rows_are_told_from_others(model, form):
    model.fit(form(X[TRAIN]), y[TRAIN])
    with pytest.raises(ValueError, match="support vectors"):
        choose_threshold(model, form(X[TRAIN]), y[TRAIN])
    for rows, cv in (slice(400, 440), None), (slice(400, 800), None), (TEST, None), (TRAIN, 3):
        assert np.isfinite(choose_threshold(model, form(X[rows]), y[rows], cv=cv).threshold)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (SVC(), {"groups": np.arange(400)}, "needs a cv"),
        (SVC(), {"cv": 1}, "at least 2"),
        (FrozenEstimator(SVC()), {"cv": 5}, "frozen"),
        (MODELS["sampler"], {"cv": 5, "sample_weight": np.ones(400)}, "sampler"),
    ],
)
def test_folds_that_could_not_be_true_are_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        choose_threshold(model, X[TRAIN], y[TRAIN], **options)


@pytest.mark.parametrize(("positives", "shift"), [(4, 3), (10, 1), (10, 3), (30, 4)])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_interval_of_the_auc_covers_with_few_positives(positives, shift, weighted):
    random, truth = np.random.default_rng(0), 1 * (np.arange(300) < positives)
    covered = []
    for _ in range(150):
        scores = random.normal(size=300) + shift * truth
        seen = Outcomes(truth, truth, random.uniform(1, 1 + 3 * weighted, 300), np.c_[-scores, scores], [0, 1])
        low, high = intervals.of_roc_auc(seen, seen.ranked(roc_auc_score, 1))
        covered.append(low <= norm.cdf(shift / 2**0.5) <= high)
    assert np.mean(covered) > 0.93


@pytest.mark.parametrize("kind", ["probabilities", "sampler", "one class", "regression"])
@pytest.mark.parametrize("count", [60, 400])
def test_the_intervals_that_a_report_shows_cover_its_figures_on_new_rows(kind, count):
    rows, labels = shifted(500, 0.1, 0)
    new, truth = shifted(40 * count + 20_000, 0.1, 1)
    if kind == "regression":
        labels, truth = labels + rows[:, 1], truth + new[:, 1]
    others = {"probabilities": SVC(probability=True, random_state=0), "one class": OneClassSVM(), "regression": SVR()}
    model = clone((MODELS | others)[kind]).fit(rows, labels)
    options = {} if kind == "regression" else {"pos_label": 1}
    whole = evaluate(model, new, truth, **options).metrics
    covered = [
        low <= whole[name] <= high
        for part in np.arange(40 * count).reshape(40, count)
        for name, (low, high) in evaluate(model, new[part], truth[part], **options).intervals.items()
        if not np.isnan(low)
    ]
    assert len(covered) > 100 and np.mean(covered) > 0.9


def test_importance_keeps_a_rare_class_in_its_sample(monkeypatch):
    monkeypatch.setattr("gpusvm.evaluation.importance.MOST_ROWS", 200)
    model = SVC(kernel="linear").fit(*shifted(300, 0.5, 0))
    top = evaluate(model, *shifted(20_000, 12 / 20_000, 1), importance=True).importance[0]
    assert top["column"] == "x0" and top["mean"] > 0.2


def test_a_report_sets_guessing_beside_the_model():
    rows, labels = shifted(400, 0.05, 0)
    useless, useful = (evaluate(SVC(C=C).fit(rows, labels), rows, labels) for C in (1e-3, 100))
    assert useless.guessing == pytest.approx(
        {"accuracy": 0.95, "error_rate": 0.05, "balanced_accuracy": 0.5, "roc_auc": 0.5}
    )
    assert "no better than always guessing" in str(useless) and "no better" not in str(useful)


def cost(model, X, y, miss):
    return -((model.predict(X) != y) * (1 + (miss - 1) * y)).sum()


def closure(miss):
    return lambda model, X, y: cost(model, X, y, miss)


def default(miss):
    return lambda model, X, y, miss=miss: cost(model, X, y, miss)


class Cost:
    def __init__(self, miss):
        self.costs = {"miss": miss}

    def __call__(self, model, X, y):
        return cost(model, X, y, self.costs["miss"])


SCORERS = {
    "partial": lambda miss: partial(cost, miss=miss),
    "closure": closure,
    "default": default,
    "object": Cost,
    "method": lambda miss: Cost(miss).__call__,
    "scikit-learn's": lambda miss: make_scorer(lambda truth, said: miss * recall_score(truth, said)),
}


@pytest.mark.parametrize("kind", SCORERS)
def test_a_checkpoint_belongs_to_its_scorers_arguments(kind, tmp_path, monkeypatch):
    def search(miss):
        options = {"scoring": SCORERS[kind](miss), "checkpoint": tmp_path / "checkpoint", "cv": 2}
        return GridSearchCV(SVC(), {"C": [1, 2]}, **options).fit(X[:60], y[:60]).best_score_

    monkeypatch.setattr("gpusvm.storage.journal.Journal.remove", lambda journal: None)
    assert search(1) == search(1)
    with pytest.raises(ValueError, match="arguments of its functions"):
        search(10)
