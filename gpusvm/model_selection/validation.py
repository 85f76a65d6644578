"""Cross-validation of one model, and its scores against a parameter or the number of rows. All run as searches."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn import get_config, model_selection
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.preprocessing import LabelEncoder
from sklearn.utils import check_random_state, indexable

from gpusvm.backends.arrays import to_host
from gpusvm.fitting.labels import as_array
from gpusvm.model_selection.engine import evaluate, splits_of
from gpusvm.model_selection.folds import Split
from gpusvm.model_selection.scorers import for_labels
from gpusvm.model_selection.search import GridSearchCV
from gpusvm.model_selection.study import Answers, Study
from gpusvm.sklearn_private import _enforce_prediction_order, _num_samples, _translate_train_sizes, validate_params

BY_CLASS = "decision_function", "predict_proba", "predict_log_proba"
TRAIN_SIZES = tuple(np.linspace(0.1, 1.0, 5).tolist())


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
    study, splitter = study_of(estimator, X, y, groups, scorer, cv, n_jobs, params, error_score)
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
    study, splitter = study_of(estimator, X, y, groups, scorer, cv, n_jobs, params, error_score)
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
    study, splitter = study_of(estimator, X, y, groups, Answers(method), cv, n_jobs, params, "raise")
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
) -> tuple[Study, Callable[[Study], list[Split]]]:
    """From the arguments that scikit-learn's functions share: the study, and what splits its rows."""
    scoring = (lambda *_: 0) if isinstance(scorer, Answers) else scorer
    # A search checks the arguments, and routes the parameters.
    search = GridSearchCV(estimator, {}, scoring=scoring, cv=cv, n_jobs=n_jobs, error_score=error_score, refit=False)
    search._validate_params()
    X, y, groups = indexable(to_host(X), to_host(y), to_host(groups))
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


@validate_params({"param_range": ["array-like"]}, prefer_skip_nested_validation=False)
def validation_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    param_name: str,
    param_range: Any,
    groups: Any = None,
    cv: Any = None,
    scoring: Any = None,
    n_jobs: int | None = None,
    pre_dispatch: int | str = "all",
    verbose: int = 0,
    error_score: float | str = np.nan,
    params: dict[str, Any] | None = None,
    client: Any = None,
) -> tuple[NDArray[Any], NDArray[Any]]:
    """scikit-learn's `validation_curve`, run as a search over one parameter.

    Parameters
    ----------
    estimator, X, y, param_name, param_range, groups, cv, scoring, error_score, params
        As in scikit-learn.
    n_jobs, verbose, pre_dispatch, client
        As for `GridSearchCV`.

    Returns
    -------
    train_scores, test_scores : ndarray of shape (n_values, n_splits)
        The scores on each fold's training rows, and on its test rows.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpusvm import SVC
    >>> from gpusvm.model_selection import validation_curve
    >>> _, scores = validation_curve(SVC(), *load_iris(return_X_y=True), param_name="C", param_range=[0.1, 10])
    >>> scores.mean(axis=1).round(2)
    array([0.92, 0.98])
    """
    scorer = one_scorer(estimator, scoring)
    study, splitter = study_of(estimator, X, y, groups, scorer, cv, n_jobs, params, error_score)
    candidates = {number: {param_name: value} for number, value in enumerate(param_range)}
    outcomes = evaluate(replace(study, train_scores=True), candidates, splitter(study), verbose, client, {})
    return _table(outcomes, "train_scores", len(candidates)), _table(outcomes, "test_scores", len(candidates))


@validate_params({"train_sizes": ["array-like"]}, prefer_skip_nested_validation=False)
def learning_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    train_sizes: Any = TRAIN_SIZES,
    cv: Any = None,
    scoring: Any = None,
    exploit_incremental_learning: bool = False,
    n_jobs: int | None = None,
    pre_dispatch: int | str = "all",
    verbose: int = 0,
    shuffle: bool = False,
    random_state: Any = None,
    error_score: float | str = np.nan,
    return_times: bool = False,
    params: dict[str, Any] | None = None,
    client: Any = None,
) -> tuple[NDArray[Any], ...]:
    """scikit-learn's `learning_curve`, with the fits solved in batches.

    Parameters
    ----------
    estimator, X, y, groups, train_sizes, cv, scoring, shuffle, random_state, error_score, return_times, params
        As in scikit-learn.
    exploit_incremental_learning : bool, default=False
        It needs `partial_fit`, which no SVM has, so True hands the whole job to scikit-learn.
    n_jobs, verbose, pre_dispatch, client
        As for `GridSearchCV`.

    Returns
    -------
    train_sizes_abs : ndarray of shape (n_sizes,)
        The numbers of training rows.
    train_scores, test_scores : ndarray of shape (n_sizes, n_splits)
        The scores on each fold's training rows, and on its test rows.
    fit_times, score_times : ndarray of shape (n_sizes, n_splits)
        Only with `return_times`. Each fit then runs by itself, so that its time is its own.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpusvm import SVC
    >>> from gpusvm.model_selection import learning_curve
    >>> X, y = load_iris(return_X_y=True)
    >>> sizes, _, scores = learning_curve(SVC(), X, y, train_sizes=[30, 120], shuffle=True, random_state=0)
    >>> sizes, scores.shape
    (array([ 30, 120]), (2, 5))
    """
    if exploit_incremental_learning:
        return model_selection.learning_curve(**{name: value for name, value in locals().items() if name != "client"})
    scorer = one_scorer(estimator, scoring)
    study, splitter = study_of(estimator, X, y, groups, scorer, cv, n_jobs, params, error_score)
    folds = splitter(study)
    sizes = _translate_train_sizes(train_sizes, folds[0].train.size)
    if shuffle:
        random = check_random_state(random_state)
        folds = [fold._replace(listed_train=random.permutation(fold.train)) for fold in folds]
    splits = [fold._replace(listed_train=fold.train[:size]) for size in sizes for fold in folds]
    outcomes = evaluate(replace(study, train_scores=True, timed=return_times), {0: {}}, splits, verbose, client, {})
    keys = ["train_scores", "test_scores"] + ["fit_time", "score_time"] * return_times
    return sizes, *(_table(outcomes, key, sizes.size) for key in keys)


def _table(outcomes: list[dict[str, Any]], key: str, lines: int) -> NDArray[Any]:
    return np.array([outcome[key] for outcome in outcomes]).reshape(lines, -1)
