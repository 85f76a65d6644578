"""The score of always guessing, which a model must beat to be of any use."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import is_regressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import get_scorer

from gpusvm.cli import console
from gpusvm.cli.training.job import Job
from gpusvm.cli.training.scoring import Scorer
from gpusvm.sklearn_private import _safe_indexing


class _Guess(DummyClassifier):
    """The commonest class, with the same score for every row."""

    def decision_function(self, X: Any) -> Any:
        return np.zeros((X.shape[0], self.n_classes_) if self.n_classes_ > 2 else X.shape[0])


def guessing_score(job: Job, scorer: Scorer | str, splits: list[tuple[Any, Any]]) -> float | None:
    """On the same folds, of the commonest class or of the mean. None for several labels, or where it is undefined."""
    if not is_regressor(job.svm) and (job.y.ndim > 1 or np.unique(job.y).size < 2):
        return None
    guess = (DummyRegressor() if is_regressor(job.svm) else _Guess()).fit(job.y, job.y, job.weight)
    X = job.X[[job.weight_column]] if job.weight_column else np.zeros((len(job.y), 1))
    with warnings.catch_warnings(action="ignore"):
        try:
            scores = [get_scorer(scorer)(guess, _safe_indexing(X, test), job.y[test]) for _, test in splits]
        except ValueError:
            return None
    return float(np.mean(scores)) if np.isfinite(scores).all() else None


def warn_unless_better(score: float, guessing: float | None, metric: str) -> None:
    if guessing is not None and score <= guessing + 1e-12 * abs(guessing):
        console.tell(
            "warning", f"The model's {metric}, {score:.4g}, is no better than always guessing: {guessing:.4g}."
        )
