"""Plots of a report, which need no further pass over the rows."""

from typing import Any

import numpy as np

from gpusvm.evaluation.drawing import MOST_COLOURS, axes, grid, legend, literal
from gpusvm.evaluation.findings import Findings
from gpusvm.evaluation.outcomes import Outcomes
from gpusvm.evaluation.tables import class_names, count

LIMITS = -0.02, 1.02


def plot_confusion_matrix(report: Findings, *, ax: Any = None) -> Any:
    """Draw the confusion matrix, shaded by share of the true class, on ``ax`` or a new figure. Returns the axes."""
    _labelled(report)
    ax = axes(ax)
    matrix = report.confusion_matrix
    names = class_names(report)
    with np.errstate(invalid="ignore"):
        shares = matrix / matrix.sum(axis=1, keepdims=True)
    key = "share of the true class"
    grid(ax, shares, lambda *cell: count(matrix[cell]), (names, names), key, cmap="Blues", vmin=0, vmax=1)
    ax.set(xlabel="predicted", ylabel="true", title="Confusion matrix")
    return ax


def plot_roc(report: Findings, *, pos_label: Any = None, ax: Any = None) -> Any:
    """Draw ROC curves on ``ax`` or a new figure, with a dot where the model predicts. Returns the axes.

    ``pos_label`` picks a class. By default it is the positive one of two, or each of several against the rest.
    """

    def trace(label: Any, row: dict[str, float]) -> tuple[Any, ...]:
        return *report.roc_curve(label)[:2], 1 - row["specificity"], row["recall"]

    ax = _curves(report, pos_label, ax, trace, "roc_auc", "AUC", "default", "lower right")
    ax.plot([0, 1], [0, 1], ":", color="0.6", zorder=0)
    ax.set(xlabel="false positive rate (1 − specificity)", ylabel="true positive rate (sensitivity)", title="ROC")
    return ax


def plot_precision_recall(report: Findings, *, pos_label: Any = None, ax: Any = None) -> Any:
    """Draw precision-recall curves on ``ax`` or a new figure, for the classes of ``plot_roc``. Returns the axes."""

    def trace(label: Any, row: dict[str, float]) -> tuple[Any, ...]:
        precision, recall, _ = report.precision_recall_curve(label)
        return recall, precision, row["recall"], row["precision"]

    ax = _curves(report, pos_label, ax, trace, "average_precision", "AP", "steps-post", "lower left")
    ax.set(xlabel="recall", ylabel="precision", title="Precision and recall")
    return ax


def plot_scores(report: Findings, *, pos_label: Any = None, ax: Any = None) -> Any:
    """Draw each class's scores and the threshold, on ``ax`` or a new figure. Returns the axes.

    With more than two classes it draws how far each row's true class leads its closest rival, for the rows that are
    predicted rightly and wrongly. For a model that votes in pairs, that lead is the decision value of the true class's
    worst pair. ``pos_label`` draws one class's score or lead, for its own rows and for the rest.
    """
    seen = _outcomes(report)
    if seen.scores is None:
        raise ValueError("A regression has no class scores. Use plot_residuals.")
    seen.require_scores()
    values, groups, cut, name = _score_groups(seen, class_names(report), pos_label)
    ax = axes(ax)
    entries = []
    edges = _bin_edges(values[np.isfinite(values)], cut or 0.0)
    for k, (label, rows) in enumerate(groups):
        if rows.any():
            heights = np.histogram(values[rows], edges, weights=seen.weight[rows] / seen.weight[rows].sum())[0]
            entries.append((ax.stairs(heights, edges, fill=True, alpha=0.55, color=f"C{k}"), label))
    if cut is not None:
        entries.append((ax.axvline(cut, color="k", linestyle="--"), f"threshold {cut + 0.0:.3g}"))
    legend(ax, entries)
    ax.set(xlabel=literal(name, 70), ylabel="share of the group", title="Scores")
    return ax


