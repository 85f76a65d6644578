"""`train -v`."""

from typing import Any

from sklearn.base import is_regressor

from gpusvm.cli import advice, agreement, console
from gpusvm.cli.job import Job
from gpusvm.cli.options import Running
from gpusvm.model_selection import cross_val_predict
from gpusvm.model_selection.jobs import final_step


def cross_validation(job: Job, folds: int, seed: int, running: Running) -> tuple[str, dict[str, Any]]:
    """LIBSVM pools the folds' predictions, rather than averaging their scores."""
    if job.y is None:
        raise ValueError("-v needs labels: name their column with --target.")
    cv = job.folds(folds, seed)
    verbose = console.shows_progress(running)
    splits = list(cv.split(job.y, job.y))
    model, X = job.for_folds()
    if hasattr(svm := final_step(model)[1], "probability"):  # Probabilities change no label.
        svm.set_params(probability=False)
    predicted = cross_val_predict(model, X, job.y, cv=splits, verbose=verbose)
    if is_regressor(job.svm):
        advice.check_cost(job.svm, [(job.y[test], predicted[test]) for _, test in splits])
    fields = agreement.figures(job.svm, job.y, predicted)
    return agreement.across_folds(fields), {"rows": len(job.y), "folds": cv.n_splits, **fields}
