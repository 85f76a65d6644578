"""A report for a rare class: its plots, calibration, intervals and importance, and one-class labels."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline

from gpusvm import SVC, SVR, OneClassSVM
from gpusvm.evaluation import (
    choose_threshold,
    evaluate,
    plot_calibration,
    plot_importance,
    plot_precision_recall,
    plot_predictions,
)
from gpusvm.io import Preparation
from tests.reports import pictures


def draw(count, seed):
    """The rare class sorts first, and only the first column tells of it."""
    random = np.random.default_rng(seed)
    is_rare = random.random(count) < 0.15
    return random.normal(size=(count, 3)) + np.outer(is_rare, [2, 0, 0]), np.where(is_rare, "fraud", "ok")


TRAIN, (X, y) = draw(400, 0), draw(300, 1)


def texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_precision_and_recall_are_drawn_for_the_rarer_class_over_its_baseline():
    model = SVC().fit(*TRAIN)
    ax = plot_precision_recall(evaluate(model, X, y), ax=Figure().subplots())
    assert texts(ax)[0].startswith("fraud") and ax.lines[-1].get_ydata()[0] == np.mean(y == "fraud")
    named = evaluate(model, X, y, pos_label="ok")
    assert texts(plot_precision_recall(named, ax=Figure().subplots()))[0].startswith("ok")
    assert named.metrics["recall"] == named.per_class["ok"]["recall"] and "recall of ok" in str(named)


@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_are_scored_and_drawn(classes):
    labels = np.where((X[:, 1] > 1) & (classes == 3), "odd", y)
    model, weight = SVC(probability=True, random_state=0).fit(X, labels), np.linspace(0, 2, 300)
    report, table = evaluate(model, X, labels, sample_weight=weight), model.predict_proba(X)
    squares = np.square(table - (labels[:, None] == model.classes_))
    assert_allclose(
        report.metrics["brier_score"], np.average(squares[:, 1] if classes == 2 else squares.sum(1), weights=weight)
    )
    assert_allclose(report.metrics["log_loss"], metrics.log_loss(labels, table, sample_weight=weight))
    assert 'alt="Calibration"' in report.to_html()
    name = "fraud" if classes == 2 else "the likeliest class"
    assert plot_calibration(report, ax=Figure().subplots()).get_xlabel().endswith(name)
    assert "log_loss" not in evaluate(SVC().fit(X, labels).set_params(probability=True), X, labels).metrics


def test_a_regression_draws_predicted_against_true():
    model = SVR().fit(X, X[:, 0])
    report = evaluate(model, X, X[:, 0])
    dots = plot_predictions(report, ax=Figure().subplots()).collections[0].get_offsets()
    assert_allclose(dots, np.column_stack([X[:, 0], model.predict(X)]))
    assert len(pictures(report.to_html())) == 2


@pytest.mark.parametrize("is_regression", [False, True])
def test_intervals_hold_the_true_figures_nineteen_times_in_twenty(is_regression):
    def report_on(count, seed):
        rows, labels = draw(count, seed)
        weight = 1 + (rows[:, 2] > 0)
        if is_regression:
            return evaluate(model, rows[:, :1], 1.0 * (labels == "ok"), sample_weight=weight)
        return evaluate(model, rows, labels, pos_label="fraud", sample_weight=weight)

    model = LinearRegression().fit(X[:, :1], y == "ok") if is_regression else LogisticRegression().fit(*TRAIN)
    truth = report_on(100_000, 2).metrics
    reports = [report_on(400, seed).intervals for seed in range(3, 123)]
    assert reports[0].keys() == truth.keys()
    for name, value in truth.items():
        ends = np.array([intervals[name] for intervals in reports])
        assert np.mean((ends[:, 0] <= value) & (value <= ends[:, 1])) >= 0.88, name
        assert np.ptp(ends, axis=1).mean() < 5.5 * ends.mean(axis=1).std(), name  # The right width is 3.9.


def test_a_perfect_score_on_few_rows_is_not_certain():
    rows = np.r_[-5:0, 1:6][:, None]
    report = evaluate(SVC().fit(rows, rows[:, 0] > 0), rows, rows[:, 0] > 0)
    assert all(0.5 < report.intervals[name][0] < 0.8 for name in ("accuracy", "balanced_accuracy", "roc_auc"))


def test_importance_is_scikit_learns_for_the_tables_own_columns():
    table = pd.DataFrame({"id": np.arange(300), "size": X[:, 0], "<b>$x$": np.where(X[:, 1] > 0, "a", "b")})
    model = make_pipeline(Preparation(drop=["id"]), SVC()).fit(table, y)
    report = evaluate(model, table, y, importance=True)
    expected = permutation_importance(model, table.drop(columns="id"), y, scoring="roc_auc", random_state=0)
    assert [row["column"] for row in report.importance] == ["size", "<b>$x$"]
    assert_allclose([row["mean"] for row in report.importance], expected.importances_mean)
    assert json.loads(report.to_json())["importance"] == report.importance and "fall in ROC AUC" in str(report)
    assert 'alt="Importance' in (page := report.to_html()) and "<b>" not in page
    with pytest.raises(ValueError, match="importance=True"):
        plot_importance(evaluate(model, table, y))


@pytest.mark.parametrize(
    ("model", "target", "metric"),
    [
        (SVR(), X[:, 0], "r2"),
        (SVR(), np.outer(X[:, 0], [1, 2]), "r2"),
        (SVC(), np.digitize(X[:, 0], [-0.5, 0.5]), "balanced_accuracy"),
        (OneClassSVM(nu=0.2), y == "fraud", "roc_auc"),
    ],
    ids=["regression", "targets", "classes", "one class"],
)
def test_every_kind_of_model_has_importance(model, target, metric):
    report = evaluate(model.fit(X, target), sp.csr_array(X), target, importance=True)
    assert (report.importance[0]["column"], report.importance_metric) == ("x0", metric)


def test_a_one_class_model_takes_the_usual_labels():
    model, is_fraud = OneClassSVM(nu=0.1).fit(TRAIN[0][TRAIN[1] == "ok"]), y == "fraud"
    expected = evaluate(model, X, np.where(is_fraud, -1, 1)).metrics
    assert expected["roc_auc"] > 0.7
    for labels, marker in (
        (1 * is_fraud, None),
        (is_fraud, None),
        (y, "fraud"),
        (1 - is_fraud, 0),
        (2 * is_fraud - 1, 1),
    ):
        assert evaluate(model, X, labels, pos_label=marker).metrics == expected
    cuts = [choose_threshold(model, X, labels).threshold for labels in (1 * is_fraud, 1 - 2 * is_fraud)]
    assert cuts[0] == cuts[1] == choose_threshold(model, X, y, pos_label="fraud").threshold
    for labels in np.ones(300), y, np.arange(300) % 3 - 1:
        with pytest.raises(ValueError, match="Name the anomalies' label with pos_label"):
            evaluate(model, X, labels)
    assert evaluate(model, X, np.ones(300), pos_label=-1).per_class[1]["support"] == 300


def test_gamma_shows_what_scale_came_to():
    assert SVC().fit(X, y).gamma_ == pytest.approx(1 / (3 * X.var()))
    assert not hasattr(SVC(), "gamma_") and not hasattr(SVC(kernel="linear").fit(X, y), "gamma_")
