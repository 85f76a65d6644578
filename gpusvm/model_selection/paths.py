"""Fitting a *path* of estimators, which differ only in their penalties and their kernel's parameters, on many folds.

The folds that have one kernel are one wave, and each starts from its solution one step back along the path, which costs
no kernel values. With many folds they start from the solution on all rows instead, and one that holds out no support
vector needs no fit at all. Under a new kernel they start from the nearest solution so far.
"""

import copy
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from gpusvm.backends.kernel import BY_NAME
from gpusvm.backends.protocol import Counts, Floats, Indices
from gpusvm.estimators import fitting
from gpusvm.estimators.base import BaseSVM
from gpusvm.estimators.fitting import Targets
from gpusvm.estimators.functions import Functions
from gpusvm.estimators.model import install
from gpusvm.estimators.planning import Setup, set_up
from gpusvm.model_selection.folds import Fold, Folds
from gpusvm.model_selection.splits import Split
from gpusvm.model_selection.starts import Starts, place_of
from gpusvm.solver.formulations import Fit, NoSolutionError, Task
from gpusvm.solver.training import try_training

PENALTIES = "C", "nu", "epsilon", "loss", "class_weight"  # These change neither the kernel nor the variables.
KERNEL_PARAMETERS = "gamma", "degree", "coef0"  # These don't change the sums over the columns.
MANY_FOLDS = 20
HELD_VALUES, BLOCK_VALUES = 1 << 24, 1 << 19  # of a fold's functions on its test rows, and of the kernel at a time
SUMS_SHARE = 0.55  # of the budget, which leaves room to cache every value in float32


class Fitted(NamedTuple):
    step: int
    fold: int
    estimator: BaseSVM | Exception | None  # None: the fault may lie in rows that this fold doesn't train on
    held_out_values: Floats | None = None  # (test rows, functions), where the solver's last pass has them


def kernel_of(svm: Any, gamma: float | None = None) -> tuple[Any, ...]:
    """The parameters that its kernel uses. `gamma` replaces the estimator's."""
    used = () if callable(svm.kernel) else BY_NAME[svm.kernel].parameters
    return tuple((gamma or svm.gamma) if name == "gamma" else getattr(svm, name) for name in used)


