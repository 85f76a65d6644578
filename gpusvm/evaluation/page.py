"""A report as HTML."""

import base64
import io
import warnings
from collections.abc import Iterator
from functools import partial
from html import escape
from typing import Any

from gpusvm.evaluation import report_plots as plots
from gpusvm.evaluation.drawing import matplotlib_module
from gpusvm.evaluation.outcomes import Findings
from gpusvm.evaluation.tables import Table, heading, tables_of

STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; color: #222; background: #fff; max-width: 62rem; margin: 2rem auto;
       padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .5rem; text-align: right; border-bottom: 1px solid #ddd }
th:first-child { text-align: left }
img { width: 30rem; max-width: 100%; margin: 1.5rem .7rem 0 0 }
"""


def fragment(report: Findings) -> str:
    body = [f"<h3>{escape(heading(report))}</h3>", *map(_table, tables_of(report))]
    body += [f"<p>{escape(note)}</p>" for note in report.notes]
    # The classes stop a notebook from reading labels as TeX.
    return '<div class="tex2jax_ignore mathjax_ignore" style="overflow-x: auto">\n' + "\n".join(body) + "\n</div>"


def whole_page(report: Findings, title: str | None, with_plots: bool) -> str:
    name = escape(title or "Evaluation")
    images = "\n".join(_image(report, *plot) for plot in _plots(report)) if with_plots else ""
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{name}</title>\n<style>{STYLE}</style>\n</head>\n"
        f"<body>\n<h1>{name}</h1>\n{fragment(report)}\n{images}\n</body>\n</html>\n"
    )


def _table(table: Table) -> str:
    def cells(tag: str, texts: list[str]) -> str:
        return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

    title = f"<h4>{escape(table.title)}</h4>" if table.title else ""
    head = f"<thead><tr>{cells('th', table.head)}</tr></thead>" if table.head else ""
    rows = "\n".join(f"<tr>{cells('th', row[:1])}{cells('td', row[1:])}</tr>" for row in table.rows)
    return f"{title}<table>{head}<tbody>\n{rows}\n</tbody></table>"


def _plots(report: Findings) -> Iterator[tuple[Any, str]]:
    if report.task == "regression":
        yield plots.plot_predictions, "Predicted against true"
        yield plots.plot_residuals, "Residuals"
    else:
        yield from _class_plots(report)
    if report.importance:
        yield plots.plot_importance, "Importance of the columns"


def _class_plots(report: Findings) -> Iterator[tuple[Any, str]]:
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


def _image(report: Findings, plot: Any, description: str) -> str:
    """An SVG whose text stays text, so that the browser finds fonts for any script."""
    settings = {"svg.fonttype": "none", "svg.hashsalt": "gpusvm", "text.usetex": False}
    with matplotlib_module("").rc_context(settings), warnings.catch_warnings(), io.BytesIO() as file:
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = matplotlib_module(".figure").Figure(figsize=(5.6, 4.4), layout="constrained")
        plot(report, ax=figure.subplots())
        figure.savefig(file, format="svg", dpi=150, metadata={"Date": None})
        return f'<img alt="{description}" src="data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}">'
