"""Plots of a report, which need no further pass over the rows."""

from typing import Any

import numpy as np

from gpusvm.evaluation.drawing import MOST_COLOURS, axes, grid, legend, literal
from gpusvm.evaluation.intervals import of_share
from gpusvm.evaluation.outcomes import Findings, Outcomes
from gpusvm.evaluation.tables import MOST_COLUMNS, class_names, count, name_of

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

    ``pos_label`` picks a class. By default it is the report's, or else the second of two, or each of several against
    the rest.
    """

    def trace(label: Any, row: dict[str, float]) -> tuple[Any, ...]:
        return *report.roc_curve(label)[:2], 1 - row["specificity"], row["recall"]

    ax, entries, _ = _curves(report, pos_label, ax, trace, "roc_auc", "AUC", "default")
    legend(ax, entries, loc="lower right")
    ax.plot([0, 1], [0, 1], ":", color="0.6", zorder=0)
    ax.set(xlabel="false positive rate (1 − specificity)", ylabel="true positive rate (sensitivity)", title="ROC")
    return ax


def plot_precision_recall(report: Findings, *, pos_label: Any = None, ax: Any = None) -> Any:
    """Draw precision-recall curves on ``ax`` or a new figure, with a dot where the model predicts. Returns the axes.

    ``pos_label`` picks a class. By default it is the report's, or else the rarer of two, or each of several against the
    rest. A class's dotted baseline is its share of the rows, which is the precision of guessing.
    """
    seen = _labelled(report)
    if pos_label is None and seen.focus is not None:
        pos_label = seen.labels[seen.focus]

    def trace(label: Any, row: dict[str, float]) -> tuple[Any, ...]:
        precision, recall, _ = report.precision_recall_curve(label)
        return recall, precision, row["recall"], row["precision"]

    ax, entries, lines = _curves(report, pos_label, ax, trace, "average_precision", "AP", "steps-post")
    for place, line in lines.items():
        share = np.average(seen.truth == place, weights=seen.weight)
        baseline = ax.axhline(share, linestyle=":", color=line.get_color(), zorder=0)
    legend(ax, [*entries, (baseline, f"guessing ({share:.3f})" if len(lines) == 1 else "guessing")], loc="best")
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
    if pos_label is None and seen.chosen is not None and len(seen.known) > 2 and seen.can_rank(seen.chosen):
        pos_label = seen.labels[seen.chosen]
    if report.task == "novelty" and pos_label in (None, -1):
        values, groups, cut, name = _anomaly_groups(seen)
    else:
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


def plot_predictions(report: Findings, *, ax: Any = None) -> Any:
    """Draw a regression's predictions against the true values, on ``ax`` or a new figure. Returns the axes."""
    seen = _outcomes(report)
    if report.task != "regression":
        raise ValueError(f"plot_predictions needs a regression's report, but this one is for {report.task}.")
    ax = axes(ax)
    ax.scatter(seen.truth, seen.predicted, s=12, alpha=0.6, linewidths=0, rasterized=True)
    ends = [min(seen.truth.min(), seen.predicted.min()), max(seen.truth.max(), seen.predicted.max())]
    legend(ax, [(ax.plot(ends, ends, ":", color="0.2")[0], "perfect")], loc="upper left")
    ax.set(xlabel="true", ylabel="predicted", title="Predicted against true")
    return ax


def plot_importance(report: Findings, *, ax: Any = None) -> Any:
    """Draw the 20 most important columns, with their deviations, on ``ax`` or a new figure. Returns the axes."""
    _outcomes(report)
    if not (shown := report.importance[:MOST_COLUMNS][::-1]):
        raise ValueError("The report has no importance. Call evaluate with importance=True.")
    ax = axes(ax)
    ax.barh(range(len(shown)), [row["mean"] for row in shown], xerr=[row["std"] for row in shown], ecolor="0.3")
    ax.set_yticks(range(len(shown)), [literal(row["column"], 24) for row in shown], fontsize="small")
    ax.axvline(0, color="k", linewidth=0.8)
    ax.set(xlabel=f"fall in {name_of(report.importance_metric or '')} when shuffled", title="Importance")
    return ax


