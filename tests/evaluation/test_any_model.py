"""Reports, thresholds and plots for estimators that wrap an SVM, or have none."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn import metrics, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_blobs
from sklearn.ensemble import IsolationForest, VotingClassifier
from sklearn.linear_model import LogisticRegressionCV, Ridge
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from gpusvm import SVC, SVR
from gpusvm import evaluation as ev
from tests.reports import pictures

F1_OF_A = metrics.make_scorer(metrics.f1_score, pos_label="a")
CLASSIFIERS = {
    "tuned": TunedThresholdClassifierCV(make_pipeline(StandardScaler(), SVC())),
    "tuned for a": TunedThresholdClassifierCV(SVC(), scoring=F1_OF_A, store_cv_results=True),
    "tuned probability": TunedThresholdClassifierCV(SVC(probability=True, random_state=0), scoring=F1_OF_A),
    "fixed probability": FixedThresholdClassifier(CalibratedClassifierCV(SVC()), threshold=0.8),
    "calibrated": CalibratedClassifierCV(SVC()),
    "against the rest": OneVsRestClassifier(SVC()),
    "scikit-learn's": svm.SVC(decision_function_shape="ovo"),
    "not a search": LogisticRegressionCV(Cs=2, cv=2, refit=False),
    "tree": DecisionTreeClassifier(max_depth=3, random_state=0),
    "no scores": VotingClassifier([("rbf", SVC()), ("linear", SVC(kernel="linear"))]),
}
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:sklearn.linear_model")


def data(classes):
    X, y = make_blobs(150, centers=classes, cluster_std=3, random_state=0)
    return X, np.array(list("abcd"))[y]


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize(
    ("name", "classes"), [(name, 2) for name in CLASSIFIERS] + [(name, 4) for name in list(CLASSIFIERS)[4:]]
)
def test_a_report_is_of_the_models_own_predictions(name, classes):
    X, y = data(classes)
    model = CLASSIFIERS[name].fit(X, y)
    report = ev.evaluate(model, X, y)
    assert report.confusion_matrix.tolist() == metrics.confusion_matrix(y, model.predict(X)).tolist()
    assert ("roc_auc" in report.metrics) == (name != "no scores")
    assert len(pictures(report.to_html())) == (1 if name == "no scores" else 4 + ("log_loss" in report.metrics))
    drawn = legend_of(ev.plot_boundary(model, X, y, ax=Figure().subplots()))
    assert "boundary" in drawn
    assert ("support vector" in drawn) == name.startswith("tuned")
    assert ("margin" in drawn) == (name in ("tuned", "tuned for a"))


def test_a_threshold_on_probabilities():
    X, y = data(2)
    model = CLASSIFIERS["tuned probability"].fit(X, y)
    report = ev.evaluate(model, X, y)
    assert report.metrics["threshold"] == model.best_threshold_
    assert report.metrics["roc_auc"] == pytest.approx(metrics.roc_auc_score(y, model.predict_proba(X)[:, 1]))
    for label, cut in ("a", model.best_threshold_), ("b", 1 - model.best_threshold_):
        ax = ev.plot_scores(report, pos_label=label, ax=Figure().subplots())
        assert (ax.lines[0].get_xdata()[0], ax.get_xlabel()) == (pytest.approx(cut), f"probability for {label}")


@pytest.mark.parametrize("label", ["a", "b"])
@pytest.mark.parametrize("name", ["tuned", "tuned probability", "calibrated", "scikit-learn's"])
def test_a_chosen_threshold_holds_its_rate(name, label):
    X, y = data(2)
    model = CLASSIFIERS[name].fit(X + 0.01, y)  # On its training rows, the rate would be that of held-out scores.
    careful = ev.choose_threshold(model, X, y, "sensitivity", at_least=0.96, pos_label=label)
    assert metrics.recall_score(y, careful.predict(X), pos_label=label) >= 0.96
    assert metrics.accuracy_score(y, careful.predict(X)) > 0.5
    assert ev.evaluate(careful, X, careful.predict(X)).metrics["accuracy"] == 1


def test_what_needs_scores_says_so():
    X, y = data(2)
    model = CLASSIFIERS["no scores"].fit(X, y)
    report = ev.evaluate(model, X, y)
    for call in ev.plot_scores, ev.plot_roc, type(report).roc_curve, lambda _: ev.choose_threshold(model, X, y):
        with pytest.raises(ValueError, match="decision_function or predict_proba"):
            call(report)


def test_calibration_of_a_wrapped_svm():
    X, y = data(2)
    ax = ev.plot_calibration(CLASSIFIERS["calibrated"].fit(X, y), X, y, n_bins=1, ax=Figure().subplots())
    assert ax.lines[0].get_ydata() == pytest.approx([0.5])


@pytest.mark.parametrize("model", [TransformedTargetRegressor(SVR(), transformer=StandardScaler()), Ridge()], ids=str)
def test_other_regressors_have_no_tube(model):
    X = data(2)[0]
    y = 100 * X[:, 0] ** 2
    report = ev.evaluate(model.fit(X, y), X, y)
    assert list(report.metrics) == ["rmse", "mae", "r2"]
    assert report.metrics["r2"] == pytest.approx(model.score(X, y))
    assert len(pictures(report.to_html())) == 2


def test_another_outlier_detector():
    X = data(2)[0]
    model = IsolationForest(n_estimators=10, contamination=0.2, random_state=0).fit(X)
    assert ev.evaluate(model, X).metrics["outlier_share"] == pytest.approx(0.2)


@pytest.mark.parametrize("kind", [SVC, svm.SVC])
def test_scores_of_several_classes_are_margins_and_not_votes(kind):
    """With classes at 0, 2 and 4, class 1's pairs give it x − 1 and 3 − x."""
    model = kind(kernel="linear", C=100, tol=1e-9).fit([[0], [2], [4]], [0, 1, 2])
    ax = ev.plot_scores(ev.evaluate(model, [[1.25], [1.8], [3.5]], [1, 1, 1]), ax=Figure().subplots())
    right, wrong = (patch.get_data() for patch in ax.patches)
    assert right.edges[:-1][right.values > 0] == pytest.approx([0.25, 0.8], abs=0.04)
    assert wrong.edges[:-1][wrong.values > 0] == pytest.approx([-0.5], abs=0.04)
    assert 0 in right.edges
    assert legend_of(ax)[:2] == ["right (66.7%)", "wrong (33.3%)"]
