"""The permutation test of a cross-validated score, with many small fits solved as one batch."""

import copy
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.linalg import qr
from sklearn.base import is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.sparsefuncs import mean_variance_axis
from tqdm.auto import tqdm

from gpusvm.backends import moments
from gpusvm.backends.arrays import to_host
from gpusvm.backends.devices import repeated
from gpusvm.backends.kernel import BY_NAME, Term
from gpusvm.backends.protocol import Algebra, Counts, Floats, Indices, Matrix
from gpusvm.backends.threads import one_blas_thread
from gpusvm.fitting import inputs, labels
from gpusvm.fitting.assembly import assembled
from gpusvm.fitting.convexity import has_one_result
from gpusvm.fitting.functions import Functions
from gpusvm.fitting.labels import as_array
from gpusvm.fitting.model import install, with_known_values
from gpusvm.fitting.planning import Basis, set_up
from gpusvm.fitting.request import checked
from gpusvm.model_selection import folds
from gpusvm.model_selection.engine import Outcomes, evaluate
from gpusvm.model_selection.folds import Split
from gpusvm.model_selection.paths import BLOCK_VALUES
from gpusvm.model_selection.study import Study, fits_as_ours, is_from_sklearn
from gpusvm.model_selection.validation import one_scorer, study_of
from gpusvm.sklearn_private import Interval, _check_method_params, _safe_indexing, _shuffle, validate_params
from gpusvm.solver.formulations import Fit, Task
from gpusvm.solver.problem import Spans
from gpusvm.solver.training import try_training
from gpusvm.solver.waves import Solver

Labelling = tuple[Study, list[Split]]
BATCH_VALUES = 1 << 20  # the most values in a batch's stretched copies of the rows, and the most variables
MOST_STRETCH = 4.0  # A fold that needs more, or less than its inverse, is unlike the others.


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
    study, splitter = study_of(estimator, X, y, groups, one_scorer(estimator, scoring), cv, n_jobs, params, "raise")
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
    if _can_batch(study):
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


class Trial(NamedTuple):
    y: Any
    train: Counts
    test: Counts


class _Stated(NamedTuple):
    trial: int
    first_row: int  # of its copy of the rows
    tasks: list[Task]  # on the solver's rows


def _can_batch(study: Study) -> bool:
    svm = study.estimator
    if not (fits_as_ours(svm) and study.shares_work(svm) and is_from_sklearn(study.scorer)):
        return False
    return not (callable(svm.kernel) or hasattr(svm, "predict_proba"))


