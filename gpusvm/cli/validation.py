"""`train -v`."""

from typing import Any

from sklearn.base import is_regressor

from gpusvm.cli import advice, agreement, console
from gpusvm.cli.fitting import Plan
from gpusvm.cli.options import Running
from gpusvm.model_selection import cross_val_predict
from gpusvm.model_selection.jobs import final_step


def cross_validation(plan: Plan, folds: int, seed: int, running: Running) -> tuple[str, dict[str, Any]]:
    """LIBSVM pools the folds' predictions, rather than averaging their scores."""
    if plan.y is None:
        raise ValueError("-v needs labels: name their column with --target.")
    cv, verbose = plan.folds(folds, seed), console.shows_progress(running)
    splits = list(cv.split(plan.y, plan.y))
    model, X = plan.for_folds()
    if hasattr(svm := final_step(model)[1], "probability"):  # Probabilities change no label.
        svm.set_params(probability=False)
    predicted = cross_val_predict(model, X, plan.y, cv=splits, verbose=verbose)
    if is_regressor(plan.svm):
        advice.check_cost(plan.svm, [(plan.y[test], predicted[test]) for _, test in splits])
    fields = agreement.figures(plan.svm, plan.y, predicted)
    return agreement.across_folds(fields), {"rows": len(plan.y), "folds": cv.n_splits, **fields}
