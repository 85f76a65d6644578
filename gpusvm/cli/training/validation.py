"""`train -v`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_outlier_detector, is_regressor

from gpusvm.cli import console
from gpusvm.cli.options import Fitting, Running
from gpusvm.cli.predicting import agreement
from gpusvm.cli.predicting.report import write_page
from gpusvm.cli.training import scoring
from gpusvm.cli.training.input import TrainingInput
from gpusvm.cli.training.summary import check_cost, threshold_fields
from gpusvm.estimators.threshold import Threshold
from gpusvm.evaluation import Report
from gpusvm.evaluation.held_out import HeldOut, fit_params
from gpusvm.evaluation.measure import report_of
from gpusvm.evaluation.outcomes import Outcomes
from gpusvm.messages import printable
from gpusvm.model_selection import cross_val_predict


def cross_validation(
    job: TrainingInput, count: int, html: Path | None, fitting: Fitting, running: Running
) -> tuple[str, dict[str, Any]]:
    """LIBSVM pools the folds' predictions. A metric is the mean of their scores instead, as in `tune`."""
    if job.y is None:
        raise ValueError(
            "-v needs labels: name their column with --target. Unless they are 1 (anomaly) and 0, or -1 (anomaly) and "
            "+1, name the anomalies' label with --positive."
        )
    splits = job.folds(count, fitting.seed)
    tests = [test for _, test in splits]
    fields: dict[str, Any] = {"rows": len(job.y), "folds": len(splits)}
    # LIBSVM compares a one-class model's predictions with any labels, but a report needs to know the anomalies.
    can_report = not is_outlier_detector(job.svm) or set(job.y.tolist()) <= {-1, 1}
    if html and not can_report:
        raise ValueError("--html needs to know which rows are anomalies. Name their label with --positive.")
    reports = can_report and bool(html or running.as_json)
    if not (reports or fitting.threshold or fitting.metric):
        return _pooled(job, job.y, _predictions(job, splits, running), job.weight, tests, fields, running), fields

    scorer: Any = fitting.metric and scoring.scorer_for(job, fitting.metric, running)
    probabilities = reports or (fitting.metric or "").startswith(scoring.NEED_PROBABILITIES)
    folds = scoring.held_out(job, count, fitting, running, probabilities, **({"scoring": scorer} if scorer else {}))
    each = folds.outcomes(probabilities=reports) if reports or fitting.threshold else []
    threshold = scoring.threshold_for(job, each[0], fitting, running) if fitting.threshold else None
    lines = []
    if threshold:
        each = [each[0].cut_at(threshold)]
        fields |= threshold_fields(threshold, job.anomaly_label)
        lines.append(f"Threshold = {threshold.threshold:g} (for {printable(str(fields['threshold_class']))})")
    if fitting.metric:
        scores = folds.scores
        if threshold:
            scores = folds.scores_by(scoring.scorer_for(job, fitting.metric, replace(running, quiet=True), threshold))
        lines.append(_mean_score(fitting.metric, scores, scoring.guessing_score(job, scorer, splits), fields, running))
    else:
        truth, predicted = (np.column_stack([getattr(seen, name) for seen in each]) for name in ("truth", "predicted"))
        if len(each) == 1:
            truth, predicted = truth.ravel(), predicted.ravel()
        ends = np.cumsum([test.size for test in tests])
        in_order = np.split(np.arange(ends[-1]), ends[:-1])
        lines.append(_pooled(job, truth, predicted, each[0].weight, in_order, fields, running))
    if reports:
        report = _report(job, folds, each, threshold)
        fields |= report.to_dict()
        if html:
            write_page(html, report, f"Cross-validation in {len(splits)} folds")
    return "\n".join(lines), fields


def _predictions(job: TrainingInput, splits: list[tuple[Any, Any]], running: Running) -> Any:
    """The solver has the held-out rows' values, so this takes no pass over them."""
    model, X = job.for_folds()
    params = fit_params(model, job.weight, job.groups)
    return cross_val_predict(model, X, job.y, cv=splits, params=params, verbose=console.shows_progress(running))


def _pooled(
    job: TrainingInput, y: Any, predicted: Any, weight: Any, tests: list[Any], fields: dict[str, Any], running: Running
) -> str:
    """svm-train's summary, whose figures are added to the `fields`. `tests` has each fold's places in y."""
    fields |= agreement.figures(job.svm, y, predicted, weight)
    if is_regressor(job.svm):
        check_cost(job.svm, [(y[test], predicted[test]) for test in tests])
    elif y.ndim == 1 and (shares := np.bincount(np.unique(y, return_inverse=True)[1], weight)).size > 1:
        guessing = float(shares.max() / shares.sum())
        _compare("accuracy", fields["accuracy"], guessing, fields, running)
    return agreement.across_folds(fields)


def _mean_score(metric: str, scores: Any, guessing: float | None, fields: dict[str, Any], running: Running) -> str:
    if np.isnan(scores).any():
        raise ValueError(f"{metric} is undefined in some fold. A rare class needs a row in each, so lower -v.")
    fields |= {"metric": metric, "score": scores.mean(), "std": scores.std()}
    _compare(metric, scores.mean(), guessing, fields, running)
    return f"Cross Validation {metric} = {scores.mean():g}"


def _compare(metric: str, score: float, guessing: float | None, fields: dict[str, Any], running: Running) -> None:
    """On standard error, since scripts parse the result. A threshold gives up accuracy on purpose."""
    fields["guessing_score"] = guessing
    console.notes([] if guessing is None else [f"Always guessing has {metric} {guessing:.4g}."], running)
    if "threshold" not in fields:
        scoring.warn_unless_better(score, guessing, metric)


def _report(job: TrainingInput, folds: HeldOut, each: list[Outcomes], threshold: Threshold | None) -> Report:
    if job.positive is not None:
        each = [replace(each[0], chosen=each[0].labels.index(job.positive))]
    report = report_of(folds.parts._replace(threshold=threshold.threshold if threshold else None), each)
    report.notes.append("Each row was predicted by the model of a fold that didn't train on it.")
    if job.groups is not None:
        report.intervals = dict.fromkeys(report.intervals, (np.nan, np.nan))
        report.notes.append("There are no intervals, since the rows of a group aren't independent.")
    return report
