"""Fitting a *path* of estimators, which differ only in their penalties and their kernel's parameters, on many folds.

The folds that have one kernel are one wave, and each starts from its solution one step back along the path, which costs
no kernel values. With many folds they start from the solution on all rows instead, and one that holds out no support
vector needs no fit at all. Under a new kernel they start from the nearest solution so far.

Where one step's folds leave a GPU mostly idle, the path is cut into pieces, and a wave takes one step along each.
"""

import copy
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice, zip_longest
from typing import Any, NamedTuple

import numpy as np

from gpusvm.backends.kernel import BY_NAME
from gpusvm.backends.protocol import Counts, Floats, Indices
from gpusvm.estimators.base import BaseSVM
from gpusvm.fitting.assembly import assembled
from gpusvm.fitting.functions import Functions
from gpusvm.fitting.inputs import checked_weights
from gpusvm.fitting.model import install
from gpusvm.fitting.planning import Basis, set_up
from gpusvm.fitting.request import Request, with_guesses
from gpusvm.model_selection.folds import Fold, Folds, Split
from gpusvm.model_selection.starts import Starts, place_of
from gpusvm.solver.formulations import Fit, NoSolutionError, Task
from gpusvm.solver.training import try_training
from gpusvm.solver.waves import Solver

PENALTIES = "C", "nu", "epsilon", "loss", "class_weight"  # These change neither the kernel nor the variables.
KERNEL_PARAMETERS = "gamma", "degree", "coef0"  # These don't change the sums over the columns.
MANY_FOLDS = 20
HELD_VALUES = 1 << 24  # the most values of a fold's functions on its test rows
BLOCK_VALUES = 1 << 19  # kernel values at a time, for those
SUMS_SHARE = 0.55  # of the budget, which leaves room to cache every value in float32


