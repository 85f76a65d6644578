"""Plots that ask the model for more than a report holds."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.decomposition import PCA
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.utils import check_array, gen_batches, get_tags

from gpusvm.backends.arrays import to_host
from gpusvm.evaluation.drawing import MOST_COLOURS, axes, legend, literal, matplotlib_module
from gpusvm.evaluation.models import Parts, parts_of, place_of
from gpusvm.evaluation.outcomes import Findings, encode, observe
from gpusvm.evaluation.report_plots import draw_calibration
from gpusvm.fitting.inputs import dense
from gpusvm.fitting.model import fitted_of
from gpusvm.sklearn_private import _safe_indexing

SIDE = 200  # grid points
GRID_VALUES = 1 << 22  # held at a time


def plot_calibration(
    model: Any, X: Any = None, y: Any = None, *, pos_label: Any = None, n_bins: int = 10, ax: Any = None
) -> Any:
    """Draw observed frequency against predicted probability, on ``ax`` or a new figure. Returns the axes.

    The model needs ``predict_proba``, which an SVM has with ``probability=True``. The probability is that of
    ``pos_label``: by default the positive class of two, or each row's likeliest class of several. The ``n_bins`` bins
    hold equal numbers of rows.

    A report may replace the model, X and y. That gives the plot of its page, which suits a rare class: it is for
    the report's class or the rarer of two, and the high probabilities keep bins of their own.
    """
    if is_report := isinstance(model, Findings):
        report = copy.copy(model)
        seen = report._outcomes
        chosen = seen.chosen
    else:
        parts = parts_of(model)
        seen = observe(parts, X, y, None, calibration=True)
        report = Findings(parts.task, "", seen)
        chosen = parts.positive if len(seen.labels) and len(seen.known) == 2 else None
    if seen.probabilities is None:
        raise ValueError("plot_calibration needs a classifier with predict_proba. Fit an SVM with probability=True.")
    report._outcomes = replace(seen, chosen=chosen if pos_label is None else place_of(pos_label, seen.known))
    return draw_calibration(report, n_bins=n_bins, equal_bins=not is_report, ax=ax)


class View(NamedTuple):
    points: Any
    vectors: Any
    names: list[str]
    lift: Any  # from the plane to the final estimator's input


def plot_boundary(model: Any, X: Any, y: Any = None, *, ax: Any = None) -> Any:
    """Draw the rows, the boundary, the margins and the support vectors, on ``ax`` or a new figure. Returns the axes.

    It takes any classifier or one-class model. Rows are coloured by y, or else by prediction. Support vectors are drawn
    for gpusvm's estimators, and their margins for two classes. Two columns are drawn in their own units; behind a
    pipeline, only support vectors that are in X are ringed. With more, it shows the plane of the first two principal
    components of the final estimator's input: the boundary is the model's on that plane, so a row that lies off the
    plane may appear on the wrong side.
    """
    parts = parts_of(model)
    X = to_host(X)
    if parts.task == "regression":
        raise ValueError("A regression has no boundary. Use plot_residuals.")
    if get_tags(parts.final).input_tags.pairwise:
        raise ValueError("A precomputed kernel gives no coordinates to draw in.")
    rows = parts.transform(X)
    place = parts.decide(rows).place
    place, labels = (place, parts.classes) if y is None else encode(parts, y, np.ones(place.size, bool))
    view = _view(parts, X, rows)
    ax = axes(ax)
    few = len(labels) <= MOST_COLOURS
    maps = matplotlib_module("").colormaps
    colours = maps["tab10"](np.arange(len(labels))) if few else maps["turbo"](np.linspace(0, 1, len(labels)))
    lines = _regions(ax, parts, view, colours, np.prod(np.shape(rows)[1:]))
    entries = []
    for k, name in enumerate(["outlier", "inlier"] if parts.task == "novelty" else labels):
        dots = ax.scatter(*view.points[place == k].T, s=14, color=colours[k], linewidths=0, zorder=3)
        if few and (place == k).any():
            entries.append((dots, name))
    if len(view.vectors):
        rings = ax.scatter(*view.vectors.T, s=50, facecolors="none", edgecolors="0.2", linewidths=0.6, zorder=4)
        entries.append((rings, "support vector"))
    legend(ax, entries + lines, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    ax.set(xlabel=literal(view.names[0]), ylabel=literal(view.names[1]), title="Decision boundary")
    return ax


def _support_vectors(svm: Any) -> Any:
    called = callable(svm.kernel)
    vectors = _safe_indexing(to_host(fitted_of(svm).training_data), svm.support_) if called else svm.support_vectors_
    return check_array(vectors, accept_sparse="csr", ensure_min_samples=0)


def _view(parts: Parts, X: Any, rows: Any) -> View:
    table = check_array(rows, accept_sparse="csr", dtype=np.float64)
    vectors = _support_vectors(parts.final) if parts.is_ours else np.empty((0, 2))
    if np.shape(X)[1:] == (2,) and (sp.issparse(X) or np.asarray(X).dtype.kind in "biuf"):
        points = dense(check_array(X, accept_sparse="csr", dtype=np.float64))
        if parts.steps and vectors.shape[0]:
            nearest, distance = pairwise_distances_argmin_min(vectors, table)
            vectors = points[nearest[distance <= 1e-6 * abs(table).max()]]
        names = list(getattr(X, "columns", ["feature 0", "feature 1"]))
        return View(points, dense(vectors), names, lambda plane: parts.transform(_like(X, plane)))
    if min(table.shape) < 2 + sp.issparse(table):
        raise ValueError(f"There are too few rows or columns to span a plane: the model's input is {table.shape}.")
    pca = PCA(2, random_state=0).fit(table)
    names = [f"component {k + 1} ({share:.0%} of variance)" for k, share in enumerate(pca.explained_variance_ratio_)]
    vectors = pca.transform(vectors) if vectors.shape[0] else np.empty((0, 2))
    return View(pca.transform(table), vectors, names, lambda plane: _like(rows, pca.inverse_transform(plane)))


def _like(model_input: Any, values: Any) -> Any:
    if hasattr(model_input, "columns"):
        return type(model_input)(dict(zip(model_input.columns, values.T, strict=True)))
    return sp.csr_array(values) if sp.issparse(model_input) else values


def _regions(ax: Any, parts: Parts, view: View, colours: Any, width: int) -> list[tuple[Any, str]]:
    """Shade and outline each class's region. Returns the lines' entries in the legend."""
    everything = np.vstack([view.points, view.vectors])
    low, high = everything.min(axis=0), everything.max(axis=0)
    pad = np.where(high > low, 0.08 * (high - low), 1)
    u, v = np.meshgrid(*np.linspace(low - pad, high + pad, SIDE).T)
    plane = np.column_stack([u.ravel(), v.ravel()])
    batches = gen_batches(len(plane), max(1, GRID_VALUES // int(width)))
    results = [parts.decide(view.lift(plane[batch]))[:2] for batch in batches]
    winner, scores = map(np.concatenate, zip(*results, strict=True))
    ax.pcolormesh(u, v, 0.85 + 0.15 * colours[winner.reshape(u.shape), :3], rasterized=True)
    line = matplotlib_module(".lines").Line2D
    entries = [(line([], [], color="k", linewidth=1), "boundary")]
    has_one_level = len(parts.classes) <= 2 and ((scores[:, 1] - parts.cut) * (winner - 0.5) >= 0).all()
    if not has_one_level:
        for k in np.unique(winner):
            ax.contour(u, v, (winner == k).reshape(u.shape), [0.5], colors="k", linewidths=0.7)
        return entries
    values = scores[:, 1].reshape(u.shape)
    ax.contour(u, v, values, [parts.cut], colors="k", linewidths=1.2)
    if parts.is_ours and parts.task == "classification" and parts.method == "decision_function":
        ax.contour(u, v, values, [-1, 1], colors="k", linewidths=0.8, linestyles="--")
        entries.append((line([], [], color="k", linewidth=0.8, linestyle="--"), "margin"))
    return entries
