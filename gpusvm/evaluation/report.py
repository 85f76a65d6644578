"""The report that `evaluate` returns."""

import json
import math
from typing import Any

import numpy as np

from gpusvm.evaluation import page, tables
from gpusvm.evaluation.outcomes import Findings

FIELDS = "task", "estimator", "n_samples", "metrics", "intervals", "labels", "per_class", "averages", "confusion_matrix"
OPTIONAL_FIELDS = "pos_label", "guessing", "per_target", "importance", "importance_metric"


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
        return _plain(fields | {"per_class": [{"label": label, **row} for label, row in self.per_class.items()]})

    def to_json(self, *, indent: int | None = None) -> str:
        """``to_dict`` as strict JSON."""
        return json.dumps(self.to_dict(), indent=indent, allow_nan=False)

    def to_html(self, *, title: str | None = None, plots: bool = True) -> str:
        """A whole page that loads nothing else. Save it as UTF-8. With ``plots=False`` it needs no matplotlib."""
        return page.whole_page(self, title, plots)

    def __repr__(self) -> str:
        return tables.as_text(self)

    def _repr_html_(self) -> str:
        return page.fragment(self)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)