class Fitted(NamedTuple):
    step: int
    fold: int
    estimator: Any  # or its error, or None if it must be fitted by itself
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
                variables = folds.training.request.most_variables(folds.segment)
                setup = set_up(settings, folds.X, folds.segment, variables, weight=folds.training.weight)
                solver, basis = resources.enter_context(setup)
            except ValueError:  # The fault may lie in rows that a fold doesn't train on.
                yield from (Fitted(step, fold.number, None) for step, each in steps.items() for fold in each)
                continue
            shared = None
            if len(kernels) > 1:
                sums = kept.get(basis.device)
                # Those that are kept no longer count as free, so they may not fit the budget a second time.
                room = int(SUMS_SHARE * solver.budget) if sums is None else 2 * sums.nbytes
                if (shared := solver.backend.share_sums(solver.rows, sums, room)) is not None:
                    sums = kept[basis.device] = shared
                if sums is not None:
                    solver = replace(solver, budget=max(solver.budget - sums.nbytes, solver.budget // 3))
            solver = replace(solver, fits=sum(map(len, steps.values())) * fold.variables.size // folds.source.size)
            own = {step: estimators[step] for step in steps}
            yield from _OneKernel(own, folds, solver, basis, starts, shared is not None).fit(steps)


class _Stop(NamedTuple):
    """One step's folds. Both tables go by a fold's number."""

    step: int
    folds: Sequence[Fold]
    previous: dict[int, list[Fit]]  # the fits to start from
    keep: dict[int, list[Fit]] | None  # takes the new ones


class _Stated(NamedTuple):
    stop: _Stop
    fold: Fold
    estimator: BaseSVM
    request: Request
    tasks: int


class _OneKernel:
    def __init__(
        self, estimators: dict[int, BaseSVM], folds: Folds, solver: Solver, basis: Basis, starts: Starts, has_sums: bool
    ) -> None:
        self._estimators = estimators
        self._folds = folds
        self._starts = starts
        self._has_sums = has_sums
        self._solver = solver
        self._basis = basis
        self._count = folds.source.size
        whole = folds.training.request
        self._functions = whole.scheme.functions
        # Each task starts from the same one a step back, so all the steps must bundle alike.
        requests = (whole._replace(formulation=svm._formulation()) for svm in estimators.values())
        self._bundle_size = min(request.bundle_size(self._solver) for request in requests)

    def fit(self, steps: dict[int, list[Fold]]) -> Iterator[Fitted]:
        pieces = np.array_split(list(steps), self._piece_count(steps))
        lasts: list[dict[int, list[Fit]]] = [{} for _ in pieces]
        for one_of_each in zip_longest(*(piece.tolist() for piece in pieces)):
            stops = [
                _Stop(k, steps[k], last, last) for k, last in zip(one_of_each, lasts, strict=True) if k is not None
            ]
            yield from self._fit_wave([self._from_all_rows(s) if len(s.folds) > MANY_FOLDS else s for s in stops])

    def _piece_count(self, steps: dict[int, list[Fold]]) -> int:
        folds = max(steps.values(), key=len)
        solver = self._solver
        problems = solver.backend.side_by_side(solver.rows, folds[0].variables.size, solver.budget)
        return max(1, min(problems // (len(folds) * self._functions), len(steps)))

    def _from_all_rows(self, stop: _Stop) -> _Stop:
        """Fits all the rows, and has each fold start from that."""
        whole = stop.folds[0]._replace(number=-1, split=Split(self._count, np.empty(0, np.int64), None))
        deque(self._fit_wave([stop._replace(folds=[whole])]), maxlen=0)
        previous = {fold.number: stop.previous[-1] for fold in stop.folds if -1 in stop.previous}
        return stop._replace(previous=previous, keep=None)

    def _fit_wave(self, stops: list[_Stop]) -> Iterator[Fitted]:
        waiting: deque[_Stated] = deque()
        refused: list[Fitted] = []
        each_fold = [(stop, fold) for stop in stops for fold in stop.folds]

        def tasks() -> Iterator[Task]:
            for stop, fold in each_fold:
                estimator = _with_inputs_of(fold.seen, self._estimators[stop.step])
                try:
                    request = self._request(estimator, fold.split.train)
                except ValueError as error:
                    refused.append(Fitted(stop.step, fold.number, error))
                    continue
                own = list(request.tasks(fold.variables, bundle_size=self._bundle_size))
                waiting.append(_Stated(stop, fold, estimator, request, len(own)))
                yield from self._started(own, stop, fold)

        results = try_training(self._solver, tasks())
        for first in results:
            stop, fold, estimator, request, count = waiting.popleft()
            step, keep = stop.step, stop.keep
            outcomes = [first, *islice(results, count - 1)]
            fits = [fit for fit in outcomes if isinstance(fit, Fit)]
            try:
                for outcome in outcomes:
                    if isinstance(outcome, NoSolutionError):
                        raise outcome
                functions = request.functions(fits, self._solver)
                self._finish(fold, estimator, request, functions)
            except ValueError as error:
                yield Fitted(step, fold.number, error)
                continue
            if estimator.fit_status_:  # Short of the optimum, the result depends on the start.
                yield Fitted(step, fold.number, None)
                continue
            if keep is not None:  # without its own start, or the whole path would stay in memory
                keep[fold.number] = [fit._replace(task=fit.task._replace(previous=None)) for fit in fits]
                self._starts.note(self._place(step), fold.number, functions.unscaled(), self._folds.source)
            values = self._held_out_values(fits, fold.split.test)
            if values is None and self._has_sums and 0 < fold.split.test.size * self._functions <= HELD_VALUES:
                values = self._from_sums(functions, fold.split.test.astype(np.int32))
            yield Fitted(step, fold.number, estimator, values)
        yield from refused

    def _started(self, tasks: list[Task], stop: _Stop, fold: Fold) -> Iterable[Task]:
        if fits := stop.previous.get(fold.number):
            return (task._replace(previous=fit.solution) for task, fit in zip(tasks, fits, strict=True))
        guess = self._starts.nearest(self._place(stop.step), fold.number, self._functions, self._folds.source)
        return tasks if guess is None else with_guesses(tasks, guess, np.arange(self._functions))

    def _place(self, step: int) -> Floats:
        return place_of(self._estimators[step], self._basis.kernel)

    def _request(self, estimator: BaseSVM, train: Counts) -> Request:
        """Over all the rows, with no weight on the held-out ones. Class weights come from the training rows alone."""
        y = self._folds.y
        whole = self._folds.training.request.targets
        request = estimator._request(
            None if y is None else y[train], checked_weights(whole.sample_weight[train], train.size)
        )
        own = request.targets
        targets = whole._replace(
            sample_weight=np.bincount(train, own.sample_weight, self._count).astype(float),
            weight=np.bincount(train, own.weight, self._count).astype(float),
            class_weight=own.class_weight,
        )
        return request._replace(targets=targets)

    def _finish(self, fold: Fold, estimator: BaseSVM, request: Request, functions: Functions) -> None:
        """Leave the estimator as a fit on the training rows alone would."""
        basis = self._basis
        train = fold.split.train
        training = self._folds.training._replace(request=request)
        if fold.own_gamma and self._folds.X is not training.X:  # The solver's rows are stretched.
            shift = None if basis.shift is None else basis.shift / fold.stretch
            basis = basis._replace(X=training.X, kernel=basis.kernel._replace(gamma=fold.own_gamma), shift=shift)
        model = assembled(estimator, functions, basis, training)
        place = np.empty(self._count, np.int32)
        place[train] = np.arange(train.size)
        model = replace(model, support=place[model.support], shape=(train.size, *model.shape[1:]))
        if estimator.kernel == "precomputed":
            estimator.n_features_in_ = train.size
            model = replace(model, kept_vectors=model.support, shape=(train.size, train.size))
        self._solver.confirm()
        install(estimator, model)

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
            if bound > self._solver.tol * fit.tol_share * np.sqrt(np.count_nonzero(fit.solution.beta)):
                return None
            values[:, k] = fit.values()[place[test]]
        return values

    def _from_sums(self, functions: Functions, test: Indices) -> Floats:
        """In float64, as the model would predict them, but with no pass over the columns."""
        support, coef = functions.support(self._folds.segment)
        algebra = self._solver.backend.algebra(self._solver.rows, 0, np.inf)
        assert algebra is not None
        with closing(algebra):
            blocks = np.array_split(test, min(1 + test.size * support.size // BLOCK_VALUES, test.size))
            sums = [(coef.T @ algebra.values(support, rows, np.float64)).T for rows in blocks]
        return np.vstack(sums) + functions.intercept


def _with_inputs_of(seen: BaseSVM, estimator: BaseSVM) -> BaseSVM:
    """A copy of the estimator that has seen X, with another's parameters."""
    twin = copy.copy(seen)
    twin.__dict__.update(estimator.get_params(deep=False))
    return twin
