"""Predictions, and their layouts: svm-predict's, CSV and Parquet."""

import csv
import io
import re
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from sklearn.base import is_outlier_detector, is_regressor

from gpusvm.cli.predicting import estimates
from gpusvm.fitting.model import fitted_of
from gpusvm.storage.atomic import atomic_write

Column: TypeAlias = tuple[str, list[Any]]  # its name and its cells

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


def predicted(svm: Any, rows: Any, with_probabilities: bool, likeliest: bool = False) -> Predictions:
    """Probabilities change no label, unless a row is to get its `likeliest` class, as in svm-predict."""
    if not with_probabilities or is_regressor(svm):
        return Predictions(svm.predict(rows), one_class=is_outlier_detector(svm))
    if is_outlier_detector(svm) and (marks := estimates.stored(svm, estimates.MARKS)) is not None:
        inside = estimates.inlier_probability(marks, values := svm.decision_function(rows))
        return Predictions(np.where(values > 0, 1, -1), np.array([-1, 1]), np.column_stack([1 - inside, inside]), True)
    if not hasattr(svm, "predict_proba"):
        raise ValueError("The model has no probabilities. Train it with -b 1.")
    table = svm.predict_proba(rows)
    values = svm.classes_[table.argmax(axis=1)] if likeliest else svm.predict(rows)
    return Predictions(values, None if svm.classes_.ndim > 1 else svm.classes_, table)


def score_sign(svm: Any) -> int:
    """What makes a lone decision value high for the class that matters, which in a one-class model is the anomalies."""
    first_matters = fitted_of(svm).positive == 0 and fitted_of(svm).intercept.size == 1
    return -1 if first_matters or is_outlier_detector(svm) else 1


def with_scores(found: Predictions, svm: Any, rows: Any) -> Predictions:
    """A regression's decision values are its predictions."""
    scores = (found.values if is_regressor(svm) else svm.decision_function(rows)).reshape(len(found.values), -1)
    classes = getattr(svm, "classes_", np.empty(0))
    names = None
    if classes.ndim == 1 and classes.size > 2:
        pairs = [f"{a} vs {b}" for a, b in combinations(classes.tolist(), 2)]
        names = pairs if svm.decision_function_shape == "ovo" else classes.tolist()
    return found._replace(scores=score_sign(svm) * scores, score_names=names)


def as_libsvm(found: Predictions, order: Any) -> str:
    """The columns of probabilities follow LIBSVM's `order` of the classes, if the model has one."""
    lines = [f"{value:.17g}" if isinstance(value, float) else str(value) for value in found.values.tolist()]
    head = []
    if found.probabilities is not None:
        if order is None:
            order = [1, 0] if found.one_class else slice(None)
        labels = " ".join(f"{label:.17g}" for label in found.classes[order])
        head = ["label normal outlier" if found.one_class else f"labels {labels}"]
        lines = _extended(lines, found.probabilities[:, order], "g")
    if found.scores is not None:  # In this layout a one-class model's value has the sign of its prediction.
        lines = _extended(lines, -found.scores if found.one_class else found.scores, ".17g")
    return "\n".join(head + lines) + "\n"


def as_flags(found: Predictions) -> Predictions:
    """A one-class model's, with 1 for an anomaly and 0 for a normal row."""
    probabilities = None if found.probabilities is None else found.probabilities[:, ::-1]
    return found._replace(values=1 * (found.values < 0), classes=np.array([0, 1]), probabilities=probabilities)


def _extended(lines: list[str], table: Any, style: str) -> list[str]:
    return [" ".join([line, *(format(x, style) for x in row)]) for line, row in zip(lines, table.tolist(), strict=True)]


def as_columns(found: Predictions, name: str | list[str], kept: dict[str, list[Any]]) -> list[Column]:
    table = found.values.reshape(len(found.values), -1).T.tolist()
    if isinstance(name, list):
        names = name
    else:
        names = [name] if len(table) == 1 else [f"{name} {k}" for k in range(len(table))]
    head = [*kept, *(f"predicted {own}" if own in kept else own for own in names)]
    columns = [*kept.values(), *table]
    if found.probabilities is not None:
        head += [f"P({label})" for label in (names if found.classes is None else found.classes.tolist())]
        columns += found.probabilities.T.tolist()
    if found.scores is not None:
        head += [f"score({own})" for own in found.score_names or names] if found.scores.shape[1] > 1 else ["score"]
        columns += found.scores.T.tolist()
    return list(zip(head, columns, strict=True))


def as_csv(columns: list[Column], delimiter: str = ",") -> tuple[str, int]:
    """The text, and how many cells got an apostrophe."""
    cells = [[name, *values] for name, values in columns]
    inert = [list(map(_inert, column)) for column in cells]
    changed = sum(new is not old for pair in zip(inert, cells, strict=True) for new, old in zip(*pair, strict=True))
    # A spreadsheet may split at these too, and so find a formula inside a label.
    texts = (cell for column in inert for cell in column if isinstance(cell, str))
    splits = any(re.search(f"(?!{delimiter})[,;\t\r]", cell) for cell in texts)
    quoting: Any = csv.QUOTE_NONNUMERIC if splits else csv.QUOTE_MINIMAL
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n", quoting=quoting).writerows(zip(*inert, strict=True))
    return text.getvalue(), changed


def write_parquet(path: Path, columns: list[Column]) -> None:
    """Its text is never taken for a formula, so it stays as it is. Among numbers, an empty cell is a missing one."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    arrays = []
    for _, cells in columns:
        if not all(isinstance(cell, str) for cell in cells):
            cells = [None if cell == "" else cell for cell in cells]
        arrays.append(pa.array(cells))
    with atomic_write(path) as file:
        pq.write_table(pa.table(arrays, [str(name) for name, _ in columns]), file)


def _inert(cell: Any) -> Any:
    """A leading apostrophe makes a spreadsheet take a cell as text."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell
