"""Planning a fit's memory, and making its solver."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from functools import partial
from traceback import clear_frames
from typing import Any, NamedTuple

import numpy as np

from gpusvm.backends.arrays import is_device_array, taken
from gpusvm.backends.cells import find_cells
from gpusvm.backends.devices import backend_for_fit, backend_for_values, choose_backend, falling_back
from gpusvm.backends.host_memory import free_bytes
from gpusvm.backends.kernel import Kernel, Kind
from gpusvm.backends.protocol import Backend, Floats, Indices, Matrix, Rows
from gpusvm.backends.rules import WHOLE_SET
from gpusvm.fitting import inputs
from gpusvm.fitting.audit import Audit
from gpusvm.fitting.convexity import has_one_result
from gpusvm.fitting.host_rows import LEAST_ROWS, HostRows, rows_that_fit
from gpusvm.fitting.parameters import CommonParameters
from gpusvm.fitting.request import Training
from gpusvm.solver.blocks import BlockSolver
from gpusvm.solver.control import Control
from gpusvm.solver.problem import Problem, Solution
from gpusvm.solver.stages import FLOAT64_ROWS
from gpusvm.solver.waves import Solver

THREADS_SHARE = 0.5  # of what is free beyond one thread's needs, the most for the others' buffers
COPY_SHARE = 0.6  # of what is free beyond the least that a fit needs, for working copies of X
BUDGET_SHARE = 0.9  # of what is left then, the most that the budget may be
# Asking what memory is free takes longer than a fit with so few values and rows, so it assumes these bytes.
SMALL_VALUES = 100_000
SMALL_ROWS = 1000
SMALL_FREE = 1 << 29
LINEAR_ROWS = 500_000  # beyond these a dual solver is the wrong tool for the linear kernel


class Basis(NamedTuple):
    """What a model takes from its fit, besides its functions."""

    X: Matrix
    kernel: Kernel
    shift: Floats | None
    device: str


@contextmanager
def set_up(
    settings: CommonParameters,
    X: Matrix,
    segment: Indices,
    variables: int,
    control: Control | None = None,
    weight: Floats | None = None,
) -> Iterator[tuple[Solver, Basis]]:
    """`variables` is the most in one problem, and `weight` is how much each row counts for gamma and the shift.

    However the block ends, the device's memory is given back.
    """
    kind = inputs.kind_of(settings.kernel)
    count = X.shape[0]
    if kind == Kind.LINEAR and count > LINEAR_ROWS:
        warnings.warn(
            f"With the linear kernel and {count:,} rows, a primal solver such as scikit-learn's LinearSVC, LinearSVR "
            "or SGDClassifier is far quicker: its time grows with the rows, and this one's with their square.",
            stacklevel=8,
        )

    def numpy_agrees() -> bool:
        """Whether NumPy would give the compiled code's model: it takes the same steps, or the steps don't matter."""
        return (variables <= WHOLE_SET and count <= FLOAT64_ROWS) or has_one_result(settings, X)

    allowed = 2**20 * (settings.cache_size or np.inf)
    backend = backend_for_fit(settings.device, settings.n_jobs, X, Kernel(kind), allowed, numpy_agrees)
    try:
        with falling_back(settings.device, backend):
            X = inputs.for_backend(X, backend)
            try:
                solver, shift = _solver_with_rows(settings, X, weight, segment, variables, backend)
            except MemoryError as error:
                clear_frames(error.__traceback__)  # They hold memory on the device.
                if not (capacity := _block_capacity(kind, X, backend)):
                    raise
                kernel, shift = inputs.describe_kernel(X, settings, weight)
                solve = partial(solved_alone, with_kernel(settings, kernel).set_params(device=backend.name))
                far_rows = HostRows(X, kernel, shift, backend, capacity, solve)
                solver = BlockSolver(backend, far_rows, segment, 0, *limits_of(settings))
            with closing(solver.rows) as rows:
                audit = None if backend.on_host else Audit(X, rows, shift, settings.tol, backend.name)
                solver = replace(solver, control=control or Control(), audit=audit)
                try:
                    yield solver, Basis(X, rows.kernel, shift, backend.name)
                finally:  # A wrong solution may be the cause of another error.
                    solver.confirm()
    finally:
        backend.release()


def planned(
    svm: CommonParameters, training: Training, control: Control
) -> AbstractContextManager[tuple[Solver, Basis]]:
    """`set_up` for all the training rows."""
    segment = training.request.targets.segment
    return set_up(svm, training.X, segment, training.request.most_variables(segment), control, training.weight)


def basis_of(settings: CommonParameters, X: Matrix, weight: Floats) -> Basis:
    """What a fit on X would find. It is found where X is, with nothing set up."""
    device = settings.device if is_device_array(X) else "cpu"
    backend = backend_for_values(device, settings.n_jobs, X, Kernel(Kind.LINEAR), 0)
    X = inputs.for_backend(X, backend)
    return Basis(X, *inputs.describe_kernel(X, settings, weight), backend.name)


def with_kernel(settings: CommonParameters, kernel: Kernel) -> Any:
    """An unfitted estimator that has this kernel on any of the rows."""
    return type(settings)(
        **settings.get_params(deep=False) | {"kernel": kernel.kind.name.lower(), "gamma": kernel.gamma}
    )


def limits_of(settings: CommonParameters) -> tuple[float, int | None, bool]:
    """A `Solver`'s tol, max_steps and shrinking."""
    return settings.tol, None if settings.max_iter == -1 else min(settings.max_iter, 2**62), settings.shrinking


