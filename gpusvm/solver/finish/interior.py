"""Mehrotra's interior-point method (1992) for K = ZZᵀ, with a crossover that puts variables exactly on their bounds.

Z needs few columns under a linear kernel, or a polynomial or very broad one.
The method takes a few dozen iterations however ill-conditioned K is, and each costs variables × rank².
It runs on the host.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack, solve_triangular

from gpusvm.backends.protocol import Algebra, Floats, Indices, Mask
from gpusvm.solver.finish.single_problem import SingleProblem
from gpusvm.solver.problem import exceeds_norm_limit

ROUNDING = 2e-15  # of a row's K(x, x): what is left of it below this share is noise ...
INDEFINITE = 1e-11  # ... and a shortfall of this share of the largest is more than that
PIVOT_SHARE = 0.01  # of the largest pivot anywhere, below which one that is at hand would magnify errors
BLOCK = 128  # rows that are offered as pivots at a time
DIAGONAL_BLOCK = 256

MOST_ITERATIONS = 200
MOST_CROSSOVERS = 6
CROSSOVER_STEPS = 4
TO_BOUNDARY = 0.995  # of the way there, that a step may go
DAMPING = 1e-14  # of the largest kernel value. With less, rounding in a step would outweigh what it corrects.
SIDES = np.array([[1.0], [-1.0]])  # how the distances from the lower and the upper bound change with β
STRIPE_WORK = 2e9  # multiply-adds in one call of BLAS


def low_rank_factor(algebra: Algebra, rows: Indices, most: int, check_time: Callable[[], None]) -> Floats | None:
    """Z by pivoted Cholesky (Fine and Scheinberg, 2001), or None if it needs more than `most` columns.

    Raises LinAlgError if K is indefinite.
    """
    if most < rows.size:  # a sample shows most kernels to be of higher rank, at little cost
        sample = rows[np.linspace(0, rows.size - 1, min(rows.size, most + most // 2 + 1)).astype(int)]
        values = algebra.values(sample, sample, np.float64)
        if lapack.dpstrf(values, tol=100 * ROUNDING * values.max())[2] > most:
            return None
    blocks = np.split(rows, range(DIAGONAL_BLOCK, rows.size, DIAGONAL_BLOCK))
    left = np.concatenate([algebra.values(block, block, np.float64).diagonal().copy() for block in blocks])
    diagonal = left.copy()
    columns = np.empty((min(most, rows.size), rows.size))  # Zᵀ
    rank = 0
    while (open_rows := np.flatnonzero(left > ROUNDING * (1 + rank) ** 0.5 * diagonal)).size:
        check_time()
        offered = open_rows[np.argsort(-left[open_rows], kind="stable")[:BLOCK]]
        known = columns[:rank, offered]
        rest = algebra.values(rows[offered], rows[offered], np.float64) - known.T @ known
        np.fill_diagonal(rest, left[offered])
        lower, order, found, _ = lapack.dpstrf(rest, tol=PIVOT_SHARE * left[offered[0]], lower=True)
        if rank + found > len(columns):
            return None
        chosen = order[:found] - 1
        rest = algebra.values(rows[offered[chosen]], rows, np.float64) - known[:, chosen].T @ columns[:rank]
        new = columns[rank : rank + found] = solve_triangular(lower[:found, :found], rest, lower=True)
        left -= np.einsum("ij,ij->j", new, new)
        left[offered[chosen]] = 0
        rank = rank + found
        if left.min() < -INDEFINITE * diagonal.max():
            raise np.linalg.LinAlgError("The kernel is not positive semi-definite.")
    return columns[:rank].T


class InteriorPoint:
    def __init__(self, algebra: Algebra, problem: SingleProblem, check_time: Callable[[], None]) -> None:
        self._algebra = algebra
        self._chosen = np.flatnonzero(problem.movable)
        self._problem = problem.part(self._chosen)
        self._check_time = check_time
        self.factorisations = 0

    def prepare(self, most: int) -> bool:
        """Whether K on the variables that can move has a factor Z of at most so many columns."""
        rows, of_variable = np.unique(self._problem.row, return_inverse=True)
        if (factor := low_rank_factor(self._algebra, rows, most, self._check_time)) is None:
            return False
        self._rank = factor.shape[1]
        self._columns = np.hstack([factor[of_variable], self._problem.membership()])  # B = [Z A]
        self._damping = DAMPING * (float(np.einsum("ij,ij->i", factor, factor).max()) or 1.0)
        return True

    def improved(self, start: Floats, gradient: Floats, goal: float, norm_limit: float) -> Floats:
        """A feasible point: the first that is within `goal` or proves ‖w‖ too large, or else the best one found."""
        beta = start.copy()
        chosen = self._chosen
        if np.delete(start, chosen).any():  # The variables that stay become part of p.
            linear = self._problem.linear + gradient[chosen] - self._gradient(start[chosen])
            self._problem = self._problem._replace(linear=linear)
            norm_limit = np.inf
        beta[chosen] = self._solve(start[chosen], goal, norm_limit)
        return beta

    def _solve(self, start: Floats, goal: float, norm_limit: float) -> Floats:
        problem = self._problem
        finite = np.isfinite([self._problem.lower, self._problem.upper])
        sums = problem.sums(start)
        width = problem.upper - problem.lower
        inset = np.where(np.isfinite(width), width / 2, np.abs(start).max() or 1.0)
        beta = np.where(finite[0], problem.lower + inset, problem.upper - inset)
        levels = np.zeros(problem.groups)
        slope = self._gradient(beta)
        # A missing bound stays at a distance of 1 with a multiplier of 0.
        distance = np.where(finite, inset, 1.0)
        dual = finite * (np.maximum(-SIDES * slope, 0) + np.abs(slope).mean())
        dual += finite * goal
        found = []
        held = np.zeros_like(finite)
        for _ in range(MOST_ITERATIONS):
            try:
                newton = self._newton((dual / distance).sum(axis=0))
            except np.linalg.LinAlgError:
                break
            gradient = self._gradient(beta)
            slope = gradient - levels[problem.group]
            missing = sums - problem.sums(beta)
            if beta @ problem.linear > 0 and exceeds_norm_limit(problem.linear, beta, gradient, 2 * norm_limit):
                repaired = problem.repaired(beta, slope, start)
                if exceeds_norm_limit(problem.linear, repaired, self._gradient(repaired), 2 * norm_limit):
                    return repaired
            # The predictor aims at distance × dual = 0, and how far it gets sets the corrector's aim.
            aim = np.zeros_like(dual)
            mean = (distance * dual).sum() / finite.sum()
            for predicting in (True, False):
                step, level_step = newton(slope + (SIDES * aim / distance).sum(axis=0), missing)
                move = finite * SIDES * step
                dual_move = (aim - dual * move) / distance - dual
                shrinks = -move / distance
                dual_shrinks = -dual_move / np.where(finite, dual, 1.0)
                length = TO_BOUNDARY / max(shrinks.max(), dual_shrinks.max(), TO_BOUNDARY)
                if predicting:
                    reached = ((distance + length * move) * (dual + length * dual_move)).sum() / finite.sum()
                    # In full, the second-order term of a short predictor overcorrects, and the method may cycle.
                    aim = finite * ((reached / mean) ** 3 * mean - length * move * dual_move)
            if not np.isfinite(step).all():
                break
            beta, levels = beta + length * step, levels + length * level_step
            distance, dual = distance + length * move, dual + length * dual_move
            # Tapia's indicator: a bound holds if the distance from it vanishes faster than its multiplier.
            before = held
            held = finite & (shrinks > dual_shrinks)
            if np.array_equal(held, before) and mean < goal * np.abs(beta).mean():
                found.append(self._crossover(beta, levels, held, start))
                if problem.gap(found[-1], self._gradient(found[-1])) <= goal:
                    return found[-1]
                if len(found) == MOST_CROSSOVERS:
                    break
        found.append(problem.repaired(beta, slope, start))
        return max(found, key=lambda point: point @ (problem.linear + self._gradient(point)))

    def _crossover(self, beta: Floats, levels: Floats, held: Mask, start: Floats) -> Floats:
        """Put these variables on their bounds, and let Newton steps on the others make up for it."""
        problem = self._problem
        sums = self._problem.sums(start)
        beta = np.where(held[0], problem.lower, np.where(held[1], problem.upper, beta))
        for _ in range(CROSSOVER_STEPS):
            try:
                newton = self._newton(np.where(problem.free(beta), 0.0, np.inf))
            except np.linalg.LinAlgError:  # a group has no free variable
                break
            step, level_step = newton(self._gradient(beta) - levels[problem.group], sums - problem.sums(beta))
            beta = np.clip(beta + step, problem.lower, problem.upper)
            levels = levels + level_step
        return problem.repaired(beta, self._gradient(beta), start)

    def _gradient(self, beta: Floats) -> Floats:
        factor = self._columns[:, : self._rank]
        return self._problem.linear - factor @ (beta @ factor) - self._problem.diagonal * beta

    def _newton(self, barrier: Floats) -> Callable[[Floats, Floats], tuple[Floats, Floats]]:
        """Solves (ZZᵀ + W⁻¹)d + Ab = slope and Aᵀd = missing for d and b, where W⁻¹ = D + barrier + δ.

        With u = (Zᵀd, b), d = W(slope − Bu), which leaves rank + groups equations in u.
        """
        columns = self._columns
        rank = self._rank
        weight = 1 / (self._problem.diagonal + barrier + self._damping)
        matrix = np.zeros((columns.shape[1],) * 2)
        matrix[np.diag_indices(rank)] = 1
        moving = np.flatnonzero(weight)
        stripe = int(STRIPE_WORK / matrix.size) + 1
        for some in np.split(moving, range(stripe, moving.size, stripe)):
            self._check_time()
            scaled = columns[some]
            scaled *= np.sqrt(weight[some, None])
            matrix += scaled.T @ scaled
        self.factorisations += 1
        factor = cho_factor(matrix, check_finite=False)

        def solve(slope: Floats, missing: Floats) -> tuple[Floats, Floats]:
            u = cho_solve(factor, (weight * slope) @ columns - np.r_[np.zeros(rank), missing], check_finite=False)
            return weight * (slope - columns @ u), u[rank:]

        return solve
