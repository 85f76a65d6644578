"""Reports and thresholds, on cases worked out by hand."""

import json
import pickle
from unittest import mock

import numpy as np
import pytest
from sklearn import metrics
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm.evaluation import choose_threshold, evaluate, models
from tests.reports import X, Y, line

# line() has f(x) = (x − 3) / 2, which gives 4 true negatives, 2 false positives, 1 false negative and 3 true positives.
WEIGHT = np.array([1, 1, 1, 2, 1, 1, 1, 1, 1, 1])


@pytest.mark.parametrize("labels", [(0, 1), ("ham", "spam"), (False, True)])
def test_two_classes(labels):
    report = evaluate(line(labels), X, np.array(labels)[Y])
    assert report.confusion_matrix.tolist() == [[4, 2], [1, 3]]
    assert report.metrics == pytest.approx(
        {"accuracy": 0.7, "error_rate": 0.3, "balanced_accuracy": 17 / 24, "roc_auc": 21 / 24}
    )
    rates = {"precision": 3 / 5, "recall": 3 / 4, "specificity": 4 / 6, "f1": 6 / 9}
    ranks = {"roc_auc": 21 / 24, "average_precision": (3 + 4 / 7) / 4}
    assert report.per_class[labels[1]] == pytest.approx(rates | ranks | {"support": 4})
    assert report.averages["weighted"]["precision"] == pytest.approx(0.6 * 4 / 5 + 0.4 * 3 / 5)
    assert [row["label"] for row in json.loads(report.to_json())["per_class"]] == list(labels)
    assert report.roc_curve()[0].tolist() == [0, 0, 0, 0.5, 0.5, 1]


def test_weights_count_as_repeats():
    weight = np.array([0, 1, 3, 2, 1, 1, 0, 1, 2, 1])
    weighted = evaluate(line(), X, Y, sample_weight=weight)
    repeated = evaluate(line(), X.repeat(weight, axis=0), Y.repeat(weight))
    assert weighted.metrics == pytest.approx(repeated.metrics)
    assert weighted.per_class[1] == pytest.approx(repeated.per_class[1])


