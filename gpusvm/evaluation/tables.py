"""A report as tables of text, and their layout in a terminal."""

import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpusvm.evaluation.findings import Findings

WIDTH = 120
MOST_CLASSES = 30  # beyond this, only the worst are shown
WORST = 10
NAMES = {
    "roc_auc": "ROC AUC",
    "average_precision": "avg precision",
    "f1": "F1",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
}


class Table(NamedTuple):
    title: str
    head: list[str]
    rows: list[list[str]]


def printable(label: Any, most: int = 30) -> str:
    """On one line, without control characters. A long label loses its middle."""
    text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(label))
    return text if len(text) <= most else f"{text[: most // 2 - 1]}...{text[2 - most // 2 :]}"


def class_names(report: Findings) -> list[str]:
    return ["outlier", "inlier"] if report.task == "novelty" else [printable(label) for label in report.labels]


def count(value: float) -> str:
    return f"{value:.0f}" if value >= 1000 else f"{value:.4g}"


def heading(report: Findings) -> str:
    return f"{report.estimator} on {report.n_samples:,} row{'s' * (report.n_samples != 1)}"


def tables_of(report: Findings) -> Iterator[Table]:
    yield Table(
        "",
        [],
        [
            [_name(key), _figure(value, ".4f" if value == 0 or 1e-3 <= abs(value) < 1e6 else ".3e")]
            for key, value in report.metrics.items()
        ],
    )
    if report.labels:
        yield _classes(report)
        yield _confusion(report)
    if report.per_target:
        rows = [[str(k), *(_figure(value, ".4g") for value in row.values())] for k, row in enumerate(report.per_target)]
        yield Table("Each target", ["column of y", *map(_name, report.per_target[0])], rows)


def _name(key: str) -> str:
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
    return Table(title, ["", *map(_name, keys), "support"], rows)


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
