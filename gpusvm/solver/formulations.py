"""Each model as an adapter: it states a `Task` as a `Problem`, and reads a decision function from the `Solution`."""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from gpusvm.backends.protocol import Floats, Indices
from gpusvm.messages import argument
from gpusvm.solver.problem import Anchor, Problem, Solution, Spans, exceeds_norm_limit
from gpusvm.solver.warm import warm_started
from gpusvm.solver.waves import Solver

# Hulls that are closer than this share of the rows' size in feature space are taken to touch.
LEAST_DISTANCE = 1e-5
# A tube with no slack is taken not to exist if ‖w‖ times the rows' size must be this many times the range of y.
STEEPEST_TUBE = 1e5
# A margin is known once it is this many times the gap.
RESOLUTION = 10
# SMO nears a vanishing margin ever more slowly, so by default it gets only so many more steps to find one.
RESOLVING_STEPS = 3_000_000
RESOLVING_STEPS_PER_VARIABLE = 1_000
# Of Σ|β|·max|K|: more than float64's error in a decision value.
ROUNDING = 2.0**-36
# Of the largest |y|: a regression's goal stays above this, which float64 can resolve.
FINEST_GOAL = 1e-12


class NoSolutionError(ValueError):
    """These data have no model with these parameters."""


class Task(NamedTuple):
    """One decision function to be found or, where the formulation `bundles`, several small ones."""

    formulation: "Formulation"
    row: Indices
    target: Floats  # ±1 for two classes
    weight: Floats  # a row of weight 0 is held out: it gets a decision value, and has no other part
    previous: Solution | None = None  # over the same variables, to start from
    guess: Floats | None = None  # or else a coefficient for each row, of any origin
    bundle: Spans | None = None


class Fit(NamedTuple):
    """f(x) = scale·Σ βᵢK(xᵢ, x) + intercept, with an intercept and an objective for each of the task's functions."""

    task: Task
    solution: Solution
    intercept: Floats
    dual_objective: Floats
    scale: float = 1.0
    epsilon: float = 0.0  # the half-width of a regression's tube
    tol_share: float = 1.0  # of `tol`, that the gap must be within for the fit to count as converged

    def coefficients(self) -> Floats:
        """One for each of the task's rows."""
        return self.scale * self.solution.beta.reshape(self.task.row.size, -1).sum(axis=1)

    def values(self) -> Floats:
        """f on the task's rows, from the solver's last pass."""
        values = self.scale * self.solution.product() + self.solution.problem.spans.spread(self.intercept)
        return values.reshape(self.task.row.size, -1)[:, 0]


class Formulation:
    bundles: ClassVar[bool] = False  # whether it can state many functions as one problem
    variables_per_row: ClassVar[int] = 1

    def problem(self, task: Task, solver: Solver) -> Problem:
        raise NotImplementedError

    def fit(self, task: Task, solution: Solution, solver: Solver) -> Fit:
        return Fit(task, solution, solution.level(), solution.objective)


@dataclass(frozen=True)
class Hinge(Formulation):
    """Minimise ½‖w‖² + C Σ ξᵢ (Cortes and Vapnik, 1995)."""

    bundles = True
    C: float

    def problem(self, task: Task, solver: Solver) -> Problem:
        return Problem(task.row, task.target, *_signed_box(task.target, self.C * task.weight), bundle=task.bundle)


@dataclass(frozen=True)
class SquaredHinge(Formulation):
    """Minimise ½‖w‖² + C Σ ξᵢ²: a hard margin under the kernel K + 1/(2C)."""

    C: float

    def problem(self, task: Task, solver: Solver) -> Problem:
        diagonal = np.divide(0.5 / self.C, task.weight, out=np.zeros(task.row.size), where=task.weight > 0)
        # Under a positive semi-definite kernel, ½‖w‖² is at most the cost of w = 0.
        box = _signed_box(task.target, _unbounded(task.weight))
        limit = 2 * np.sqrt(2 * self.C * task.weight.sum())
        return Problem(task.row, task.target, *box, diagonal, norm_limit=float(limit))

    def fit(self, task: Task, solution: Solution, solver: Solver) -> Fit:
        if _diverged(solution, solver):
            raise NoSolutionError(
                "With squared slack the coefficients grow without bound, since the kernel is not positive "
                "semi-definite on these data. Use loss='hinge' or another kernel, or lower C."
            )
        return super().fit(task, solution, solver)


