"""The host's check of a GPU's solutions. Their certificate comes from the same kernels as the fit, and this doesn't.

Every problem's constraints and gap are checked, which needs no kernel values. For a sample of the problems, the
gradient of a sample of the variables is computed again, in float64 and by NumPy alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.columns import dot_products
from gpusvm.backends.kernel import NEAR_PAIR, Kernel, Kind
from gpusvm.backends.protocol import Counts, Floats, Indices, Matrix, Rows
from gpusvm.estimators.inputs import host_rows
from gpusvm.solver.problem import Solution

SAMPLED = 2  # variables of each kind: free, on a bound other than 0, and at 0
PROBLEMS = 3  # sampled in a wave; the host reads each one's support vectors once
PIECE_VALUES = 1 << 17  # of X at a time, which stay in the processor's cache
ROUNDING = 2.0**-38  # of Σ|β|·max|K|: float64's error, with room for the 12 bits that a distance may lose


@dataclass(frozen=True)
class Audit:
    X: Matrix
    rows: Rows
    shift: Floats | None
    tol: float
    refuse: Callable[[str], NoReturn]  # is told what is wrong

    def __call__(self, solutions: list[Solution]) -> None:
        """Passes over those that claim nothing: they have timed out or overflowed, and the fit says so."""
        claims = [solution for solution in solutions if np.isfinite(solution.gap)]
        deciding = [self._check_constraints_and_gap(solution) for solution in claims]
        random = np.random.default_rng(0)
        # The last problem lies furthest into the wave's arrays.
        for k in [len(claims) - 1, *random.permutation(len(claims) - 1)[: PROBLEMS - 1]] if claims else []:
            self._check_gradient(claims[k], _sample(claims[k], deciding[k], random))

    def _check_constraints_and_gap(self, solution: Solution) -> list[int]:
        """Returns the variables that set the gap."""
        problem, beta, gradient = solution.problem, solution.beta, solution.gradient
        if not ((problem.lower <= beta) & (beta <= problem.upper)).all():
            self.refuse("a coefficient lies outside its bounds")
        rises, falls, deciding = beta < problem.upper, beta > problem.lower, []
        for member in (False,) if problem.group is False else (False, True):
            own = True if problem.group is False else problem.group == member
            if not abs(drift := np.sum(beta - problem.start, where=own)) <= 1e-7 * _size(solution):
                self.refuse(f"the sum of the coefficients has moved by {drift:.3g}")
            up, down = np.where(rises & own, gradient, -np.inf), np.where(falls & own, gradient, np.inf)
            deciding += [top := int(up.argmax()), bottom := int(down.argmin())]
            if not (gap := up[top] - down[bottom]) <= solution.gap:
                self.refuse(f"it reports a gap of {solution.gap:.3g}, where its own gradient has {gap:.3g}")
        return deciding

    def _check_gradient(self, solution: Solution, sample: Counts) -> None:
        problem, beta, kernel = solution.problem, solution.beta, self.rows.kernel
        support = np.flatnonzero(beta)
        linear, diagonal = (np.broadcast_to(part, beta.shape)[sample] for part in (problem.linear, problem.diagonal))
        expected = (
            linear - diagonal * beta[sample] - self._sums(problem.row[support], beta[support], problem.row[sample])
        )
        largest = kernel.largest_value(self.rows.largest_norm)
        if kernel.kind == Kind.SIGMOID:  # its argument's error passes through
            largest += kernel.gamma * self.rows.largest_norm
        allowed = solution.error[sample] + self.tol / 100 + ROUNDING * (_size(solution) * largest + np.abs(linear))
        excess = np.abs(solution.gradient[sample] - expected) - allowed
        if not excess[k := excess.argmax()] <= 0:
            found = f"{solution.gradient[sample[k]]:.9g}, where the host finds {expected[k]:.9g}"
            self.refuse(f"the gradient of row {problem.row[sample[k]]} is {found}")

    def _sums(self, sources: Indices, coef: Floats, targets: Indices) -> Floats:
        """Σⱼ coefⱼ·K(sourceⱼ, target)."""
        X, kernel = self.X, self.rows.kernel
        if kernel.kind == Kind.PRECOMPUTED:
            return host_rows(X.T, targets)[:, sources] @ coef
        shift = self.shift if self.shift is not None and self.shift.any() else None
        b, total = host_rows(X, targets), np.zeros(targets.size)
        step = max(PIECE_VALUES * X.shape[0] // max(X.size, 1), 1)
        if shift is not None:
            b -= shift
        for first in range(0, sources.size, step):
            a = host_rows(X, sources[first : first + step])
            if shift is not None:
                a -= shift
            total += coef[first : first + step] @ _values(kernel, a, b)
        return total


def _size(solution: Solution) -> float:
    """Σ|β| at the end, at the start and at the anchor, since rounding at any of them stays in the result."""
    problem = solution.problem
    points = solution.beta, problem.start, problem.anchor.beta if problem.anchor else 0.0
    return float(sum(np.abs(point).sum() * solution.beta.size / np.size(point) for point in points))


def _sample(solution: Solution, deciding: list[int], random: np.random.Generator) -> Counts:
    problem, beta = solution.problem, solution.beta
    free = (problem.lower < beta) & (beta < problem.upper)
    kinds = map(np.flatnonzero, (free, ~free & (beta != 0), beta == 0))
    drawn = [random.choice(kind, min(SAMPLED, kind.size), replace=False) for kind in kinds]
    return np.unique(np.concatenate([deciding, *drawn]))


def _values(kernel: Kernel, a: Matrix, b: Matrix) -> Floats:
    dot = dot_products(a, b)
    if not kernel.uses_distance:
        inner = kernel.gamma * dot + kernel.coef0
        return (
            dot if kernel.kind == Kind.LINEAR else inner**kernel.degree if kernel.kind == Kind.POLY else np.tanh(inner)
        )
    norms = _squared_norms(a)[:, None] + _squared_norms(b)
    distance = norms - 2 * dot
    i, j = np.nonzero(distance < NEAR_PAIR * norms)
    distance[i, j] = _squared_norms(a[i] - b[j])
    return np.exp(-kernel.gamma * (distance if kernel.kind == Kind.RBF else np.sqrt(distance)))


def _squared_norms(rows: Matrix) -> Floats:
    return np.asarray(rows.power(2).sum(axis=1)).ravel() if sp.issparse(rows) else np.einsum("ij,ij->i", rows, rows)
