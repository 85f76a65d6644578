"""The host's check of a GPU's solutions. Their certificate comes from the same kernels as the fit, and this doesn't.

Every problem's constraints and gap are checked, which needs no kernel values. For a sample of the problems, the
gradient of a sample of the variables is computed again, in float64 and by NumPy alone.
"""

from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np

from gpusvm.backends.arrays import rows_on_host
from gpusvm.backends.errors import DeviceError
from gpusvm.backends.kernel import NEAR_PAIR, Kind
from gpusvm.backends.numpy_values import kernel_values
from gpusvm.backends.protocol import Counts, Floats, Indices, Matrix, Rows
from gpusvm.backends.threads import Call, Workers
from gpusvm.solver.blocks import FarRows
from gpusvm.solver.finish.single_problem import SingleProblem
from gpusvm.solver.problem import Solution, pack

SAMPLED = 2  # variables of each kind: free, on a bound other than 0, and at 0
PROBLEMS = 3  # sampled in a wave; the host reads each one's support vectors once
PIECE_VALUES = 1 << 17  # of X at a time, which stay in the processor's cache
ROUNDING = 2.0**-38  # of Σ|β|·max|K|: float64's error, with room for the 12 bits that a distance may lose


@dataclass(frozen=True)
class Audit:
    """Raises DeviceError on a wrong solution. The gradients are checked on another thread, until `wait` is called."""

    X: Matrix
    rows: Rows | FarRows
    shift: Floats | None
    tol: float
    device: str
    _worker: Workers = field(default_factory=lambda: Workers(1))
    _under_way: list[tuple[Call[None], list[Solution]]] = field(default_factory=list)

    def __call__(self, solutions: list[Solution]) -> None:
        """Passes over those that claim nothing: they have timed out or overflowed, and the fit says so."""
        self.wait()
        for solution in solutions:
            self._check_constraints_and_gap(solution)
        self._under_way.append((self._worker.submit(self._check_gradients, solutions), solutions))

    def wait(self) -> None:
        """Nothing that rests on the solutions so far may be shown or kept until this has returned."""
        self._worker.close()
        while self._under_way:
            check, solutions = self._under_way[-1]
            try:
                check.result()
            except MemoryError:  # Reading an X that is on the GPU takes memory, which the next wave may have held.
                self._check_gradients(solutions)
            self._under_way.pop()

    def refuse(self, finding: str) -> NoReturn:
        raise DeviceError(
            f"The solution from {self.device} failed its check on the host: {finding}. The GPU, its driver or gpusvm "
            "is at fault. Please report this with the GPU's model and driver version. device='cpu' avoids it."
        )

    def _check_gradients(self, solutions: list[Solution]) -> None:
        claims = [(solution, k) for solution in solutions for k in np.flatnonzero(np.isfinite(solution.gap)).tolist()]
        random = np.random.default_rng(0)
        # The last problem lies furthest into the wave's arrays.
        for n in [len(claims) - 1, *random.permutation(len(claims) - 1)[: PROBLEMS - 1]] if claims else []:
            self._check_gradient(*claims[n], random)

    def _check_constraints_and_gap(self, solution: Solution) -> None:
        problem = solution.problem
        beta = solution.beta
        spans = solution.problem.spans
        claims = np.isfinite(solution.gap)
        if spans.sum(~((problem.lower <= beta) & (beta <= problem.upper)))[claims].any():
            self.refuse("a coefficient lies outside its bounds")
        if not claims.any():
            return
        for group in False, True:
            drift = spans.sum((beta - problem.start) * (problem.group == group))
            for k in np.flatnonzero(claims & ~(abs(drift) <= 1e-7 * _size(solution))):
                self.refuse(f"the sum of the coefficients has moved by {drift[k]:.3g}")
        gap = solution.running_gap()
        for k in np.flatnonzero(claims & ~(gap <= solution.gap)):
            self.refuse(f"it reports a gap of {solution.gap[k]:.3g}, where its own gradient has {gap[k]:.3g}")

    def _check_gradient(self, solution: Solution, number: int, random: np.random.Generator) -> None:
        """Of one problem of a bundle."""
        own = solution.problem.spans.own(number)
        problem = SingleProblem.of(pack([solution.problem]), own)
        beta, gradient, error = solution.beta[own], solution.gradient[own], solution.error[own]
        sample = _sample(problem, beta, gradient, random)
        part = problem.part(sample)
        support = np.flatnonzero(beta)
        expected = (
            part.linear - part.diagonal * beta[sample] - self._sums(problem.row[support], beta[support], part.row)
        )
        kernel = self.rows.kernel
        largest = kernel.largest_value(self.rows.largest_norm) + kernel.cancellation(self.rows.largest_norm)
        allowed = error[sample] + self.tol / 100 + ROUNDING * (_size(solution)[number] * largest + np.abs(part.linear))
        excess = np.abs(gradient[sample] - expected) - allowed
        if not excess[k := excess.argmax()] <= 0:
            found = f"{gradient[sample[k]]:.9g}, where the host finds {expected[k]:.9g}"
            self.refuse(f"the gradient of row {part.row[k]} is {found}")

    def _sums(self, sources: Indices, coef: Floats, targets: Indices) -> Floats:
        """Σⱼ coefⱼ·K(sourceⱼ, target)."""
        X = self.X
        kernel = self.rows.kernel
        if kernel.kind == Kind.PRECOMPUTED:
            return rows_on_host(X.T, targets)[:, sources] @ coef

        def shifted(rows: Indices) -> Matrix:
            values = rows_on_host(X, rows).astype(np.float64, copy=False)
            return values if self.shift is None else np.subtract(values, self.shift, out=values)

        b = shifted(targets)
        total = np.zeros(targets.size)
        step = max(PIECE_VALUES * X.shape[0] // max(X.size, 1), 1)
        for first in range(0, sources.size, step):
            a = shifted(sources[first : first + step])
            total += coef[first : first + step] @ kernel_values(kernel, a, b, NEAR_PAIR * kernel.uses_distance)
        return total


def _size(solution: Solution) -> Floats:
    """Σ|β| at the end, at the start and at the anchor, since rounding at any of them stays in the result."""
    problem = solution.problem
    return problem.spans.sum(
        abs(solution.beta) + np.abs(problem.start) + np.abs(problem.anchor.beta if problem.anchor else 0)
    )


def _sample(problem: SingleProblem, beta: Floats, gradient: Floats, random: np.random.Generator) -> Counts:
    """The variables that set the gap, and some of each kind."""
    free = problem.free(beta)
    kinds = map(np.flatnonzero, (free, ~free & (beta != 0), beta == 0))
    drawn = [random.choice(kind, min(SAMPLED, kind.size), replace=False) for kind in kinds]
    return np.unique(np.concatenate([problem.deciding(beta, gradient), *drawn]))
