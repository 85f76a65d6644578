"""`train -v`."""

from typing import Any

import numpy as np
from sklearn.base import is_regressor

from gpusvm.cli import advice, agreement, console, scoring
from gpusvm.cli.job import Job
from gpusvm.cli.options import Fitting, Running
from gpusvm.model_selection import cross_val_predict, cross_val_score


def cross_validation(job: Job, folds: int, fitting: Fitting, running: Running) -> tuple[str, dict[str, Any]]:
    """LIBSVM pools the folds' predictions. A metric is the mean of their scores instead, as in `tune`."""
    if job.y is None:
        raise ValueError(
            "-v needs labels: name their column with --target. Unless they are 1 (anomaly) and 0, or -1 (anomaly) and "
            "+1, name the anomalies' label with --positive."
        )
    splits = job.folds(folds, fitting.seed)
    options: dict[str, Any] = {"cv": splits, "params": job.fold_params, "verbose": console.shows_progress(running)}
    fields: dict[str, Any] = {"rows": len(job.y), "folds": len(splits)}
    threshold = predicted = None
    lines = []
    if fitting.threshold:
        threshold, predicted = scoring.held_out_threshold(job, fitting, folds, running)
        fields |= {"threshold": threshold.threshold, "threshold_class": threshold.pos_label}
        lines.append(f"Threshold = {threshold.threshold:g} (for {console.printable(str(threshold.pos_label))})")
    model, X = scoring.model_for_folds(job, fitting.metric or "")
    if fitting.metric:
        scorer = scoring.scorer_for(job, fitting.metric, running, threshold)
        scores = cross_val_score(model, X, job.y, scoring=scorer, error_score="raise", **options)
        fields |= {"metric": fitting.metric, "score": scores.mean(), "std": scores.std()}
        if np.isnan(scores).any():
            raise ValueError(
                f"{fitting.metric} is undefined in some fold. A rare class needs a row in each, so lower -v."
            )
        return "\n".join([*lines, f"Cross Validation {fitting.metric} = {scores.mean():g}"]), fields
    if predicted is None:
        predicted = cross_val_predict(model, X, job.y, **options)
    if is_regressor(job.svm):
        advice.check_cost(job.svm, [(job.y[test], predicted[test]) for _, test in splits])
    fields |= agreement.figures(job.svm, job.y, predicted, job.weight)
    return "\n".join([*lines, agreement.across_folds(fields)]), fields
