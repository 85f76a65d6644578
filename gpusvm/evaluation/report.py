"""The report that `evaluate` returns, and its HTML."""

import base64
import io
import json
import warnings
from collections.abc import Iterator
from functools import partial
from html import escape
from typing import Any

from gpusvm.evaluation import report_plots as plots
from gpusvm.evaluation.drawing import matplotlib_module
from gpusvm.evaluation.outcomes import Findings
from gpusvm.evaluation.tables import Table, as_text, heading, tables_of
from gpusvm.messages import json_types

FIELDS = "task", "estimator", "n_samples", "metrics", "intervals", "labels", "per_class", "averages", "confusion_matrix"
OPTIONAL_FIELDS = "pos_label", "guessing", "per_target", "importance", "importance_metric"
STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; color: #222; background: #fff; max-width: 62rem; margin: 2rem auto;
       padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .5rem; text-align: right; border-bottom: 1px solid #ddd }
th:first-child { text-align: left }
img { width: 30rem; max-width: 100%; margin: 1.5rem .7rem 0 0 }
"""


class Report(Findings):
    """What ``evaluate`` found. It prints as tables, in a terminal or a notebook. Only ``evaluate`` makes one.

    A figure whose denominator is zero is NaN here, "n/a" in print and null in JSON. The averages of precision,
    recall and F1 are scikit-learn's: they cover the classes that are in y or are predicted, and count such a figure as
    0. The other averages leave it out.

    Attributes
    ----------
    task : str
        "classification", "regression" or "novelty".
    estimator : str
        The name of the estimator's class, inside any pipeline, search or threshold.
    n_samples : int
        The number of rows with a positive weight.
    metrics : dict
        With class labels: ``accuracy``, ``error_rate``, ``balanced_accuracy``, ``roc_auc`` (the macro average, if the
        model gives scores) and, if it has been moved, ``threshold``. For regression: ``rmse``, ``mae``, ``r2`` and, for
        gpusvm's regressors, ``inside_tube`` and ``epsilon``.
        For a one-class model: ``outlier_share`` and ``mean_decision_value``.
        With probabilities: ``brier_score`` and ``log_loss``. With a ``pos_label``: that class's ``precision``,
        ``recall`` and ``average_precision``.
    intervals : dict
        The two ends of a 95% confidence interval, for each of the ``metrics`` that measures the model's quality. Both
        are NaN where too few rows bear on the figure for an interval to be trusted.
    guessing : dict
        With class labels, the ``metrics`` of always guessing the commonest class.
    pos_label : label or None
        The class that matters, if ``evaluate`` or the model names one.
    labels : list
        The model's classes, then any other labels in y. Empty without class labels, as are the next two.
    per_class : dict
        For each label against the rest: ``precision``, ``recall`` (sensitivity), ``specificity``, ``f1``,
        ``roc_auc``, ``average_precision`` and ``support``.
    averages : dict
        The "macro" and "weighted" (by support) averages of those figures.
    confusion_matrix : ndarray or None
        True classes in rows and predicted ones in columns, in the order of ``labels``.
    per_target : list of dict
        For a model with several targets or labels, each one's figures. ``metrics`` then holds their means and, for
        labels, ``exact_match``: the share of rows whose labels are all right.
    importance : list of dict
        With ``importance=True``: each ``column``, and the ``mean`` and ``std`` of the fall in ``importance_metric``
        when it is shuffled. The most important is first.
    importance_metric : str or None
        ``roc_auc`` for two classes, ``balanced_accuracy`` for more, ``r2`` for a regression, and
        ``mean_decision_value`` for a one-class model without labels.
    notes : list of str
        What a reader should know, such as classes that y lacks or that are never predicted.
    """

    def to_dict(self) -> dict[str, Any]:
        """The attributes as JSON's types. ``per_class`` becomes a list, each entry with its ``label``."""
        fields = {name: getattr(self, name) for name in (*FIELDS, "notes")}
        fields |= {name: value for name in OPTIONAL_FIELDS if (value := getattr(self, name)) not in (None, (), {})}
        return json_types(fields | {"per_class": [{"label": label, **row} for label, row in self.per_class.items()]})

    def to_json(self, *, indent: int | None = None) -> str:
        """``to_dict`` as strict JSON."""
        return json.dumps(self.to_dict(), indent=indent, allow_nan=False)

    def to_html(self, *, title: str | None = None, plots: bool = True) -> str:
        """A whole page that loads nothing else. Save it as UTF-8. With ``plots=False`` it needs no matplotlib."""
        return _whole_page(self, title, plots)

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return _fragment(self)


def _fragment(report: Report) -> str:
    body = [f"<h3>{escape(heading(report))}</h3>", *map(_table, tables_of(report))]
    body += [f"<p>{escape(note)}</p>" for note in report.notes]
    # The classes stop a notebook from reading labels as TeX.
    return '<div class="tex2jax_ignore mathjax_ignore" style="overflow-x: auto">\n' + "\n".join(body) + "\n</div>"


def _whole_page(report: Report, title: str | None, with_plots: bool) -> str:
    name = escape(title or "Evaluation")
    images = "\n".join(_image(report, *plot) for plot in _plots(report)) if with_plots else ""
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{name}</title>\n<style>{STYLE}</style>\n</head>\n"
        f"<body>\n<h1>{name}</h1>\n{_fragment(report)}\n{images}\n</body>\n</html>\n"
    )


def _table(table: Table) -> str:
    def cells(tag: str, texts: list[str]) -> str:
        return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

    title = f"<h4>{escape(table.title)}</h4>" if table.title else ""
    head = f"<thead><tr>{cells('th', table.head)}</tr></thead>" if table.head else ""
    rows = "\n".join(f"<tr>{cells('th', row[:1])}{cells('td', row[1:])}</tr>" for row in table.rows)
    return f"{title}<table>{head}<tbody>\n{rows}\n</tbody></table>"


def _plots(report: Report) -> Iterator[tuple[Any, str]]:
    if report.task == "regression":
        yield plots.plot_predictions, "Predicted against true"
        yield plots.plot_residuals, "Residuals"
    else:
        yield from _class_plots(report)
    if report.importance:
        yield plots.plot_importance, "Importance of the columns"


def _class_plots(report: Report) -> Iterator[tuple[Any, str]]:
    if report.labels:
        yield plots.plot_confusion_matrix, "Confusion matrix"
    seen = report._outcomes
    # Every plot shows the class that matters.
    focus = seen.labels[seen.focus] if report.labels and seen.focus is not None and seen.can_rank(seen.focus) else None
    if seen.method and not report.per_target:
        yield partial(plots.plot_scores, pos_label=focus), "Distributions of the scores"
    chosen = seen.chosen
    if report.labels and any(map(seen.can_rank, range(len(report.labels)) if chosen is None else [chosen])):
        yield partial(plots.plot_roc, pos_label=focus), "ROC curves"
        yield plots.plot_precision_recall, "Precision-recall curves"
    if seen.probabilities is not None:
        yield plots.draw_calibration, "Calibration"


def _image(report: Report, plot: Any, description: str) -> str:
    """An SVG whose text stays text, so that the browser finds fonts for any script."""
    settings = {"svg.fonttype": "none", "svg.hashsalt": "gpusvm", "text.usetex": False}
    with matplotlib_module("").rc_context(settings), warnings.catch_warnings(), io.BytesIO() as file:
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = matplotlib_module(".figure").Figure(figsize=(5.6, 4.4), layout="constrained")
        plot(report, ax=figure.subplots())
        figure.savefig(file, format="svg", dpi=150, metadata={"Date": None})
        return f'<img alt="{description}" src="data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}">'
