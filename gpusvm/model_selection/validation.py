"""Cross-validation of one model: searches with one candidate."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.preprocessing import LabelEncoder
from sklearn.utils import indexable

from gpusvm.backends.arrays import to_host
from gpusvm.fitting.labels import as_array
from gpusvm.model_selection.engine import evaluate, splits_of
from gpusvm.model_selection.jobs import Answers, Study
from gpusvm.model_selection.placement import placed
from gpusvm.model_selection.scorers import for_labels
from gpusvm.model_selection.search import GridSearchCV
from gpusvm.model_selection.splits import Split
from gpusvm.sklearn_private import _enforce_prediction_order, _num_samples

BY_CLASS = "decision_function", "predict_proba", "predict_log_proba"


def cross_validate(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    return_train_score: bool = False,
    return_estimator: bool = False,
    return_indices: bool = False,
    error_score: float | str = np.nan,
    client: Any = None,
) -> dict[str, Any]:
    """scikit-learn's `cross_validate`, with the folds solved as one batch.

    Parameters
    ----------
    estimator, X, y, groups, scoring, cv, params, return_train_score, return_estimator, return_indices, error_score
        As in scikit-learn.
    n_jobs, verbose, pre_dispatch, client
        As for `GridSearchCV`.

    Returns
    -------
    dict of arrays
        As in scikit-learn. A batch's whole time counts in the `fit_time` of its first fold.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpusvm import SVC
    >>> from gpusvm.model_selection import cross_validate
    >>> cross_validate(SVC(gamma=0.5), *load_iris(return_X_y=True), cv=3)["test_score"]
    array([0.98, 0.98, 0.94])
    """
    scorer = check_scoring(estimator, scoring, raise_exc=error_score == "raise")
    study, splitter = study_of(estimator, X, y, groups, scorer, cv, n_jobs, params, error_score, client)
    splits = splitter(study)
    study = replace(study, train_scores=return_train_score, keep_estimators=return_estimator)
    outcomes = evaluate(study, {0: {}}, splits, verbose, client, {})
    results: dict[str, Any] = {key: np.array([o[key] for o in outcomes]) for key in ("fit_time", "score_time")}
    if return_estimator:
        results["estimator"] = [outcome["estimator"] for outcome in outcomes]
    if return_indices:
        results["indices"] = {side: tuple(getattr(split, side) for split in splits) for side in ("train", "test")}
    for side in ("test", "train")[: 1 + return_train_score]:
        scores = [outcome[f"{side}_scores"] for outcome in outcomes]
        named = scores if isinstance(scores[0], dict) else [{"score": score} for score in scores]
        results |= {f"{side}_{name}": np.array([fold[name] for fold in named]) for name in named[0]}
    return results


def cross_val_score(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    error_score: float | str = np.nan,
    client: Any = None,
) -> Any:
    """scikit-learn's `cross_val_score`, with the folds solved as one batch.

    Parameters
    ----------
    estimator, X, y, groups, scoring, cv, params, error_score
        As in scikit-learn.
    n_jobs, verbose, pre_dispatch, client
        As for `GridSearchCV`.

    Returns
    -------
    ndarray of shape (n_splits,)
        Each fold's score.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpusvm import SVC
    >>> from gpusvm.model_selection import cross_val_score
    >>> cross_val_score(SVC(gamma=0.5), *load_iris(return_X_y=True), cv=3)
    array([0.98, 0.98, 0.94])
    """
    scorer = one_scorer(estimator, scoring)
    study, splitter = study_of(estimator, X, y, groups, scorer, cv, n_jobs, params, error_score, client)
    return np.array(
        [outcome["test_scores"] for outcome in evaluate(study, {0: {}}, splitter(study), verbose, client, {})]
    )


def cross_val_predict(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    method: str = "predict",
    client: Any = None,
) -> Any:
    """scikit-learn's `cross_val_predict`, with the folds solved as one batch.

    Parameters
    ----------
    estimator, X, y, groups, cv, params, method
        As in scikit-learn.
    n_jobs, verbose, pre_dispatch, client
        As for `GridSearchCV`.

    Returns
    -------
    ndarray
        What `method` says of each row, in the fold that held it out.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpusvm import SVC
    >>> from gpusvm.model_selection import cross_val_predict
    >>> cross_val_predict(SVC(gamma=0.5), *load_iris(return_X_y=True))[::50]
    array([0, 1, 2])
    """
    if method not in ("predict", *BY_CLASS):
        raise ValueError(f"method must be one of {', '.join(('predict', *BY_CLASS))}, not {method!r}.")
    study, splitter = study_of(estimator, X, y, groups, Answers(method), cv, n_jobs, params, "raise", client)
    splits = splitter(study)
    tested = np.concatenate([split.test for split in splits])
    if not np.array_equal(np.sort(tested), np.arange(_num_samples(study.X))):
        raise ValueError("cross_val_predict only works for partitions")
    answers = [outcome["test_scores"] for outcome in evaluate(study, {0: {}}, splits, verbose, client, {})]
    if method in BY_CLASS and study.y is not None:
        parts = [_for_all_classes(values, known, study.y, method) for values, known in answers]
    else:
        parts = [values for values, _ in answers]
    order = np.argsort(tested)
    if isinstance(parts[0], list):  # a table for each target
        return [np.concatenate(tables)[order] for tables in zip(*parts, strict=True)]
    return (sp.vstack(parts, format=parts[0].format) if sp.issparse(parts[0]) else np.concatenate(parts))[order]


def _for_all_classes(values: Any, known: Any, y: Any, method: str) -> Any:
    """With columns for the classes that a fold's training rows lacked."""
    y = as_array(y)
    if isinstance(values, list):
        return [_for_all_classes(own, known[k], y[:, k], method) for k, own in enumerate(values)]
    if known is None or (y.ndim == 2 and y.shape[1] > 1):
        return values
    encoder = LabelEncoder().fit(y.ravel())
    return _enforce_prediction_order(encoder.transform(known), values, encoder.classes_.size, method)


