"""Folds, and `train -v`."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.model_selection import KFold, StratifiedKFold

from gpusvm.cli import advice, agreement, console
from gpusvm.cli.fitting import Plan
from gpusvm.cli.options import Running
from gpusvm.cli.predictions import predicted
from gpusvm.model_selection import cross_validate


def splitter(plan: Plan, folds: int, seed: int) -> Any:
    """Shuffled and stratified, as in LIBSVM. More folds than rows is leave-one-out."""
    stratified = (
        is_classifier(plan.svm) and plan.y.ndim == 1 and np.unique(plan.y, return_counts=True)[1].max() >= folds
    )
    return (StratifiedKFold if stratified else KFold)(max(2, min(folds, len(plan.y))), shuffle=True, random_state=seed)


def cross_validation(plan: Plan, folds: int, seed: int, running: Running) -> tuple[str, dict[str, Any]]:
    """LIBSVM pools the folds' predictions, rather than averaging their scores."""
    if plan.y is None:
        raise ValueError("-v needs labels: name their column with --target.")
    held_out = []

    def collect(model: Any, X: Any, y: Any) -> float:
        held_out.append((y, predicted(model, X, getattr(plan.svm, "probability", False)).values))
        return 0.0

    cv, verbose = splitter(plan, folds, seed), console.shows_progress(running)
    cross_validate(*plan.for_folds(), plan.y, scoring=collect, cv=cv, verbose=verbose, error_score="raise")
    if is_regressor(plan.svm):
        advice.check_cost(plan.svm, held_out)
    fields = agreement.figures(plan.svm, *map(np.concatenate, zip(*held_out, strict=True)))
    return agreement.across_folds(fields), {"rows": len(plan.y), "folds": cv.n_splits, **fields}