def fit_path(estimators: Sequence[BaseSVM], folds: Folds, starts: Starts) -> Iterator[Fitted]:
    """The estimators have valid parameters, and come in the order in which to fit them."""
    kernels: dict[tuple[Any, ...], dict[int, list[Fold]]] = {}
    for step, svm in enumerate(estimators):
        for fold in folds.each:
            kernels.setdefault(kernel_of(svm, fold.gamma), {}).setdefault(step, []).append(fold)
    kept: dict[str, Any] = {}  # each device's sums
    for steps in kernels.values():
        step, (fold, *_) = next(iter(steps.items()))
        settings = _with_inputs_of(fold.seen, estimators[step])
        settings.gamma = fold.gamma or settings.gamma
        with ExitStack() as resources:
            try:
                solver, basis = resources.enter_context(set_up(settings, folds.X, folds.segment))
            except ValueError:
                yield from (Fitted(step, fold.number, None) for step, own in steps.items() for fold in own)
                continue
            shared = None
            if len(kernels) > 1:
                sums = kept.get(basis.device)
                # Those that are kept no longer count as free, so they may not fit the budget a second time.
                room = int(SUMS_SHARE * solver.budget) if sums is None else 2 * sums.nbytes
                if (shared := solver.backend.share_sums(solver.rows, sums, room)) is not None:
                    kept[basis.device], solver = (
                        shared,
                        replace(solver, budget=max(solver.budget - shared.nbytes, solver.budget // 3)),
                    )
            solver.rows.demand = sum(map(len, steps.values())) * fold.variables.size // folds.source.size
            yield from _OneKernel(estimators, folds, Setup(solver, basis), starts, shared is not None).fit(steps)


class _Stated(NamedTuple):
    fold: Fold
    estimator: BaseSVM
    targets: Targets
    tasks: int


class _OneKernel:
    def __init__(
        self, estimators: Sequence[BaseSVM], folds: Folds, setup: Setup, starts: Starts, has_sums: bool
    ) -> None:
        self._estimators, self._folds, self._starts, self._has_sums = estimators, folds, starts, has_sums
        (self._solver, self._basis), self._count = setup, folds.source.size
        # Each task starts from the same one a step back, so all the steps must bundle alike.
        seen, targets = folds.each[0].seen, folds.training.targets
        self._together = min(
            fitting.bundle_size(_with_inputs_of(seen, svm), self._solver, targets) for svm in estimators
        )
        self._functions = len(fitting.opponents_of(seen, targets))

    def fit(self, steps: dict[int, list[Fold]]) -> Iterator[Fitted]:
        previous: dict[int, list[Fit]] = {}
        for step, folds in steps.items():
            if len(folds) > MANY_FOLDS:
                whole = folds[0]._replace(number=-1, split=Split(self._count, np.empty(0, np.int64), None))
                deque(self._fit_step(step, [whole], previous, previous), maxlen=0)
                yield from self._fit_step(step, folds, {fold.number: previous[-1] for fold in folds if previous}, None)
            else:
                yield from self._fit_step(step, folds, previous, previous)

    def _fit_step(
        self, step: int, folds: Sequence[Fold], previous: dict[int, list[Fit]], keep: dict[int, list[Fit]] | None
    ) -> Iterator[Fitted]:
        waiting: deque[_Stated] = deque()
        refused: list[Fitted] = []
        place = place_of(self._estimators[step], self._basis.kernel)

        def tasks() -> Iterator[Task]:
            for fold in folds:
                estimator = _with_inputs_of(fold.seen, self._estimators[step])
                try:
                    targets = self._targets(estimator, fold.split.train)
                except ValueError as error:
                    refused.append(Fitted(step, fold.number, error))
                    continue
                own = fitting.tasks_of(estimator, targets, fold.variables, self._together)
                waiting.append(_Stated(fold, estimator, targets, len(own)))
                if fits := previous.get(fold.number):
                    yield from (task._replace(previous=fit.solution) for task, fit in zip(own, fits, strict=True))
                elif (
                    near := self._starts.nearest(place, fold.number, self._functions, self._folds.source)
                ) is not None:
                    yield from fitting.guessing(own, near, np.arange(self._functions))
                else:
                    yield from own

        results = try_training(self._solver, tasks())
        for first in results:
            fold, estimator, targets, count = waiting.popleft()
            outcomes = [first, *islice(results, count - 1)]
            fits = [fit for fit in outcomes if isinstance(fit, Fit)]
            try:
                for error in (error for error in outcomes if isinstance(error, NoSolutionError)):
                    raise error
                functions = fitting.summarised(estimator, fits, self._solver, targets)
                self._finish(fold, estimator, functions)
            except ValueError as error:
                yield Fitted(step, fold.number, error)
                continue
            if keep is not None:  # without its own start, or the whole path would stay in memory
                keep[fold.number] = [fit._replace(task=fit.task._replace(previous=None)) for fit in fits]
                self._starts.note(place, fold.number, functions.unscaled(), self._folds.source)
            values = self._held_out_values(fits, fold.split.test)
            if values is None and self._has_sums and 0 < fold.split.test.size * self._functions <= HELD_VALUES:
                values = self._from_sums(functions, fold.split.test.astype(np.int32))
            yield Fitted(step, fold.number, estimator, values)
        yield from refused

    def _targets(self, estimator: BaseSVM, train: Counts) -> Targets:
        """Class weights come from the training rows alone."""
        y, whole = self._folds.y, self._folds.training.targets
        own = fitting.targets_of(estimator, None if y is None else y[train], whole.sample_weight[train], train.size)
        sample_weight, weight = (
            np.bincount(train, w, self._count).astype(float) for w in (own.sample_weight, own.weight)
        )
        return whole._replace(sample_weight=sample_weight, weight=weight)

    def _finish(self, fold: Fold, estimator: BaseSVM, functions: Functions) -> None:
        """Leave the estimator as a fit on the training rows alone would."""
        basis, training, train = self._basis, self._folds.training, fold.split.train
        if fold.own_gamma and self._folds.X is not training.X:  # The solver's rows are stretched.
            shift = None if basis.shift is None else basis.shift / fold.stretch
            basis = basis._replace(X=training.X, kernel=basis.kernel._replace(gamma=fold.own_gamma), shift=shift)
        fitted = fitting.assembled(estimator, functions, basis, training)
        place = np.empty(self._count, np.int32)
        place[train] = np.arange(train.size)
        fitted = replace(fitted, support=place[fitted.support], shape=(train.size, *fitted.shape[1:]))
        if estimator.kernel == "precomputed":
            estimator.n_features_in_, functions_of_fold = train.size, replace(fitted.functions, vectors=fitted.support)
            fitted = replace(fitted, functions=functions_of_fold, shape=(train.size, train.size))
        install(estimator, fitted)
        fitting.warn_unless_converged(estimator)

    def _held_out_values(self, fits: list[Fit], test: Counts) -> Floats | None:
        """None if a function doesn't cover every row, or float32's rounding could show beside `tol`."""
        if not test.size or any(fit.task.row.size < self._count or fit.intercept.size > 1 for fit in fits):
            return None
        values = np.empty((test.size, len(fits)))
        for k, fit in enumerate(fits):
            place = np.empty(self._count, np.int64)
            place[fit.task.row] = np.arange(self._count)
            # The bound adds up every term's worst case. Their roundings are independent, so its root is still generous.
            bound = fit.solution.error.reshape(place.size, -1)[place[test]].max()
            if bound > self._solver.tol * np.sqrt(np.count_nonzero(fit.solution.beta)):
                return None
            values[:, k] = fit.values()[place[test]]
        return values

    def _from_sums(self, functions: Functions, test: Indices) -> Floats:
        """In float64, as the model would predict them, but with no pass over the columns."""
        (support, coef), algebra = (
            functions.support(self._folds.segment),
            self._solver.backend.algebra(self._solver.rows, 0, np.inf),
        )
        assert algebra is not None
        with closing(algebra):
            blocks = np.array_split(test, min(1 + test.size * support.size // BLOCK_VALUES, test.size))
            return (
                np.vstack([(coef.T @ algebra.values(support, rows, np.float64)).T for rows in blocks])
                + functions.intercept
            )


def _with_inputs_of(seen: BaseSVM, estimator: BaseSVM) -> BaseSVM:
    """A copy of the estimator that has seen X, with another's parameters."""
    twin = copy.copy(seen)
    twin.__dict__.update(estimator.get_params(deep=False))
    return twin
