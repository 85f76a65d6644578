"""Fitting a path of estimators, which differ only in their penalties, on many folds of one data set.

The folds are one batch, in which a held-out row is a variable fixed at 0. Each starts from its solution one step
back along the path. With many folds they start from the solution on all rows instead, and one that holds out no support
vector needs no fit at all.
"""

import copy
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from gpusvm.backends.protocol import Counts, Floats, Matrix
from gpusvm.estimators import fitting, labels
from gpusvm.estimators.base import BaseSVM
from gpusvm.estimators.fitting import Targets
from gpusvm.estimators.model import install
from gpusvm.estimators.planning import set_up
from gpusvm.model_selection.splits import Split
from gpusvm.solver.formulations import Fit, NoSolutionError, Task
from gpusvm.solver.training import try_training

# These change neither the kernel nor the variables.
PATH_PARAMETERS = "C", "nu", "epsilon", "loss", "class_weight"
MANY_FOLDS = 20


class Fitted(NamedTuple):
    step: int
    fold: int
    estimator: BaseSVM | Exception
    held_out_values: Floats | None = None  # (test rows, functions), where the solver's last pass has them


class _Fold(NamedTuple):
    number: int
    estimator: BaseSVM
    targets: Targets
    tasks: list[Task]


class Path:
    def __init__(self, estimators: Sequence[BaseSVM], X: Matrix, y: Any, sample_weight: Any) -> None:
        """The estimators have valid parameters, and come in the order in which to fit them."""
        first = copy.copy(estimators[0])
        if hasattr(first, "class_weight"):
            first.class_weight = None
        self._training = X, self._whole, _ = fitting.checked(first, X, y, sample_weight)
        self._estimators = [_with_inputs_of(first, estimator) for estimator in estimators]
        self._y, self._weight = labels.as_array(y), self._whole.sample_weight
        self._all_rows, self._resources = np.arange(X.shape[0], dtype=np.int32), ExitStack()
        self._setup = self._resources.enter_context(set_up(first, X, self._whole.segment))
        # Each task starts from the same one a step back, so all the steps must bundle alike.
        self._together = min(
            fitting.bundle_size(estimator, self._setup.solver, self._whole) for estimator in self._estimators
        )

    def close(self) -> None:
        self._resources.close()

    def can_hold_out(self, split: Split) -> bool:
        """A fold that lacks a class is a different model, with other pairs."""
        segment = self._whole.segment
        return np.count_nonzero(np.bincount(segment[split.train])) == segment.max() + 1

    def fit_whole(self) -> Iterator[Fitted]:
        return self.fit([Split(self._all_rows.size, np.empty(0, np.int64), None)])

    def fit(self, splits: Sequence[Split]) -> Iterator[Fitted]:
        previous: dict[int, list[Fit]] = {}
        self._setup.solver.rows.demand = len(self._estimators) * len(splits)
        for step in range(len(self._estimators)):
            starts = previous
            if len(splits) > MANY_FOLDS:
                whole = Split(self._all_rows.size, np.empty(0, np.int64), None)
                deque(self._fit_step(step, [whole], previous, previous), maxlen=0)
                starts = dict.fromkeys(range(len(splits)), previous[0]) if previous else {}
            yield from self._fit_step(step, splits, starts, previous if starts is previous else None)

    def _fit_step(
        self, step: int, splits: Sequence[Split], starts: dict[int, list[Fit]], keep: dict[int, list[Fit]] | None
    ) -> Iterator[Fitted]:
        waiting: deque[_Fold] = deque()
        refused: list[Fitted] = []

        def tasks() -> Iterator[Task]:
            for number, split in enumerate(splits):
                try:
                    fold = self._fold(step, number, split)
                except ValueError as error:
                    refused.append(Fitted(step, number, error))
                    continue
                waiting.append(fold)
                for k, task in enumerate(fold.tasks):
                    yield task._replace(previous=starts[number][k].solution) if number in starts else task

        results = try_training(self._setup.solver, tasks())
        for first in results:
            fold = waiting.popleft()
            outcomes = [first, *islice(results, len(fold.tasks) - 1)]
            fits = [fit for fit in outcomes if isinstance(fit, Fit)]
            try:
                for error in (error for error in outcomes if isinstance(error, NoSolutionError)):
                    raise error
                self._finish(fold, fits, splits[fold.number].train)
            except ValueError as error:
                yield Fitted(step, fold.number, error)
                continue
            if keep is not None:  # without its own start, or the whole path would stay in memory
                keep[fold.number] = [fit._replace(task=fit.task._replace(previous=None)) for fit in fits]
            yield Fitted(step, fold.number, fold.estimator, self._held_out_values(fits, splits[fold.number].test))
        yield from refused

    def _fold(self, step: int, number: int, split: Split) -> _Fold:
        """Class weights come from the training rows alone."""
        estimator, train = copy.copy(self._estimators[step]), split.train
        own = fitting.targets_of(
            estimator, None if self._y is None else self._y[train], self._weight[train], train.size
        )
        sample_weight, weight = (
            np.bincount(train, w, self._all_rows.size).astype(float) for w in (own.sample_weight, own.weight)
        )
        targets = self._whole._replace(sample_weight=sample_weight, weight=weight)
        return _Fold(number, estimator, targets, fitting.tasks_of(estimator, targets, self._all_rows, self._together))

    def _finish(self, fold: _Fold, fits: list[Fit], train: Counts) -> None:
        """Leave the estimator as a fit on the training rows alone would."""
        estimator = fold.estimator
        functions = fitting.summarised(estimator, fits, self._setup.solver, fold.targets)
        fitted = fitting.assembled(estimator, functions, self._setup, self._training)
        place = np.empty(self._all_rows.size, np.int32)
        place[train] = np.arange(train.size)
        fitted = replace(fitted, support=place[fitted.support], shape=(train.size, *fitted.shape[1:]))
        if estimator.kernel == "precomputed":
            estimator.n_features_in_, functions_of_fold = train.size, replace(fitted.functions, vectors=fitted.support)
            fitted = replace(fitted, functions=functions_of_fold, shape=(train.size, train.size))
        install(estimator, fitted)
        fitting.warn_unless_converged(estimator)

    def _held_out_values(self, fits: list[Fit], test: Counts) -> Floats | None:
        """None if a function doesn't cover every row, or float32's rounding could show beside `tol`."""
        if not test.size or any(fit.task.row.size < self._all_rows.size or fit.intercept.size > 1 for fit in fits):
            return None
        values = np.empty((test.size, len(fits)))
        for k, fit in enumerate(fits):
            place = np.empty_like(self._all_rows)
            place[fit.task.row] = self._all_rows
            # The bound adds up every term's worst case. Their roundings are independent, so its root is still generous.
            bound = fit.solution.error.reshape(place.size, -1)[place[test]].max()
            if bound > self._setup.solver.tol * np.sqrt(np.count_nonzero(fit.solution.beta)):
                return None
            values[:, k] = fit.values()[place[test]]
        return values


def _with_inputs_of(first: BaseSVM, estimator: BaseSVM) -> BaseSVM:
    """A copy of the first estimator, which has seen X, with another's parameters."""
    twin = copy.copy(first)
    twin.__dict__.update(estimator.get_params(deep=False))
    return twin
