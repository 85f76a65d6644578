"""The permutation test of a cross-validated score."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.utils import check_random_state
from tqdm.auto import tqdm

from gpusvm.backends.arrays import to_host
from gpusvm.fitting.labels import as_array
from gpusvm.model_selection.engine import Outcomes, evaluate
from gpusvm.model_selection.jobs import Study, fits_as_ours
from gpusvm.model_selection.relabelled import Relabelled, Trial, can_batch
from gpusvm.model_selection.splits import Split
from gpusvm.model_selection.validation import one_scorer, study_of
from gpusvm.sklearn_private import Interval, _shuffle, validate_params

Labelling = tuple[Study, list[Split]]


@validate_params(
    {"n_permutations": [Interval(Integral, 1, None, closed="left")]},
    prefer_skip_nested_validation=False,
)
def permutation_test_score(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    cv: Any = None,
    n_permutations: int = 100,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: int = 0,
    scoring: Any = None,
    params: dict[str, Any] | None = None,
) -> tuple[float, NDArray[Any], float]:
    """scikit-learn's `permutation_test_score`, with the fits of many permutations solved as one batch.

    Parameters
    ----------
    estimator, X, y, groups, cv, n_permutations, random_state, scoring, params
        As in scikit-learn. The same `random_state` draws the same permutations.
    n_jobs, verbose
        As for `GridSearchCV`.

    Returns
    -------
    score : float
        The mean score of the folds, with the true labels.
    permutation_scores : ndarray of shape (n_permutations,)
        The same for each permutation of the labels.
    pvalue : float
        The share of the labellings, the true one among them, that score at least as well as the true one. Those
        whose score is NaN don't count, and it is NaN if the true one's is.

    Raises
    ------
    ValueError
        If no permutation can move a label, as when each group has only one.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpusvm import SVC
    >>> from gpusvm.model_selection import permutation_test_score
    >>> score, _, pvalue = permutation_test_score(SVC(), *load_iris(return_X_y=True), n_permutations=19)
    >>> round(float(score), 2), float(pvalue)
    (0.97, 0.05)
    """
    if y is None:
        raise ValueError("A permutation test needs y, whose rows it permutes.")
    if scoring == "accuracy" and fits_as_ours(estimator) and is_classifier(estimator) and not params:
        scoring = None  # `score` gives the same, and scikit-learn's scorer takes longer than a small fit.
    study, splitter = study_of(
        estimator, X, y, groups, one_scorer(estimator, scoring), cv, n_jobs, params, "raise", None
    )
    random = check_random_state(random_state)
    groups = None if groups is None else np.asarray(to_host(groups))
    _require_movable(as_array(study.y), groups)
    shuffled = (replace(study, y=_shuffle(study.y, groups, random)) for _ in range(n_permutations))
    labellings = ((own, splitter(own)) for own in chain([study], shuffled))
    scores = np.array(list(tqdm(_mean_scores(study, labellings), total=n_permutations + 1, disable=not verbose)))
    pvalue = np.nan if np.isnan(scores[0]) else np.mean(scores[~np.isnan(scores)] >= scores[0])
    return scores[0], scores[1:], pvalue


def _require_movable(y: NDArray[Any], groups: NDArray[Any] | None) -> None:
    """Labels are permuted within each group."""
    if groups is None:
        if (y == y[0]).all():
            raise ValueError("No permutation can move a label, since all the rows have the same one.")
        return
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    if (y == y[first[group]]).all():
        raise ValueError(
            "No permutation can move a label: labels are permuted within each group, and each group has only one. "
            "Give each group a single row, such as the mean of its rows, and leave out groups."
        )


def _mean_scores(study: Study, labellings: Iterator[Labelling]) -> Iterator[float]:
    batch = None
    if can_batch(study):
        with suppress(ValueError, TypeError):  # The fits will say what is wrong, if anything is.
            batch = Relabelled(study)
    for first in labellings:
        folds = max(len(first[1]), 1)
        some = [first, *islice(labellings, max(batch.batch_size // folds - 1, 0) if batch else 0)]
        trials = (Trial(own.y, split.train, split.test) for own, splits in some for split in splits)
        scores = batch.scores(trials) if batch else iter(())
        for own, splits in some:
            found = {(0, k): score for k, score in zip(range(len(splits)), scores, strict=False) if score is not None}
            done: Outcomes = {key: {"test_scores": score, "fit_error": None} for key, score in found.items()}
            outcomes = list(done.values())
            if not splits or len(done) < len(splits):
                outcomes = evaluate(own, {0: {}}, splits, 0, None, done)
            yield float(np.mean([outcome["test_scores"] for outcome in outcomes]))
