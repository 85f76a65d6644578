"""`train -v`."""

from typing import Any

import numpy as np
from sklearn.base import is_regressor

from gpusvm.cli import advice, agreement, console
from gpusvm.cli.fitting import Plan
from gpusvm.cli.options import Running
from gpusvm.cli.predictions import predicted
from gpusvm.model_selection import cross_validate


def cross_validation(plan: Plan, folds: int, seed: int, running: Running) -> tuple[str, dict[str, Any]]:
    """LIBSVM pools the folds' predictions, rather than averaging their scores."""
    if plan.y is None:
        raise ValueError("-v needs labels: name their column with --target.")
    held_out = []

    def collect(model: Any, X: Any, y: Any) -> float:
        held_out.append((y, predicted(model, X, getattr(plan.svm, "probability", False)).values))
        return 0.0

    cv, verbose = plan.folds(folds, seed), console.shows_progress(running)
    cross_validate(*plan.for_folds(), plan.y, scoring=collect, cv=cv, verbose=verbose, error_score="raise")
    if is_regressor(plan.svm):
        advice.check_cost(plan.svm, held_out)
    fields = agreement.figures(plan.svm, *map(np.concatenate, zip(*held_out, strict=True)))
    return agreement.across_folds(fields), {"rows": len(plan.y), "folds": cv.n_splits, **fields}