def plot_residuals(report: Findings, *, ax: Any = None) -> Any:
    """Draw a regression's errors and tube against its predictions, on ``ax`` or a new figure. Returns the axes."""
    seen = _outcomes(report)
    if report.task != "regression":
        raise ValueError(f"plot_residuals needs a regression's report, but this one is for {report.task}.")
    ax = axes(ax)
    ax.scatter(seen.predicted, seen.truth - seen.predicted, s=12, alpha=0.6, linewidths=0, rasterized=True)
    ax.axhline(0, color="k", linewidth=0.8)
    if not np.isnan(seen.epsilon):
        tube = ax.axhspan(-seen.epsilon, seen.epsilon, color="C1", alpha=0.25, linewidth=0, zorder=0)
        legend(ax, [(tube, f"tube ±{seen.epsilon:.3g}, with {report.metrics['inside_tube']:.0%} of the rows")])
    ax.set(xlabel="predicted", ylabel="true − predicted", title="Residuals")
    return ax


def _outcomes(report: Findings) -> Outcomes:
    if not hasattr(report, "_outcomes"):
        raise TypeError(f"Expected the report from evaluate(model, X, y), got {type(report).__name__}.")
    return report._outcomes


def _labelled(report: Findings) -> Outcomes:
    seen = _outcomes(report)
    if not report.labels:
        raise ValueError("This plot needs a classifier or a one-class model, evaluated with labels y.")
    return seen


def _bin_edges(values: Any, cut: float) -> Any:
    """Laid out from the threshold, so that no bin holds rows from both sides."""
    low, second, *_, high = np.histogram_bin_edges(values, 40)
    step = second - low
    return cut + step * np.arange((low - cut) // step - 1, (high - cut) // step + 3)


def _score_groups(seen: Outcomes, names: list[str], pos_label: Any) -> tuple[Any, list[Any], float | None, str]:
    """The values, their named groups, the threshold and the axis's name."""
    unit = "probability" if seen.method == "predict_proba" else "decision value"
    classes = len(seen.known)
    if pos_label is not None:
        k = seen.place(pos_label)
        groups = [("the rest", seen.truth != k), (names[k], seen.truth == k)]
        if seen.leads is not None:
            return seen.leads[:, k], groups, 0.0, f"lead of {names[k]} over its closest rival ({unit})"
        return seen.scores[:, k], groups, seen.cut_for(k) if classes == 2 else None, f"{unit} for {names[k]}"
    if seen.truth is None:
        return seen.scores[:, 1], [("all rows", seen.weight > 0)], seen.cut, "decision value (outliers are below 0)"
    known = seen.truth < classes
    if classes == 2:
        groups = [(names[0], seen.truth == 0), (names[1], seen.truth == 1), ("other labels", ~known)]
        return seen.scores[:, 1], groups, seen.cut, f"{unit} for {names[1]}"
    own = seen.truth[:, None] == np.arange(classes)
    right = seen.truth == seen.predicted
    leads = seen.leads
    if leads is None:
        leads = seen.scores - seen.scores.max(axis=1, where=~own, initial=-np.inf, keepdims=True)
    groups = [("right", right), ("wrong", known & ~right)]
    groups = [(f"{name} ({np.average(rows, weights=seen.weight):.1%})", rows) for name, rows in groups]
    lead = leads.max(axis=1, where=own, initial=-np.inf)
    return lead, groups, 0.0, f"lead of the true class over its closest rival ({unit})"


def _curves(report: Findings, pos_label: Any, ax: Any, trace: Any, key: str, short: str, style: str, loc: str) -> Any:
    seen = _labelled(report)
    seen.require_scores()
    several = pos_label is None and len(seen.known) > 2
    places = list(filter(seen.can_rank, range(len(seen.known)))) if several else [seen.place(pos_label)]
    if not places:
        raise ValueError("A curve needs rows of at least two classes in y.")
    ax = axes(ax)
    names = class_names(report)
    rows = list(report.per_class.values())
    entries = []
    named = places if len(places) <= MOST_COLOURS else sorted(places, key=lambda k: rows[k][key])[:3]
    for k in named:
        x, y, *point = trace(seen.labels[k], rows[k])
        (line,) = ax.plot(x, y, drawstyle=style, zorder=3)
        ax.scatter(*point, color=line.get_color(), zorder=4)
        entries.append((line, f"{names[k]} ({short} {rows[k][key]:.3f})"))
    others = [trace(seen.labels[k], rows[k])[:2] for k in places if k not in named]
    if lines := [ax.plot(x, y, drawstyle=style, color="0.75", linewidth=0.6)[0] for x, y in others]:
        entries.append((lines[0], f"the {len(lines)} better classes"))
    legend(ax, entries, loc=loc)
    ax.set(xlim=LIMITS, ylim=LIMITS)
    return ax