class Relabelled:
    """Fits that differ in their labels and their folds, over the same rows.

    Such a fit takes less time to solve than to make into an estimator. So only its values on the test rows are kept,
    and one estimator answers the scorer for them all. Where gamma is "scale", each value of it has a stretched copy of
    the rows.
    """

    def __init__(self, study: Study) -> None:
        """Raises ValueError or TypeError if the data as a whole can't be fitted in this way."""
        self._study = study
        self._svm = svm = copy.copy(study.estimator)
        svm.n_jobs = svm.n_jobs if study.n_jobs is None else study.n_jobs
        self._training = checked(svm, study.X, study.y, study.fit_params.get("sample_weight"))
        self._X = X = to_host(self._training.X)
        if not has_one_result(svm, X):
            raise ValueError("The result could depend on the order of the rows.")
        self._moments = None
        if folds.learns_gamma(svm):
            self._moments = _row_moments(X)
            self._X = _narrowed(X, svm.kernel)
            svm.gamma = self._gamma(np.arange(X.shape[0]))
        request = self._training.request
        self._variables = request.most_variables(request.targets.segment)
        copied = 0 if self._moments is None else self._X.size
        self.batch_size = max(BATCH_VALUES // max(copied, self._variables * request.scheme.functions), 1)

    def scores(self, trials: Iterator[Trial]) -> Iterator[float | None]:
        """None for a trial that needs a fit of its own, as to raise its error."""
        while batch := list(islice(trials, self.batch_size)):
            yield from map(repeated(partial(self._scores, batch)).get, range(len(batch)))

    def _scores(self, trials: list[Trial]) -> dict[int, float]:
        scores: dict[int, float] = {}
        count = self._X.shape[0]
        stretches = [self._stretch(trial.train) for trial in trials]
        usual = [stretch for stretch in dict.fromkeys(stretches) if 1 / MOST_STRETCH < stretch < MOST_STRETCH]
        if not usual:
            return scores
        first_rows = {stretch: k * count for k, stretch in enumerate(usual)}
        X = self._X if usual == [1.0] else inputs.stacked([self._X * stretch for stretch in usual])
        with set_up(self._svm, X, np.zeros(X.shape[0], np.int32), self._variables) as (solver, basis):
            solver = replace(solver, fits=len(trials) // len(usual))
            places = ((k, first_rows[stretch]) for k, stretch in enumerate(stretches) if stretch in first_rows)
            stated = [own for k, first in places if (own := self._stated(k, trials[k], first, solver))]
            results = try_training(solver, (task for own in stated for task in own.tasks))
            solved = [(own, list(islice(results, len(own.tasks)))) for own in stated]
            solver.confirm()
            if (algebra := solver.backend.algebra(solver.rows, 0, np.inf)) is None:
                return scores
            model = None
            with closing(algebra):
                for own, outcomes in solved:
                    fits = [fit for fit in outcomes if isinstance(fit, Fit) and _is_certified(fit, solver.tol)]
                    if len(fits) == len(outcomes):
                        model = model or self._model(fits, basis)
                        test = (own.first_row + trials[own.trial].test).astype(np.int32)
                        values = np.hstack([_values(fit, test, solver, algebra) for fit in fits])
                        scores[own.trial] = self._score(model, trials[own.trial], values)
        return scores

    def _gamma(self, rows: Counts) -> float:
        """What "scale" comes to on these rows."""
        assert self._moments is not None
        means, variances = (values[rows] for values in self._moments)
        weight = self._training.weight[rows]
        mean, variance = moments.pooled(means, variances, weight if weight.any() else None)
        scale = BY_NAME[self._svm.kernel].scale(self._training.X.shape[1], mean, variance)
        return 1 / (scale or 1.0)

    def _stretch(self, train: Counts) -> float:
        if self._moments is None:
            return 1.0
        return folds.stretch_for(self._svm.kernel, self._gamma(train) / self._svm.gamma)

    def _stated(self, number: int, trial: Trial, first_row: int, solver: Solver) -> _Stated | None:
        svm = copy.copy(self._svm)
        weight = self._training.weight[trial.train]
        if not (weight.any() and trial.test.size) or np.bincount(trial.train).max() > 1:  # A row may be drawn twice.
            return None
        try:
            request = svm._request(labels.as_array(trial.y)[trial.train], weight)
        except ValueError:
            return None
        if request.scheme != self._training.request.scheme:  # The fold lacks a class.
            return None
        rows = (first_row + trial.train).astype(np.int32)
        tasks = request.tasks(bundle_size=request.bundle_size(solver))
        return _Stated(number, first_row, [task._replace(row=rows[task.row]) for task in tasks])

    def _model(self, fits: list[Fit], basis: Basis) -> Any:
        """Any one trial's estimator. It knows how to read the values of them all."""
        svm = copy.copy(self._svm)
        count = basis.X.shape[0]
        request = self._training.request
        every_copy = request.targets.on_rows(np.arange(count) % self._X.shape[0])
        training = self._training._replace(request=request._replace(targets=every_copy))
        install(svm, assembled(svm, Functions.of(((fit, None) for fit in fits), count), basis, training))
        return svm

    def _score(self, model: Any, trial: Trial, values: Floats) -> float:
        """The scorer gets the rows' numbers in place of the rows, since it only hands them to the model."""
        study = self._study
        rows = trial.test
        y = trial.y[rows] if isinstance(trial.y, np.ndarray) else _safe_indexing(trial.y, rows)
        params = _check_method_params(study.X, study.score_params, rows)
        return study.scorer(with_known_values(model, rows, values), rows, y, **params)


def _is_certified(fit: Fit, tol: float) -> bool:
    return bool((fit.solution.gap <= tol * fit.tol_share).all() and np.isfinite(fit.intercept).all())


def _values(fit: Fit, test: Indices, solver: Solver, algebra: Algebra) -> Floats:
    """In float64, shaped (test rows, the fit's functions)."""
    rows = fit.task.row
    if solver.place is not None:
        rows = solver.place[rows]
        test = solver.place[test]
    spans = fit.task.bundle or Spans([rows.size])
    coef = fit.coefficients()[:, None]
    step = max(BLOCK_VALUES // rows.size, 1)
    blocks = (algebra.values(rows, test[first : first + step], np.float64) for first in range(0, test.size, step))
    return np.vstack([spans.sum(coef * block).T for block in blocks]) + fit.intercept


def _row_moments(X: Matrix) -> tuple[Floats, Floats]:
    if sp.issparse(X):
        return mean_variance_axis(X.astype(np.float64), axis=1)
    return X.mean(axis=1, dtype=np.float64), X.var(axis=1, dtype=np.float64)


def _narrowed(X: Matrix, kernel: str) -> Matrix:
    """Float64 rows with the same kernel values. With Xᵀ = QR, those of Rᵀ have X's dot products in fewer columns."""
    X = X.astype(np.float64)
    description = BY_NAME[kernel]
    if sp.issparse(X) or X.shape[1] <= X.shape[0] or description.term != Term.PRODUCT:
        return X
    if description.shifts:
        X -= X.mean(axis=0)
    with one_blas_thread():
        return np.ascontiguousarray(qr(X.T, overwrite_a=True, mode="r", check_finite=False)[0][: len(X)].T)