def test_a_missing_class_has_undefined_figures():
    report = evaluate(line(), X[:3], Y[:3])
    absent = json.loads(report.to_json())["per_class"][1]
    assert [absent[key] for key in ("precision", "recall", "f1", "roc_auc", "specificity")] == [None] * 4 + [1]
    assert report.averages["macro"]["recall"] == 1
    assert "n/a" in str(report) and "no rows in y: 1." in str(report)


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
@pytest.mark.parametrize("weighted", [False, True])
def test_averages_are_scikit_learns(device, weighted):
    """c is never predicted, d is only predicted, e is neither predicted nor in y, and z is new to the model."""
    model = SVC(gamma=9, device=device).fit(np.arange(10)[:, None] // 2, list("aabbccddee"))
    rows, y = np.array([0, 0, 1, 1, 0, 1, 3, 0])[:, None], list("aaabccbz")
    weight, said = np.arange(1, 9) if weighted else None, model.predict(rows)
    report = evaluate(model, rows, y, sample_weight=weight)
    for way, row in report.averages.items():
        expected = metrics.precision_recall_fscore_support(y, said, average=way, sample_weight=weight, zero_division=0)
        assert [row["precision"], row["recall"], row["f1"]] == pytest.approx(expected[:3])
    balanced = metrics.balanced_accuracy_score(y, said, sample_weight=weight)
    assert report.metrics["balanced_accuracy"] == pytest.approx(balanced)
    assert "never predicted" in report.notes[0]
    assert [note.split(": ")[1] for note in report.notes[:4]] == ["'c', 'z'.", "'d'.", "'e'.", "'z'."]


def test_an_unseen_label_is_an_error():
    report = evaluate(line(), [[0], [6], [7]], [0, 1, 9])
    assert report.confusion_matrix.tolist() == [[1, 0, 0], [0, 1, 0], [0, 1, 0]]
    assert report.per_class[1]["roc_auc"] == 0.5
    assert "never saw, counted as errors: 9." in str(report)


@pytest.mark.parametrize(
    "options", [{}, {"decision_function_shape": "ovo"}, {"break_ties": True}, {"multi_class": "ovr"}], ids=str
)
@pytest.mark.parametrize("kind", [SVC, NuSVC])
def test_one_pass_agrees_with_predict_even_on_tied_votes(kind, options):
    rows = np.random.default_rng(0).normal(size=(400, 3))
    model = kind(**options, **{"nu": 0.3} if kind is NuSVC else {}).fit(rows[:60], np.arange(60) % 5)
    said, before = model.predict(rows), model.get_params()
    with mock.patch.object(kind, "_outputs", autospec=True, side_effect=kind._outputs) as passes:
        assert evaluate(model, rows, said).metrics["accuracy"] == 1
    assert passes.call_count == 1
    assert model.get_params() == before


def test_blocks_of_pairs_give_the_models_own_scores(device, monkeypatch):
    monkeypatch.setattr(models, "PAIR_VALUES", 16 * 25)
    rows = np.random.default_rng(0).normal(size=(60, 3))
    model = SVC(device=device).fit(rows, np.arange(60) % 4)
    scores, leads = models.scores_by_class(model, rows.tolist())
    assert scores == pytest.approx(model.decision_function(rows))
    values = model.set_params(decision_function_shape="ovo").decision_function(rows)  # 01, 02, 03, 12, 13, 23
    assert leads[:, 2] == pytest.approx((values[:, [1, 3, 5]] * [-1, -1, 1]).min(axis=1))


@pytest.mark.parametrize("classes", [26, 200])
def test_many_classes_stay_printable(classes):
    rows, names = np.arange(classes)[:, None], np.array([f"class {k:03}" for k in range(classes)])
    model = SVC(gamma=9, multi_class="ovr").fit(rows.repeat(2, axis=0), names.repeat(2))
    lines = str(evaluate(model, np.r_[rows[1:2], rows[1:]], names)).splitlines()
    assert len(lines) < 50 and max(map(len, lines)) <= 120
    assert lines[-3] == "class 000  class 001      1"


def test_regression():
    model = SVR(kernel="linear", C=1e3, epsilon=1, tol=1e-9).fit([[0], [2]], [-1, 3])  # f(x) = x
    report = evaluate(model, [[0], [1], [2], [3]], [0.5, 0.5, 4, 3])
    expected = {"rmse": (4.5 / 4) ** 0.5, "mae": 0.75, "r2": 1 - 4.5 / 9.5, "inside_tube": 0.75, "epsilon": 1}
    assert report.metrics == pytest.approx(expected)
    assert evaluate(model, [[0], [1]], [0, 3], sample_weight=[1, 3]).metrics["inside_tube"] == 0.25
    assert evaluate(model, [[0], [1]], [2, 2]).to_dict()["metrics"]["r2"] is None


def test_one_class():
    model, rows = OneClassSVM(gamma=0.1).fit([[-1], [1]]), [[0], [0.1], [0.2], [9]]
    assert evaluate(model, rows).metrics["outlier_share"] == 0.25
    report = evaluate(model, rows, [1, 1, -1, -1])
    assert report.confusion_matrix.tolist() == [[1, 1], [0, 2]]
    assert report.metrics["roc_auc"] == 1


def test_a_search_over_a_pipeline():
    search = GridSearchCV(make_pipeline(StandardScaler(), "passthrough", SVC()), {"svc__C": [1, 9]}, cv=2).fit(X, Y)
    assert evaluate(search, X, search.predict(X)).metrics["accuracy"] == 1


@pytest.mark.parametrize("kind", [SVC, NuSVR, OneClassSVM])
def test_cupy_gives_the_same_report(gpu, kind):
    import cupy

    data = X, 2 * Y - 1, WEIGHT
    model = kind(device="cpu").fit(*data)
    host, device = (evaluate(model, a, b, sample_weight=c) for a, b, c in (data, map(cupy.asarray, data)))
    assert host.to_json() == device.to_json()


@pytest.mark.parametrize(
    ("options", "threshold", "boundary"),
    [
        ({"rule": "corner", "sample_weight": WEIGHT}, 0.75, 4.5),  # 0.4 from the corner, against 0.5
        ({"rule": "f1", "sample_weight": WEIGHT}, -0.75, 1.5),  # 10/13, against 6/8
        ({"rule": "sensitivity", "at_least": 0.5}, 0.75, 4.5),
        ({"rule": "sensitivity", "at_least": 0.8}, -0.75, 1.5),
        ({"rule": "specificity", "at_least": 0.5}, -0.75, 1.5),
        ({"rule": "specificity", "at_least": 0.6}, 0.75, 4.5),
        ({"rule": "sensitivity", "at_least": 1, "pos_label": 0}, -0.75, 4.5),
    ],
)
def test_thresholds(options, threshold, boundary):
    tuned = pickle.loads(pickle.dumps(choose_threshold(line(), X, Y, **options)))
    said = (X[:, 0] > boundary).astype(int)
    assert tuned.threshold == pytest.approx(threshold)
    assert tuned.predict(X).tolist() == said.tolist()
    report = evaluate(tuned, X, said)
    assert (report.metrics["accuracy"], report.metrics["threshold"]) == (1, tuned.threshold)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: evaluate(SVC(), X, Y), NotFittedError, "not fitted"),
        (lambda: evaluate(StandardScaler(), X, Y), TypeError, "classifier, regressor or outlier detector"),
        (lambda: evaluate("svm.model", X, Y), TypeError, "got str"),
        (lambda: evaluate(TunedThresholdClassifierCV(line()), X, Y), NotFittedError, "not fitted"),
        (lambda: evaluate(GridSearchCV(SVC(), {"C": [1]}), X, Y), NotFittedError, "not fitted"),
        (lambda: evaluate(GridSearchCV(SVC(), {"C": [1]}, cv=2, refit=False).fit(X, Y), X, Y), ValueError, "refit"),
        (lambda: evaluate(MultiOutputRegressor(SVR()).fit(X, np.c_[Y, Y]), X, Y), ValueError, "one target"),
        (lambda: evaluate(MultiOutputClassifier(SVC()).fit(X, np.c_[Y, Y]), X, Y), ValueError, "one target"),
        (lambda: evaluate(line(), X), ValueError, "y is needed"),
        (lambda: evaluate(line(), X, Y[1:]), ValueError, "inconsistent"),
        (lambda: evaluate(line(), X, Y.astype(str)), ValueError, "none of the model's classes"),
        (lambda: evaluate(line(), X, Y / 2), ValueError, "continuous"),
        (lambda: evaluate(OneClassSVM().fit(X), X, Y + 2), ValueError, "anomalies' label"),
        (lambda: choose_threshold(line(), X, Y, "best"), ValueError, "rule must be"),
        (lambda: choose_threshold(line(), X, Y, "sensitivity", at_least=95), ValueError, "from 0 to 1"),
        (lambda: choose_threshold(line(), X, Y, at_least=0.9), ValueError, "at_least goes with"),
        (lambda: choose_threshold(line(), X[:3], Y[:3]), ValueError, "must have rows"),
        (lambda: choose_threshold(SVR().fit(X, Y), X, Y), ValueError, "two classes"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
