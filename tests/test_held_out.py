"""Probabilities, thresholds and resumed searches promise only what held-out rows bear out."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.datasets import make_classification
from sklearn.metrics import make_scorer, recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpusvm import SVC, OneClassSVM, kernel_matrix
from gpusvm.evaluation import choose_threshold
from gpusvm.evaluation.held_out import training_rows
from gpusvm.evaluation.models import parts_of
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


@pytest.mark.parametrize("model", [SVC(C=10), svm.SVC(C=10), make_pipeline(StandardScaler(), SVC(C=10))], ids=str)
@pytest.mark.parametrize("order", [np.arange(400), np.arange(400)[::-1]], ids=["in order", "reordered"])
def test_a_threshold_from_the_training_rows_holds_on_new_ones(model, order):
    chosen = choose_threshold(model.fit(X[TRAIN], y[TRAIN]), X[order], y[order], "sensitivity", at_least=0.98)
    assert recall_score(y[TEST], chosen.predict(X[TEST])) > 0.94


@pytest.mark.parametrize(
    ("model", "form"),
    [
        (SVC(), np.float32),
        (SVC(), sp.csr_array),
        (OneClassSVM(), np.asarray),
        (SVC(kernel=lambda A, B: A @ B.T, C=0.01), np.asarray),
        (SVC(kernel="precomputed"), lambda rows: kernel_matrix(rows, X[TRAIN])),
    ],
    ids=["float32", "sparse", "one class", "called", "given"],
)
def test_training_rows_are_told_from_others(model, form):
    parts = parts_of(model.fit(form(X[TRAIN]), y[TRAIN]))
    assert training_rows(parts, form(X[TRAIN]), y[TRAIN]) == 400
    assert not any(training_rows(parts, form(X[others]), y[others]) for others in (slice(400, 800), TEST))
    assert training_rows(parts, form(X), y) == (0 if callable(model.kernel) else 400)
    assert np.isfinite(
        choose_threshold(model, form(X[TRAIN]), 2 * y[TRAIN] - 1 if parts.task == "novelty" else y[TRAIN]).threshold
    )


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
