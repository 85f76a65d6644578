"""From tasks to fits, as one batch."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from gpusvm.backends.protocol import Mask
from gpusvm.solver.formulations import Fit, HardMargin, Hinge, NoSolutionError, NuHinge, Task
from gpusvm.solver.problem import Problem, Solution
from gpusvm.solver.warm import guessed_start, still_solves, warm_started
from gpusvm.solver.waves import Solver


def train(solver: Solver, tasks: Iterable[Task]) -> Iterator[Fit]:
    """The fits in order. The first task that has no solution raises."""
    return cast(Iterator[Fit], _train(solver, tasks, tolerated=()))


def try_training(solver: Solver, tasks: Iterable[Task]) -> Iterator[Fit | NoSolutionError]:
    """As `train`, but a task that has no solution gives its error, and the others go on."""
    return _train(solver, tasks, tolerated=(NoSolutionError,))


def _train(
    solver: Solver, tasks: Iterable[Task], tolerated: tuple[type[NoSolutionError], ...]
) -> Iterator[Fit | NoSolutionError]:
    waiting: deque[Task | NoSolutionError] = deque()

    def problems() -> Iterator[Problem | Solution]:
        for task in map(_solvable, tasks):
            try:
                problem = _problem(task, solver)
            except tolerated as error:
                waiting.append(error)
            else:
                waiting.append(task)
                yield problem

    for solution in solver.solve(problems()):
        while isinstance(task := waiting.popleft(), NoSolutionError):
            yield task
        if solution.timed_out:  # Where nothing has run g is unknown, so there is no intercept.
            unknown = solution.problem.spans.spread(np.isinf(solution.gap) & (solution.steps == 0))
            solution = solution._replace(gradient=np.where(unknown, 0.0, solution.gradient))
        try:
            yield task.formulation.fit(task, solution, solver)
        except tolerated as error:
            yield error
    yield from (error for error in waiting if isinstance(error, NoSolutionError))


def without_rows(fit: Fit, held_out: Mask) -> Task:
    """The same task with these of its rows held out, and ν lowered if it must be."""
    task = fit.task._replace(weight=fit.task.weight * ~held_out, previous=fit.solution)
    if isinstance(task.formulation, NuHinge) and task.weight.any():
        nu = min(task.formulation.nu, task.formulation.largest_nu(task))
        task = task._replace(formulation=replace(task.formulation, nu=nu))
    return task


def _solvable(task: Task) -> Task:
    """With one of its classes weightless a classifier is the constant ±1, which only the hinge can express."""
    if isinstance(task.formulation, HardMargin | NuHinge):
        sides = task.target[task.weight > 0]
        if not ((sides > 0).any() and (sides < 0).any()):
            return task._replace(formulation=Hinge(1.0), previous=None)
    return task


def _problem(task: Task, solver: Solver) -> Problem | Solution:
    """The problem with its start or, if that start already solves it, its solution."""
    problem = task.formulation.problem(task, solver)
    if isinstance(task.formulation, HardMargin):  # it brings its own start
        return problem
    if task.previous is None:
        return problem if task.guess is None else guessed_start(problem, task.guess)
    if task.previous.gap.max() <= solver.tol * problem.tol_share and still_solves(problem, task.previous):
        return task.previous._replace(problem=problem, steps=0 * task.previous.steps)
    return warm_started(problem, task.previous)