def one_scorer(estimator: Any, scoring: Any) -> Any:
    if isinstance(scoring, list | tuple | set | dict):
        raise ValueError(f"scoring must be one name or one callable, not {scoring!r}. For several, use cross_validate.")
    return check_scoring(estimator, scoring)


def study_of(
    estimator: Any,
    X: Any,
    y: Any,
    groups: Any,
    scorer: Any,
    cv: Any,
    n_jobs: int | None,
    params: dict[str, Any] | None,
    error_score: float | str,
    client: Any,
) -> tuple[Study, Callable[[Study], list[Split]]]:
    """From the arguments that scikit-learn's functions share: the study, and what splits its rows."""
    scoring = (lambda *_: 0) if isinstance(scorer, Answers) else scorer
    # A search checks the arguments, and routes the parameters.
    search = GridSearchCV(estimator, {}, scoring=scoring, cv=cv, n_jobs=n_jobs, error_score=error_score, refit=False)
    search._validate_params()
    X, y, groups = indexable(placed(X, estimator, [{}], scorer, client), to_host(y), to_host(groups))
    fit_params = {name: to_host(value) for name, value in (params or {}).items()}
    score_params = {}
    split_params = {"groups": groups}
    if get_config()["enable_metadata_routing"]:
        routed = search._get_routed_params_for_fit(fit_params | ({} if groups is None else split_params))
        fit_params, score_params, split_params = map(
            dict, (routed.estimator.fit, routed.scorer.score, routed.splitter.split)
        )
    scorer = for_labels(scorer, estimator, y)
    study = Study(
        estimator, X, y, scorer, fit_params, score_params, error_score, n_jobs, train_scores=False, row_groups=groups
    )
    return study, partial(splits_of, cv=check_cv(cv, y, classifier=is_classifier(estimator)), params=split_params)