@dataclass(frozen=True)
class HardMargin(Formulation):
    """Minimise ½‖w‖² with no slack.

    The dual is unbounded if the classes overlap, so the nearest points of their convex hulls are found first
    (Bennett and Bredensteiner, 2000). That problem always ends, and its solution, scaled, is the start.
    """

    def problem(self, task: Task, solver: Solver) -> Problem:
        sign = task.target
        box = _signed_box(task.target, _unbounded(task.weight))
        corners = _two_sided_start(sign, np.sign(task.weight), 1.0)
        if task.guess is not None and (guess := np.clip(task.guess, *box)).min() < 0 < guess.max():
            corners = guess / np.where(sign > 0, guess[sign > 0].sum(), -guess[sign < 0].sum())
        nearest = next(solver.solve([Problem(task.row, 0.0, *box, group=sign < 0, start=corners)]))
        nearest, margin = _resolve_margin(nearest, solver)
        if not margin or (margin < RESOLUTION * nearest.gap and solver.max_steps is None and not nearest.timed_out):
            raise NoSolutionError(
                "C=inf asks for a hard margin, but the classes are not separable under this kernel: their hulls "
                "overlap, or are too close to be told apart. Use a finite C, or scale the data."
            )
        return Problem(task.row, sign, *box, start=nearest.beta / margin)


@dataclass(frozen=True)
class NuHinge(Formulation):
    """Minimise ½‖w‖² − νnρ + Σ ξᵢ (Schölkopf et al., 2000), then divide by ρ to put the margins at ±1."""

    nu: float
    counted_share: float = 1.0  # of the rows' weight, that n stands for

    def largest_nu(self, task: Task) -> float:
        return float(1 - abs(task.weight @ task.target) / task.weight.sum()) / self.counted_share

    def problem(self, task: Task, solver: Solver) -> Problem:
        if self.nu > self.largest_nu(task) * (1 + 1e-12):
            raise NoSolutionError(
                f"specified nu is infeasible: for two classes of these sizes it must be in (0, "
                f"{self.largest_nu(task):.6g}], twice the smaller one's share of their weight, but it is {self.nu:g}."
            )
        start = _two_sided_start(task.target, task.weight, self.nu * self.counted_share * task.weight.sum() / 2)
        return Problem(task.row, 0.0, *_signed_box(task.target, task.weight), group=task.target < 0, start=start)

    def fit(self, task: Task, solution: Solution, solver: Solver) -> Fit:
        solution, margin = _resolve_margin(solution, solver)
        if not margin:
            raise NoSolutionError(
                argument("nu", self.nu)
                + " leaves no margin: the classes overlap too much for it. The feasible range starts "
                f"above {self.nu:g} and ends at {min(self.largest_nu(task), 1):.6g}; raise nu, or use SVC."
            )
        # The objective is that of the equivalent C-SVC, whose C is 1/ρ.
        objective = np.abs(solution.beta).sum() / margin + solution.objective / margin**2
        return Fit(task, solution, (solution.level(False) + solution.level(True)) / 2 / margin, objective, 1 / margin)


@dataclass(frozen=True)
class Tube(Formulation):
    """ε-regression: minimise ½‖w‖² + C Σ max(0, |yᵢ − f(xᵢ)| − ε). A row has a variable for each side of the tube."""

    variables_per_row = 2
    C: float
    epsilon: float

    def problem(self, task: Task, solver: Solver) -> Problem:
        side = np.tile([1.0, -1.0], task.row.size)
        bound = self.C * task.weight if np.isfinite(self.C) else _unbounded(task.weight)
        linear = task.target.repeat(2) - self.epsilon * side
        box = _signed_box(side, bound.repeat(2))
        problem = Problem(task.row.repeat(2), linear, *box, tol_share=_target_unit(task, solver))
        if np.isfinite(self.C):
            return problem
        size = np.sqrt(solver.rows.kernel.largest_value(solver.rows.largest_norm)) or 1.0
        return problem._replace(norm_limit=float(STEEPEST_TUBE * np.ptp(task.target) / size))

    def fit(self, task: Task, solution: Solution, solver: Solver) -> Fit:
        if _diverged(solution, solver):
            raise NoSolutionError(
                "C=inf asks for a tube with no slack, but under this kernel no function of moderate norm is within "
                + argument("epsilon", self.epsilon)
                + " of every y. Use a finite C, raise epsilon, or scale the data."
            )
        return super().fit(task, solution, solver)._replace(epsilon=self.epsilon, tol_share=solution.problem.tol_share)


@dataclass(frozen=True)
class NuTube(Formulation):
    """ν-regression: ε becomes a variable, at a price of Cνn."""

    variables_per_row = 2
    C: float
    nu: float

    def problem(self, task: Task, solver: Solver) -> Problem:
        side = np.tile([1.0, -1.0], task.row.size)
        bound = (self.C * task.weight).repeat(2)
        linear = task.target.repeat(2)
        start = _two_sided_start(side, bound, self.nu * bound.sum() / 4)
        anchor = Anchor(start, linear, np.zeros(side.size))  # a row's two coefficients cancel
        problem = Problem(task.row.repeat(2), linear, *_signed_box(side, bound), 0.0, side < 0, start, anchor)
        return problem._replace(tol_share=_target_unit(task, solver))

    def fit(self, task: Task, solution: Solution, solver: Solver) -> Fit:
        above, below = solution.level(False), solution.level(True)
        fit = Fit(task, solution, (above + below) / 2, solution.objective, tol_share=solution.problem.tol_share)
        return fit._replace(epsilon=max((above - below).item() / 2, 0.0))


