"""Many small fits that differ in their labels and their folds, solved as one batch over the same rows.

Such a fit takes less time to solve than to make into an estimator. So only its values on the test rows are kept, and
one estimator answers the scorer for them all. Where gamma is "scale", each value of it has a stretched copy of the
rows.
"""

import copy
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import qr
from sklearn.utils.sparsefuncs import mean_variance_axis

from gpusvm.backends.arrays import to_host
from gpusvm.backends.blas_threads import one_blas_thread
from gpusvm.backends.devices import repeated
from gpusvm.backends.kernel import BY_NAME, Term
from gpusvm.backends.protocol import Algebra, Counts, Floats, Indices, Matrix
from gpusvm.fitting import labels, moments
from gpusvm.fitting.assembly import assembled
from gpusvm.fitting.convexity import has_one_result
from gpusvm.fitting.functions import Functions
from gpusvm.fitting.model import install, with_known_values
from gpusvm.fitting.planning import Basis, set_up
from gpusvm.fitting.request import checked
from gpusvm.model_selection import folds
from gpusvm.model_selection.jobs import Study, fits_as_ours, is_from_sklearn
from gpusvm.model_selection.paths import BLOCK_VALUES
from gpusvm.sklearn_private import _check_method_params, _safe_indexing
from gpusvm.solver.formulations import Fit, Task
from gpusvm.solver.spans import Spans
from gpusvm.solver.training import try_training
from gpusvm.solver.waves import Solver

BATCH_VALUES = 1 << 20  # the most values in a batch's stretched copies of the rows, and the most variables
MOST_STRETCH = 4.0  # A fold that needs more, or less than its inverse, is unlike the others.


class Trial(NamedTuple):
    y: Any
    train: Counts
    test: Counts


class _Stated(NamedTuple):
    trial: int
    first_row: int  # of its copy of the rows
    tasks: list[Task]  # on the solver's rows


def can_batch(study: Study) -> bool:
    svm = study.estimator
    if not (fits_as_ours(svm) and study.shares_work(svm) and is_from_sklearn(study.scorer)):
        return False
    return not (callable(svm.kernel) or hasattr(svm, "predict_proba"))


class Relabelled:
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
        X = self._X if usual == [1.0] else folds.stack([self._X * stretch for stretch in usual])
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
        return (
            1.0 if self._moments is None else folds.stretch_for(self._svm.kernel, self._gamma(train) / self._svm.gamma)
        )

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
        """The rows' numbers stand in for the rows, which the scorer only hands to the model."""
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
