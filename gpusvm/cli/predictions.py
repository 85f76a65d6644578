"""Predictions, and their layouts: svm-predict's and CSV."""

import csv
import io
import re
import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier, is_regressor

FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@－＝＋＠]")
NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


class Predictions(NamedTuple):
    values: Any
    classes: Any = None
    probabilities: Any = None

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind in "iuf" and self.values.ndim == 1


def predicted(svm: Any, rows: Any, with_probabilities: bool) -> Predictions:
    """With probabilities, a row gets its likeliest class, as in LIBSVM."""
    if with_probabilities and is_regressor(svm):
        warnings.warn("-b 1 has no effect on a regression's predictions.", stacklevel=1)
    elif with_probabilities:
        if not hasattr(svm, "predict_proba"):
            advice = "Train it with -b 1." if is_classifier(svm) else "Only classifiers have them."
            raise ValueError(f"The model has no probabilities. {advice}")
        table = svm.predict_proba(rows)
        if svm.classes_.ndim > 1:
            return Predictions((table > 0.5).astype(int), None, table)
        return Predictions(svm.classes_[table.argmax(axis=1)], svm.classes_, table)
    return Predictions(svm.predict(rows))


def as_libsvm(found: Predictions, label_order: list[Any] | None) -> str:
    """The columns follow `label_order`, which is LIBSVM's."""
    lines = [f"{value:.17g}" if isinstance(value, float) else str(value) for value in found.values.tolist()]
    if found.probabilities is not None:
        order = np.searchsorted(found.classes, label_order or found.classes)
        head = " ".join(["labels", *(f"{label:.17g}" for label in found.classes[order])])
        table = zip(lines, found.probabilities[:, order].tolist(), strict=True)
        lines = [head, *(" ".join([line, *(f"{p:g}" for p in row)]) for line, row in table)]
    return "\n".join(lines) + "\n"


def as_csv(found: Predictions, name: str | list[str]) -> str:
    table = found.values.reshape(len(found.values), -1).T.tolist()
    names = (
        name if isinstance(name, list) else [name] if len(table) == 1 else [f"{name} {k}" for k in range(len(table))]
    )
    head, columns = list(map(_inert, names)), [list(map(_inert, column)) for column in table]
    if found.probabilities is not None:
        head += [f"P({label})" for label in (names if found.classes is None else found.classes.tolist())]
        columns += found.probabilities.T.tolist()
    # A spreadsheet may split at these too, and so find a formula inside a label.
    splits = any(re.search("[;\t\r]", cell) for cell in {*head, *columns[0]} if isinstance(cell, str))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC if splits else csv.QUOTE_MINIMAL)
    writer.writerows([head, *zip(*columns, strict=True)])
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """A leading apostrophe makes a spreadsheet take a cell as text."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell
