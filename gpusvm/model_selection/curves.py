"""Scores against a parameter, and against the number of training rows."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import model_selection
from sklearn.utils import check_random_state

from gpusvm.model_selection.engine import evaluate
from gpusvm.model_selection.validation import one_scorer, study_of
from gpusvm.sklearn_private import _translate_train_sizes, validate_params

TRAIN_SIZES = tuple(np.linspace(0.1, 1.0, 5).tolist())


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
    study, splitter = study_of(estimator, X, y, groups, scorer, cv, n_jobs, params, error_score, client)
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
    study, splitter = study_of(estimator, X, y, groups, scorer, cv, n_jobs, params, error_score, client)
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
