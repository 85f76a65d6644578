"""How much a model's score falls when one column is shuffled."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import metrics
from sklearn.inspection import permutation_importance
from sklearn.utils import get_tags

from gpusvm.backends.arrays import to_host
from gpusvm.backends.protocol import Counts, Floats
from gpusvm.evaluation.models import Parts
from gpusvm.evaluation.outcomes import Outcomes, observe, observe_each
from gpusvm.fitting.inputs import checked_weights
from gpusvm.fitting.labels import as_array
from gpusvm.sklearn_private import _num_samples, _safe_indexing

# Each column takes so many predictions of at most so many rows.
REPEATS = 5
MOST_ROWS = 10_000
MOST_COLUMNS = 2000
CLASS_ROWS = 200  # A class that has so many rows keeps at least as many in the sample.


def metric_for(parts: Parts, seen: Outcomes) -> str:
    """Accuracy would hardly notice a rare class."""
    if parts.task == "regression":
        return "r2"
    if seen.truth is None:
        return "mean_decision_value"
    return "roc_auc" if len(seen.known) == 2 and seen.can_rank(1) else "balanced_accuracy"


def importance_of(
    model: Any, parts: Parts, X: Any, y: Any, sample_weight: Any, pos_label: Any, metric: str
) -> list[dict[str, Any]]:
    """An entry for each column that the model reads, the most important first."""
    weight = checked_weights(to_host(sample_weight), _num_samples(X))
    rows = _sample(weight, None if y is None or parts.task == "regression" else as_array(to_host(y)))
    weight = weight[rows]
    y = None if y is None else _safe_indexing(to_host(y), rows)
    X = _table(parts, X, rows)

    def score(_: Any, shuffled: Any, *__: Any) -> float:
        if parts.has_several_targets:
            return float(np.mean([_score(seen, metric) for seen in observe_each(parts, shuffled, y, weight)]))
        return _score(observe(parts, shuffled, y, weight, pos_label), metric)

    with warnings.catch_warnings(action="ignore"):  # The unshuffled rows have given them already.
        found = permutation_importance(model, X, y, scoring=score, n_repeats=REPEATS, random_state=0)
    names = list(X.columns) if hasattr(X, "columns") else [f"x{k}" for k in range(X.shape[1])]
    return [
        {"column": names[k], "mean": float(found.importances_mean[k]), "std": float(found.importances_std[k])}
        for k in np.argsort(-found.importances_mean, kind="stable")
    ]


def _sample(weight: Floats, y: Any) -> Counts:
    """Random rows that have weight, with enough of each class. The scores don't depend on the classes' shares."""
    import pandas as pd

    rows = np.random.default_rng(0).permutation(np.flatnonzero(weight))
    kept = np.arange(rows.size) < MOST_ROWS
    for column in () if y is None else y[rows].reshape(rows.size, -1).T:
        by_class = pd.Series(column).groupby(column)
        kept |= by_class.cumcount().to_numpy() < min(CLASS_ROWS, MOST_ROWS / by_class.ngroups)
    return np.sort(rows[kept])


def _table(parts: Parts, X: Any, rows: Any) -> Any:
    """These rows, as a DataFrame of pandas or a dense array."""
    if get_tags(parts.final).input_tags.pairwise and not parts.steps:
        raise ValueError("A precomputed kernel has no columns of data whose importance could be measured.")
    X = to_host(X)
    X = X.to_pandas() if hasattr(type(X), "to_pandas") else X
    if hasattr(X, "columns") and (used := parts.steps and getattr(parts.steps[0], "_used_columns", list)()):
        X = X[[name for name in X.columns if str(name) in used]]
    elif not hasattr(X, "columns"):
        X = X.tocsr() if sp.issparse(X) else np.asarray(X)
    if X.ndim != 2 or X.shape[1] > MOST_COLUMNS:
        raise ValueError(
            f"Importance is measured for a table of up to {MOST_COLUMNS:,} columns, but X has shape {X.shape}."
        )
    X = _safe_indexing(X, rows)
    return X.toarray() if sp.issparse(X) else X


def _score(seen: Outcomes, metric: str) -> float:
    if metric == "mean_decision_value":
        return float(np.average(seen.scores[:, 1], weights=seen.weight))
    if metric == "roc_auc":
        return float(seen.ranked(metrics.roc_auc_score, 1))
    return float(getattr(metrics, f"{metric}_score")(seen.truth, seen.predicted, sample_weight=seen.weight))
