"""A report as tables of text, and their layout in a terminal."""

import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpusvm.evaluation.outcomes import Findings
from gpusvm.messages import printable

WIDTH = 120
MOST_CLASSES = 30  # beyond this, only the worst are shown
WORST = 10
MOST_COLUMNS = 20  # whose importance is shown
NAMES = {
    "roc_auc": "ROC AUC",
    "average_precision": "avg precision",
    "f1": "F1",
    "brier_score": "Brier score",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
}


class Table(NamedTuple):
    title: str
    head: list[str]
    rows: list[list[str]]


def shortened(label: Any, most: int = 30) -> str:
    """On one line, without control characters. A long label loses its middle."""
    text = printable(str(label))
    return text if len(text) <= most else f"{text[: most // 2 - 1]}...{text[2 - most // 2 :]}"


def class_names(report: Findings) -> list[str]:
    return ["outlier", "inlier"] if report.task == "novelty" else [shortened(label) for label in report.labels]


def count(value: float) -> str:
    return f"{value:.0f}" if value >= 1000 else f"{value:.4g}"


def heading(report: Findings) -> str:
    return f"{report.estimator} on {report.n_samples:,} row{'s' * (report.n_samples != 1)}"


def tables_of(report: Findings) -> Iterator[Table]:
    yield _headline(report)
    if report.labels:
        yield _classes(report)
        yield _confusion(report)
    if report.per_target:
        rows = [[str(k), *(_figure(value, ".4g") for value in row.values())] for k, row in enumerate(report.per_target)]
        yield Table("Each target", ["column of y", *map(name_of, report.per_target[0])], rows)
    if report.importance:
        yield _importance(report)


def _headline(report: Findings) -> Table:
    rows = []
    for key, value in report.metrics.items():
        style = ".4f" if value == 0 or 1e-3 <= abs(value) < 1e6 else ".3e"
        low, high = report.intervals.get(key, (np.nan, np.nan))
        name = name_of(key)
        if report.pos_label is not None and key in ("precision", "recall", "average_precision"):
            name += f" of {class_names(report)[report.labels.index(report.pos_label)]}"
        elif key == "mean_decision_value":  # The plots, the threshold and the command line score anomalies high.
            name, value = "mean anomaly score", -value
        rows.append([name, _figure(value, style), "" if np.isnan(low) else f"{low:{style}} to {high:{style}}"])
        if report.guessing:
            rows[-1].append(_figure(report.guessing[key], ".4f") if key in report.guessing else "")
    return Table("", ["", "", "95% interval", *["guessing"] * bool(report.guessing)], rows)


def _importance(report: Findings) -> Table:
    title = f"The fall in {name_of(report.importance_metric or '')} when a column is shuffled"
    if (hidden := len(report.importance) - MOST_COLUMNS) > 0:
        title += f", without the {hidden:,} least important"
    shown = report.importance[:MOST_COLUMNS]
    rows = [[shortened(row["column"]), _figure(row["mean"], ".4f"), _figure(row["std"], ".4f")] for row in shown]
    return Table(title, ["column", "mean", "std"], rows)


def name_of(key: str) -> str:
    return NAMES.get(key, key.replace("_", " "))


def _figure(value: float, style: str = ".3f") -> str:
    return "n/a" if np.isnan(value) else format(value, style)


def _classes(report: Findings) -> Table:
    keys = list(report.averages["macro"])
    title = "Each class against the rest"
    classes = list(zip(class_names(report), report.per_class.values(), strict=True))
    if len(classes) > MOST_CLASSES:
        title = f"The {WORST} classes with the lowest F1, and the averages of all {len(classes)}"
        classes = [classes[k] for k in np.argsort([row["f1"] for _, row in classes], kind="stable")[:WORST]]
    rows = [[name, *(_figure(row[key]) for key in keys), count(row["support"])] for name, row in classes]
    rows += [[f"{way} average", *map(_figure, row.values()), ""] for way, row in report.averages.items()]
    return Table(title, ["", *map(name_of, keys), "support"], rows)


def _confusion(report: Findings) -> Table:
    names = class_names(report)
    matrix = report.confusion_matrix
    if len(names) <= MOST_CLASSES:
        rows = [[name, *map(count, row)] for name, row in zip(names, matrix, strict=True)]
        table = Table("Confusion matrix (rows are true, columns predicted)", ["", *names], rows)
        if sum(width + 2 for width in _widths(table)) <= WIDTH + 2:
            return table
    errors = matrix - np.diag(matrix.diagonal())
    pairs = (divmod(cell, len(names)) for cell in np.argsort(-errors, axis=None, kind="stable")[:WORST])
    rows = [[names[true], names[said], count(errors[true, said])] for true, said in pairs if errors[true, said]]
    return Table("Commonest confusions", ["true", "predicted", "count"], rows or [["none", "", ""]])


def _widths(table: Table) -> list[int]:
    return [max(map(len, column)) for column in zip(*filter(None, [table.head, *table.rows]), strict=True)]


def as_text(report: Findings) -> str:
    blocks = [heading(report)]
    for table in tables_of(report):
        first, *widths = _widths(table)
        lines = [
            "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip()
            for row in filter(None, [table.head, *table.rows])
        ]
        blocks.append("\n".join(filter(None, [table.title, *lines])))
    return "\n\n".join(blocks + [textwrap.fill(note, WIDTH) for note in report.notes])