@dataclass(frozen=True)
class OneClass(Formulation):
    """Separate the rows from the origin: minimise ½‖w‖² − νnρ + Σ ξᵢ (Schölkopf et al., 2001)."""

    nu: float

    def problem(self, task: Task, solver: Solver) -> Problem:
        # The decision values are about ρ in size, which is at least ν·weight·K(x, x) where no kernel value is negative.
        # `tol` must not dwarf that, and it must leave room for `fit` to move the boundary.
        total = self.nu * task.weight.sum()
        largest = solver.rows.kernel.largest_value(solver.rows.largest_norm) or 1.0
        least_rho = total / np.count_nonzero(task.weight) * largest
        share = min(min(total * largest, 1) / 4, least_rho / RESOLUTION / solver.tol)
        return Problem(task.row, 0.0, 0.0, task.weight, start=_fill(task.weight, total), tol_share=share)

    def fit(self, task: Task, solution: Solution, solver: Solver) -> Fit:
        """f is the intercept less g. Only the rows at their upper bound may be outliers, as their share is at most ν.

        So the boundary goes just outside all the others, by more than a prediction's rounding.
        """
        level = solution.level()
        size = solution.beta.sum() * solver.rows.kernel.largest_value(solver.rows.largest_norm)
        top = solution.gradient.max(where=solution.beta < solution.problem.upper, initial=-np.inf)
        clear = top + max(min(ROUNDING * size, solver.tol / 4), 1e-300)
        return Fit(task, solution, np.clip(clear, level, level + solver.tol), solution.objective)


def _target_unit(task: Task, solver: Solver) -> float:
    """The gap is in y's unit. Where y's standard deviation is under 1, `tol` is taken as a share of that."""
    y, weight = task.target[task.weight > 0], task.weight[task.weight > 0]
    if not y.size or not np.ptp(y):
        return 1.0
    size = np.abs(y).max()  # Squares in this unit neither overflow nor vanish.
    deviations = y / size - np.average(y / size, weights=weight)
    spread = np.sqrt(np.average(deviations**2, weights=weight))
    return float(min(size * max(spread, FINEST_GOAL / solver.tol), 1))


def _signed_box(sign: Floats, bound: Floats) -> tuple[Floats, Floats]:
    """0 ≤ α ≤ bound, for β = sign·α."""
    return np.where(sign > 0, 0.0, -bound), np.where(sign > 0, bound, 0.0)


def _unbounded(weight: Floats) -> Floats:
    return np.where(weight > 0, np.inf, 0.0)


def _diverged(solution: Solution, solver: Solver) -> bool:
    linear, limit = solution.problem.linear, solution.problem.norm_limit
    unsolved = not (solution.gap <= solver.tol * solution.problem.tol_share or solution.timed_out)
    return unsolved and exceeds_norm_limit(linear, solution.beta, solution.gradient, limit)


def _fill(bound: Floats, total: float) -> Floats:
    """The first variables at their bounds, until they sum to `total`."""
    filled = np.cumsum(bound)
    return np.where(filled <= total * (1 + 1e-14), bound, np.clip(total - (filled - bound), 0, bound))


def _two_sided_start(sign: Floats, bound: Floats, total: float) -> Floats:
    return _fill(bound * (sign > 0), total) - _fill(bound * (sign < 0), total)


def _resolve_margin(solution: Solution, solver: Solver) -> tuple[Solution, float]:
    """ρ, half the distance between the two groups' levels, or 0 if it vanishes.

    A small ρ drowns in the gap, so the solver goes on at tighter tolerances until the two can be told apart.
    If it is stopped first, the gap is given as a share of ρ, so that the fit doesn't pass for converged.
    """
    budget = solution.steps.item() + max(RESOLVING_STEPS, RESOLVING_STEPS_PER_VARIABLE * solution.beta.size)
    max_steps = budget if solver.max_steps is None else solver.max_steps
    size = np.abs(solution.beta).sum() / 2 * solver.rows.kernel.largest_value(solver.rows.largest_norm)
    least = LEAST_DISTANCE**2 * size / 2
    tol = solver.tol
    while True:
        margin = (solution.level(True) - solution.level(False)).item() / 2
        gap = solution.gap.item()
        if solution.timed_out:
            return solution, margin if margin > least else 1.0
        if margin + gap <= least or not np.isfinite(margin):
            return solution, 0.0
        if margin >= RESOLUTION * gap:
            return solution, margin
        if gap > tol:
            margin = max(margin, gap)
            return solution if gap > solver.tol else solution._replace(gap=solution.gap / margin), margin
        tol = gap / RESOLUTION
        before = solution.steps.item()
        tighter = replace(solver, tol=tol, max_steps=max(max_steps - before, 0))
        solution = next(tighter.solve([warm_started(solution.problem, solution)]))
        solution = solution._replace(steps=before + solution.steps)
