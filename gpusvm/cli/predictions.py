"""Predictions, and their layouts: svm-predict's and CSV."""

import csv
import io
import re
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_outlier_detector, is_regressor

from gpusvm.cli import estimates

FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@－＝＋＠]")
NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


class Predictions(NamedTuple):
    values: Any
    classes: Any = None
    probabilities: Any = None
    one_class: bool = False
    scores: Any = None  # (rows, columns)
    score_names: Any = None  # None for a lone column, or for one of each target

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind in "iuf" and self.values.ndim == 1


def predicted(svm: Any, rows: Any, with_probabilities: bool) -> Predictions:
    """With probabilities, a row gets its likeliest class, as in LIBSVM."""
    if not with_probabilities or is_regressor(svm):
        return Predictions(svm.predict(rows))
    if is_outlier_detector(svm) and (marks := estimates.stored(svm, estimates.MARKS)) is not None:
        inside = estimates.inlier_probability(marks, values := svm.decision_function(rows))
        return Predictions(np.where(values > 0, 1, -1), np.array([-1, 1]), np.column_stack([1 - inside, inside]), True)
    if not hasattr(svm, "predict_proba"):
        raise ValueError("The model has no probabilities. Train it with -b 1.")
    table = svm.predict_proba(rows)
    if svm.classes_.ndim > 1:
        return Predictions((table > 0.5).astype(int), None, table)
    return Predictions(svm.classes_[table.argmax(axis=1)], svm.classes_, table)


def with_scores(found: Predictions, svm: Any, rows: Any) -> Predictions:
    """A regression's decision values are its predictions."""
    scores = (found.values if is_regressor(svm) else svm.decision_function(rows)).reshape(len(found.values), -1)
    classes, names = getattr(svm, "classes_", np.empty(0)), None
    if classes.ndim == 1 and classes.size > 2:
        pairs = [f"{a} vs {b}" for a, b in combinations(classes.tolist(), 2)]
        names = pairs if svm.decision_function_shape == "ovo" else classes.tolist()
    return found._replace(scores=scores, score_names=names)


def as_libsvm(found: Predictions, label_order: list[Any] | None) -> str:
    """The columns follow `label_order`, which is LIBSVM's."""
    lines = [f"{value:.17g}" if isinstance(value, float) else str(value) for value in found.values.tolist()]
    head = []
    if found.probabilities is not None:
        order = np.searchsorted(found.classes, [1, -1] if found.one_class else label_order or found.classes)
        labels = " ".join(f"{label:.17g}" for label in found.classes[order])
        head = ["label normal outlier" if found.one_class else f"labels {labels}"]
        lines = _extended(lines, found.probabilities[:, order], "g")
    return "\n".join(head + (lines if found.scores is None else _extended(lines, found.scores, ".17g"))) + "\n"


def _extended(lines: list[str], table: Any, style: str) -> list[str]:
    return [" ".join([line, *(format(x, style) for x in row)]) for line, row in zip(lines, table.tolist(), strict=True)]


def as_csv(found: Predictions, name: str | list[str], kept: dict[str, list[Any]] | None = None) -> str:
    table = found.values.reshape(len(found.values), -1).T.tolist()
    names = (
        name if isinstance(name, list) else [name] if len(table) == 1 else [f"{name} {k}" for k in range(len(table))]
    )
    kept = kept or {}
    head = list(map(_inert, [*kept, *(f"predicted {own}" if own in kept else own for own in names)]))
    columns = texts = [list(map(_inert, column)) for column in (*kept.values(), *table)]
    if found.probabilities is not None:
        head += [f"P({label})" for label in (names if found.classes is None else found.classes.tolist())]
        columns = columns + found.probabilities.T.tolist()
    if found.scores is not None:
        head += [f"score({own})" for own in found.score_names or names] if found.scores.shape[1] > 1 else ["score"]
        columns = columns + found.scores.T.tolist()
    # A spreadsheet may split at these too, and so find a formula inside a label.
    splits = any(re.search("[;\t\r]", cell) for cell in set(head).union(*texts) if isinstance(cell, str))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC if splits else csv.QUOTE_MINIMAL)
    writer.writerows([head, *zip(*columns, strict=True)])
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """A leading apostrophe makes a spreadsheet take a cell as text."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell
