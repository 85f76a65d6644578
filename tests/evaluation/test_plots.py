"""The plots draw the right numbers, and the page keeps labels as text."""

import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from matplotlib.figure import Figure
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpusvm import SVC, SVR, OneClassSVM
from gpusvm import evaluation as ev
from tests.reports import X, Y, line, pictures


@pytest.fixture
def ax():
    return Figure().subplots()


def test_labels_stay_text():
    labels = "$5 to $9", "_<b>&"
    page = ev.evaluate(line(labels), X, np.array(labels)[Y]).to_html(title="<b>")
    assert "<b>" not in page and "_&lt;b&gt;&amp;" in page
    for picture in pictures(page)[:2]:
        assert set(labels) <= set(picture.itertext())
    assert len(pictures(page)) == 4


def test_a_page_has_the_plots_that_its_data_allows():
    reports = (
        ev.evaluate(line(), X[:1], Y[:1]),
        ev.evaluate(OneClassSVM().fit(X), X),
        ev.evaluate(SVR().fit(X, Y), X, Y),
    )
    assert [len(pictures(report.to_html())) for report in reports] == [2, 1, 2]


def test_without_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    report = ev.evaluate(line(), X, Y)
    assert "<table>" in report.to_html(plots=False)
    with pytest.raises(ImportError, match=r"\[plot\]"):
        report.to_html()


@pytest.mark.parametrize(("plot", "point"), [(ev.plot_roc, [1 / 3, 0.75]), (ev.plot_precision_recall, [0.75, 0.6])])
def test_curves_mark_the_operating_point(ax, plot, point):
    assert plot(ev.evaluate(line(), X, Y), ax=ax) is ax
    assert ax.collections[0].get_offsets()[0].tolist() == pytest.approx(point)


def test_scores_show_the_threshold(ax):
    ev.plot_scores(ev.evaluate(ev.choose_threshold(line(), X, Y, pos_label=0), X, Y), ax=ax)
    assert ax.lines[0].get_xdata()[0] == pytest.approx(0.75)


def test_calibration(ax):
    ev.plot_calibration(SVC(kernel="linear", probability=True, random_state=0).fit(X, Y), X, Y, n_bins=2, ax=ax)
    assert ax.lines[0].get_ydata() == pytest.approx([1 / 5, 3 / 5])
    with pytest.raises(ValueError, match="probability=True"):
        ev.plot_calibration(line(), X, Y)


def test_boundary_is_in_the_columns_own_units(ax):
    rows, side = pd.DataFrame({"a": [0, 1, 5, 6], "b": [0, 1, 1, 0]}), [0, 0, 1, 1]
    ev.plot_boundary(make_pipeline(StandardScaler(), SVC(kernel="linear", C=np.inf)).fit(rows, side), rows, side, ax=ax)
    _, boundary, margins, *_, rings = ax.collections
    for path, at in zip(boundary.get_paths() + margins.get_paths(), (3, 1, 5), strict=True):
        assert path.vertices[:, 0] == pytest.approx(at, abs=0.02)
    assert rings.get_offsets().tolist() == [[1, 1], [5, 1]]


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_boundary_by_pca(ax, form):
    rows, kind = load_iris(return_X_y=True)
    model = SVC().fit(form(rows), kind)
    *_, first, second, third, rings = ev.plot_boundary(model, form(rows), kind, ax=ax).collections
    points = np.vstack([dots.get_offsets() for dots in (first, second, third)])
    assert np.allclose(rings.get_offsets(), points[model.support_])
    assert "92%" in ax.get_xlabel()


def test_search_plots():
    grid = [{"svc__C": [10, 0.1], "svc__gamma": [0.01, "scale"]}, {"svc__kernel": ["linear"]}]
    search = GridSearchCV(make_pipeline(SVC()), grid, cv=2).fit(X, Y)
    search.cv_results_["mean_test_score"] = np.array([0.1, 0.4, 0.3, np.nan, 0.9])
    left, right = Figure().subplots(1, 2)
    assert ev.plot_parameter(search, ax=left).lines[0].get_xydata().tolist() == [[0.1, 0.3], [10, 0.4]]
    assert ev.plot_heat_map(search, ax=right).images[0].get_array().tolist() == [[0.3, None], [0.1, 0.4]]
    with pytest.raises(ValueError, match="searched parameters"):
        ev.plot_parameter(search, "nu")