def solved_alone(
    settings: CommonParameters, X: Matrix, problem: Problem, tol: float, max_steps: int | None, control: Control
) -> tuple[Solution, bool]:
    """See `FarRows.solved`."""
    with set_up(settings, X, np.zeros(X.shape[0], np.int32), problem.row.size, control) as (solver, _):
        solution = next(replace(solver, tol=tol, max_steps=max_steps).solve([problem]))
        return solution, getattr(solver.rows, "cells", None) is not None


def _solver_with_rows(
    settings: CommonParameters, X: Matrix, weight: Floats | None, segment: Indices, variables: int, backend: Backend
) -> tuple[Solver, Floats | None]:
    """With the shift."""
    backend, budget, room = _divide_memory(settings, X, backend, variables)

    def prepared(staged: Matrix) -> tuple[Rows, Floats | None, Indices | None]:
        """The rows, their shift and, if they are sorted into cells, where each has gone."""
        kernel, shift = inputs.describe_kernel(staged, settings, weight)
        found = find_cells(X, kernel) if backend.uses_cells and _may_sort(X, backend, room) else None
        if found is None:
            return inputs.prepared_rows(staged, backend, kernel, shift, room), shift, None
        order, cells = found
        left = room - inputs.bytes_of(X) * backend.on_host
        rows = inputs.prepared_rows(taken(staged, order), backend, kernel, shift, left, cells)
        return rows, shift, order.argsort().astype(np.int32)

    rows, shift, place = backend.staged(X, room, prepared)
    if not backend.on_host:  # Expanded rows may take far more than the plan allowed for.
        budget = min(budget, int(BUDGET_SHARE * backend.free_bytes()))
    first = backend.first_copies(rows, segment * (place is None))  # Cells pay no heed to segments.
    if first is not None:  # Equal rows take the place of the first of them.
        place = first if place is None else first[place]
    return Solver(backend, rows, segment, budget, *limits_of(settings), place=place), shift


def _may_sort(X: Matrix, backend: Backend, room: int) -> bool:
    """Whether the host has room for X in the order of its cells."""
    return inputs.bytes_of(X) <= (room if backend.on_host or inputs.is_mapped(X) else free_bytes() // 2)


def _block_capacity(kind: Kind, X: Matrix, backend: Backend) -> int:
    """The rows of a block, or 0 if blocks are no cure."""
    if backend.on_host or is_device_array(X):
        return 0
    backend.release()
    capacity = rows_that_fit(backend, X, X.shape[0] * 7 // 8, is_square=kind == Kind.PRECOMPUTED)
    return capacity if capacity >= LEAST_ROWS else 0


def _divide_memory(settings: CommonParameters, X: Matrix, backend: Backend, variables: int) -> tuple[Backend, int, int]:
    """The back end with the threads that fit, the bytes for the cache and the problems, and those for copies of X."""
    small = backend.on_host and X.size <= SMALL_VALUES and X.shape[0] <= SMALL_ROWS
    free = SMALL_FREE if small else backend.free_bytes()
    for_problem = backend.problem_bytes(variables)
    if not small:
        backend = _with_threads_that_fit(backend, X, free - for_problem)
    for_rows = backend.least_bytes(X)
    if for_rows + for_problem > free and not small:
        raise MemoryError(
            f"This fit needs at least {(for_rows + for_problem) / 2**20:,.1f} MB on {backend.name}, "
            f"but {free / 2**20:,.1f} MB are free. Use fewer rows, or another device."
        )
    room = COPY_SHARE * (free - for_rows - for_problem)
    budget = backend.memory_share * free if settings.cache_size is None else settings.cache_size * 2**20
    budget = min(budget, BUDGET_SHARE * (free - for_rows - min(room, 3 * inputs.bytes_of(X))))
    # Whoever maps a file wants it left there, so its copies must fit the budget too.
    return backend, int(budget), int(min(room, budget) if inputs.is_mapped(X) and backend.on_host else room)


def _with_threads_that_fit(backend: Backend, X: Matrix, free: int) -> Backend:
    """Each of the CPU's threads has buffers of its own. Their number never changes a result."""
    threads = getattr(backend, "threads", 1)
    if threads == 1:
        return backend
    for_one = choose_backend("cpu", 1).least_bytes(X)
    for_each_other = (backend.least_bytes(X) - for_one) / (threads - 1)
    others = int(THREADS_SHARE * max(free - for_one, 0) / max(for_each_other, 1))
    return choose_backend("cpu", min(threads, 1 + others))