def draw_calibration(report: Findings, *, n_bins: int = 10, equal_bins: bool = False, ax: Any = None) -> Any:
    """`plot_calibration`, for the class that matters or else each row's likeliest."""
    seen = report._outcomes
    table = seen.probabilities
    place = table.argmax(axis=1) if seen.focus is None else seen.focus
    claimed = table[np.arange(len(table)), place].clip(0, 1)
    # Bins of equal counts alone would lump together all the rows that a rare class's model is confident of.
    rank = np.searchsorted(np.sort(claimed), claimed) / claimed.size
    bins = np.minimum((n_bins * (rank if equal_bins else (rank + claimed) / 2)).astype(int), n_bins - 1)
    members = [bins == number for number in np.unique(bins)]
    means = [np.average(claimed[rows], weights=seen.weight[rows]) for rows in members]
    hits = [(seen.truth == place)[rows] for rows in members]
    observed = np.array([np.average(hit, weights=seen.weight[rows]) for hit, rows in zip(hits, members, strict=True)])
    ends = np.array([of_share(hit, seen.weight[rows]) for hit, rows in zip(hits, members, strict=True)])
    ax = axes(ax)
    (curve,) = ax.plot(means, observed, "o-")
    (diagonal,) = ax.plot([0, 1], [0, 1], ":", color="0.4")
    ax.vlines(means, *ends.T, color=curve.get_color(), alpha=0.4)
    legend(ax, [(curve, "model, with 95% intervals"), (diagonal, "perfect")], loc="upper left")
    if seen.focus is None:
        name = "the likeliest class"
    else:
        name = "a label" if report.per_target else literal(seen.labels[place])
    ax.set(xlabel=f"predicted probability of {name}", ylabel="observed frequency", title="Calibration")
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


def _anomaly_groups(seen: Outcomes) -> tuple[Any, list[Any], float | None, str]:
    """As `_score_groups`, with a score that is high for anomalies."""
    groups = [("all rows", seen.weight > 0)]
    if seen.truth is not None:
        groups = [("inlier", seen.truth == 1), ("outlier", seen.truth == 0)]
    return seen.scores[:, 0], groups, seen.cut_for(0), "anomaly score (the decision value, negated)"


def _score_groups(seen: Outcomes, names: list[str], pos_label: Any) -> tuple[Any, list[Any], float | None, str]:
    """The values, their named groups, the threshold and the axis's name."""
    unit = "probability" if seen.method == "predict_proba" else "decision value"
    classes = len(seen.known)
    if pos_label is not None:
        k = seen.place(pos_label)
        groups = [(names[1 - k] if len(names) == 2 else "the rest", seen.truth != k), (names[k], seen.truth == k)]
        if seen.leads is not None:
            return seen.leads[:, k], groups, 0.0, f"lead of {names[k]} over its closest rival ({unit})"
        return seen.scores[:, k], groups, seen.cut_for(k) if classes == 2 else None, f"{unit} for {names[k]}"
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


def _curves(report: Findings, pos_label: Any, ax: Any, trace: Any, key: str, short: str, style: str) -> Any:
    """Returns the axes, the entries for a legend, and the line of each class that has one of those."""
    seen = _labelled(report)
    seen.require_scores()
    several = pos_label is None and seen.chosen is None and len(seen.known) > 2
    places = list(filter(seen.can_rank, range(len(seen.known)))) if several else [seen.place(pos_label)]
    if not places:
        raise ValueError("A curve needs rows of at least two classes in y.")
    ax = axes(ax)
    names = class_names(report)
    rows = list(report.per_class.values())
    entries = []
    drawn = {}
    named = places if len(places) <= MOST_COLOURS else sorted(places, key=lambda k: rows[k][key])[:3]
    for k in named:
        x, y, *point = trace(seen.labels[k], rows[k])
        drawn[k] = line = ax.plot(x, y, drawstyle=style, zorder=3)[0]
        ax.scatter(*point, color=line.get_color(), zorder=4)
        entries.append((line, f"{names[k]} ({short} {rows[k][key]:.3f})"))
    others = [trace(seen.labels[k], rows[k])[:2] for k in places if k not in named]
    if lines := [ax.plot(x, y, drawstyle=style, color="0.75", linewidth=0.6)[0] for x, y in others]:
        entries.append((lines[0], f"the {len(lines)} better classes"))
    ax.set(xlim=LIMITS, ylim=LIMITS)
    return ax, entries, drawn
