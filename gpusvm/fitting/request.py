"""Checked input, and what an estimator asks of the solver: a scheme's functions, each under one formulation."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_random_state

from gpusvm.backends import arrays
from gpusvm.backends.protocol import Counts, Floats, Indices, Mask, Matrix
from gpusvm.fitting import inputs, probability
from gpusvm.fitting.functions import Functions
from gpusvm.fitting.parameters import CommonParameters
from gpusvm.fitting.schemes import ClassScheme, Scheme, Targets
from gpusvm.fitting.splits import draw_folds
from gpusvm.solver.formulations import Fit, Formulation, NuHinge, Task
from gpusvm.solver.problem import Spans
from gpusvm.solver.training import train
from gpusvm.solver.waves import Solver


class Request(NamedTuple):
    scheme: Scheme
    formulation: Formulation
    targets: Targets
    calibrates: bool = False  # Each function also gets a sigmoid, for probabilities.
    random_state: Any = None  # draws the folds for those

    def most_variables(self, segment: Indices) -> int:
        """In one problem, on rows with these segments."""
        return self.formulation.variables_per_row * self.scheme.most_rows(segment)

    def all_variables(self) -> int:
        """In all the functions' problems."""
        segment = self.targets.segment[self.targets.weight > 0]
        pairs = self.scheme.segments()
        rows = len(pairs) * segment.size if pairs.max() < 0 else pairs.max() * segment.size
        return int(self.formulation.variables_per_row * rows)

    def bundle_size(self, solver: Solver) -> int:
        """How many functions one task may hold."""
        bundles = self.scheme.bundles and self.formulation.bundles and self.scheme.functions > 1
        return solver.bundle_size(self.most_variables(self.targets.segment)) if bundles else 1

    def tasks(self, rows: Indices | None = None, which: Counts | None = None, bundle_size: int = 1) -> Iterator[Task]:
        """By default, all the functions on the rows that have weight."""
        rows = self.targets.weighted_rows() if rows is None else rows
        which = np.arange(self.scheme.functions) if which is None else which
        tasks = self.scheme.tasks(self.formulation, self.targets, rows, which, bundle_size)
        return map(self._with_feasible_nu, tasks) if isinstance(self.formulation, NuHinge) else tasks

    def with_folds(self) -> "Request":
        targets = self.targets
        if targets.fold is not None or not self.calibrates:
            return self
        used = targets.weight > 0
        fold = np.zeros(used.size, np.int32)
        groups = None if targets.groups is None else targets.groups[used]
        fold[used] = draw_folds(probability.FOLDS, targets.segment[used], groups, check_random_state(self.random_state))
        return self._replace(targets=targets._replace(fold=fold))

    def solve(self, solver: Solver, which: Counts | None = None) -> Functions:
        """By default, all the functions."""
        tasks = self.tasks(which=which, bundle_size=self.bundle_size(solver))
        return self.functions(train(solver, tasks), solver)

    def functions(self, fits: Iterable[Fit], solver: Solver) -> Functions:
        """Those of the tasks' fits. The solver fits the folds of their sigmoids."""
        rows = self.targets.segment.size
        if not self.calibrates:
            return Functions.of(zip(fits, repeat(None)), rows)
        targets = self.with_folds().targets
        assert targets.fold is not None
        weight = targets.sample_weight * (targets.weight > 0)
        return Functions.of(probability.calibrated(fits, solver, targets.fold, weight), rows)

    def finished(self, functions: Functions, tol: float) -> Mask:
        return (functions.record.gap <= tol) & ~(self.calibrates & probability.lacks_sigmoid(functions.sigmoid))

    def _with_feasible_nu(self, task: Task) -> Task:
        """Class weights only widen the heavier classes' bounds, so a ν that is feasible without them stays so."""
        scheme = self.scheme
        targets = self.targets
        assert isinstance(task.formulation, NuHinge) and isinstance(scheme, ClassScheme)
        if (targets.class_weight == 1).all() or not task.weight.any():
            return task
        weight = task.weight / scheme.class_weights_in(task, targets).min()
        share = targets.sample_weight[task.row[task.weight > 0]].sum() / weight.sum()
        return task._replace(formulation=replace(task.formulation, counted_share=share), weight=weight)


class Estimator(CommonParameters):
    """What a fit needs of an estimator."""

    _vectors_suffice = False  # see `inputs.vectors_suffice`

    def _formulation(self) -> Formulation:
        raise NotImplementedError

    def _request(self, y: Any, weight: Floats) -> Request:
        """Checks y. A classifier takes note of the classes."""
        raise NotImplementedError


class Training(NamedTuple):
    """Checked input."""

    X: Matrix
    request: Request
    called_on: Any  # X as it was given, if the kernel is a callable

    @property
    def weight(self) -> Floats:
        """The rows' own weights, without their classes'."""
        return self.request.targets.sample_weight


def checked(svm: Estimator, X: Any, y: Any, sample_weight: Any, groups: Any = None) -> Training:
    """The estimator takes note of the columns and the classes."""
    matrix = _training_matrix(svm, X)
    weight = inputs.checked_weights(arrays.to_host(sample_weight), matrix.shape[0])
    request = svm._request(arrays.to_host(y), weight)
    if groups is not None and request.calibrates:
        numbers = inputs.checked_groups(arrays.to_host(groups), weight.size)
        request = request._replace(targets=request.targets._replace(groups=numbers))
    return Training(matrix, request, X if callable(svm.kernel) else None)


def _training_matrix(svm: Estimator, X: Any) -> Matrix:
    if isinstance(X, inputs.RemoteMatrix):
        inputs.checked_matrix(X.first_row, svm, reset=True)
        return X
    if svm.kernel == "precomputed" and (sp.issparse(X) or arrays.is_sparse(X)):
        raise TypeError("Sparse precomputed kernels are not supported.")
    if callable(svm.kernel):
        return inputs.called_values(svm.kernel, X, X)
    X = inputs.checked_matrix(X, svm, reset=True)
    if svm.kernel == "precomputed" and X.shape[0] != X.shape[1]:
        raise ValueError("Precomputed matrix must be a square matrix. Input is a {}x{} matrix.".format(*X.shape))
    return X


def with_guesses(tasks: Iterable[Task], coef: sp.csr_array, which: Counts) -> Iterator[Task]:
    """The tasks, which are these functions, with earlier coefficients for the rows that they share."""
    first = 0
    for task in tasks:
        spans = task.bundle or Spans([task.row.size])
        own = coef[which[first : first + spans.count]]
        first += spans.count
        if spans.count == 1:
            yield task._replace(guess=own.toarray()[0, task.row])
        else:
            yield task._replace(guess=own.sorted_indices()[spans.spread(np.arange(spans.count)), task.row])
