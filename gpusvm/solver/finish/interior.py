"""Mehrotra's interior-point method (1992) for K = ZZᵀ, with a crossover that puts variables exactly on their bounds.

It takes a few dozen iterations however ill-conditioned K is, and each costs variables × rank². It runs on the host.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from gpusvm.backends.protocol import Algebra, Floats, Mask
from gpusvm.solver.finish.low_rank import low_rank_factor
from gpusvm.solver.finish.single_problem import Program
from gpusvm.solver.problem import exceeds_norm_limit

MOST_ITERATIONS, MOST_CROSSOVERS, CROSSOVER_STEPS = 200, 6, 4
TO_BOUNDARY = 0.995  # of the way there, that a step may go
DAMPING = 1e-14  # of the largest kernel value. With less, rounding in a step would outweigh what it corrects.
SIDES = np.array([[1.0], [-1.0]])  # how the distances from the lower and the upper bound change with β
STRIPE_WORK = 2e9  # multiply-adds in one call of BLAS


class InteriorPoint:
    def __init__(self, algebra: Algebra, whole: Program, check_time: Callable[[], None]) -> None:
        self._algebra, self._whole, self._check_time = algebra, whole, check_time
        self.factorisations = 0

    def prepare(self, chosen: Mask, most: int) -> bool:
        """Whether K on these variables has a factor Z of at most so many columns. `improved` then moves only them."""
        self._chosen = np.flatnonzero(chosen)
        self._program = self._whole.part(self._chosen)
        rows, of_variable = np.unique(self._program.row, return_inverse=True)
        if (factor := low_rank_factor(self._algebra, rows, most, self._check_time)) is None:
            return False
        self._rank = factor.shape[1]
        self._columns = np.hstack([factor[of_variable], self._program.membership()])  # B = [Z A]
        self._damping = DAMPING * (float(np.einsum("ij,ij->i", factor, factor).max()) or 1.0)
        return True

    def improved(self, start: Floats, gradient: Floats, goal: float, norm_limit: float) -> Floats:
        """A feasible point: the first that is within `goal` or proves ‖w‖ too large, or else the best one found."""
        beta, chosen = start.copy(), self._chosen
        if np.delete(start, chosen).any():  # The variables that stay become part of p.
            linear = self._program.linear + gradient[chosen] - self._gradient(start[chosen])
            self._program, norm_limit = self._program._replace(linear=linear), np.inf
        beta[chosen] = self._solve(start[chosen], goal, norm_limit)
        return beta

    def _solve(self, start: Floats, goal: float, norm_limit: float) -> Floats:
        program, finite = self._program, np.isfinite([self._program.lower, self._program.upper])
        sums, width = program.sums(start), program.upper - program.lower
        inset = np.where(np.isfinite(width), width / 2, np.abs(start).max() or 1.0)
        beta, levels = np.where(finite[0], program.lower + inset, program.upper - inset), np.zeros(program.groups)
        slope = self._gradient(beta)
        # A missing bound stays at a distance of 1 with a multiplier of 0.
        distance, dual = np.where(finite, inset, 1.0), finite * (np.maximum(-SIDES * slope, 0) + np.abs(slope).mean())
        dual += finite * goal
        found, held = [], np.zeros_like(finite)
        for _ in range(MOST_ITERATIONS):
            try:
                newton = self._newton((dual / distance).sum(axis=0))
            except np.linalg.LinAlgError:
                break
            gradient = self._gradient(beta)
            slope, missing = gradient - levels[program.group], sums - program.sums(beta)
            if beta @ program.linear > 0 and exceeds_norm_limit(program.linear, beta, gradient, 2 * norm_limit):
                repaired = program.repaired(beta, slope, start)
                if exceeds_norm_limit(program.linear, repaired, self._gradient(repaired), 2 * norm_limit):
                    return repaired
            # The predictor aims at distance × dual = 0, and how far it gets sets the corrector's aim.
            aim, mean = np.zeros_like(dual), (distance * dual).sum() / finite.sum()
            for predicting in (True, False):
                step, level_step = newton(slope + (SIDES * aim / distance).sum(axis=0), missing)
                move = finite * SIDES * step
                dual_move = (aim - dual * move) / distance - dual
                shrinks, dual_shrinks = -move / distance, -dual_move / np.where(finite, dual, 1.0)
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
            before, held = held, finite & (shrinks > dual_shrinks)
            if np.array_equal(held, before) and mean < goal * np.abs(beta).mean():
                found.append(self._crossover(beta, levels, held, start))
                if program.gap(found[-1], self._gradient(found[-1])) <= goal:
                    return found[-1]
                if len(found) == MOST_CROSSOVERS:
                    break
        found.append(program.repaired(beta, slope, start))
        return max(found, key=lambda point: point @ (program.linear + self._gradient(point)))

    def _crossover(self, beta: Floats, levels: Floats, held: Mask, start: Floats) -> Floats:
        """Put these variables on their bounds, and let Newton steps on the others make up for it."""
        program, sums = self._program, self._program.sums(start)
        beta = np.where(held[0], program.lower, np.where(held[1], program.upper, beta))
        for _ in range(CROSSOVER_STEPS):
            try:
                newton = self._newton(np.where(program.free(beta), 0.0, np.inf))
            except np.linalg.LinAlgError:  # a group has no free variable
                break
            step, level_step = newton(self._gradient(beta) - levels[program.group], sums - program.sums(beta))
            beta, levels = np.clip(beta + step, program.lower, program.upper), levels + level_step
        return program.repaired(beta, self._gradient(beta), start)

    def _gradient(self, beta: Floats) -> Floats:
        factor = self._columns[:, : self._rank]
        return self._program.linear - factor @ (beta @ factor) - self._program.diagonal * beta

    def _newton(self, barrier: Floats) -> Callable[[Floats, Floats], tuple[Floats, Floats]]:
        """Solves (ZZᵀ + W⁻¹)d + Ab = slope and Aᵀd = missing for d and b, where W⁻¹ = D + barrier + δ.

        With u = (Zᵀd, b), d = W(slope − Bu), which leaves rank + groups equations in u.
        """
        columns, rank = self._columns, self._rank
        weight, matrix = 1 / (self._program.diagonal + barrier + self._damping), np.zeros((columns.shape[1],) * 2)
        matrix[np.diag_indices(rank)] = 1
        moving, stripe = np.flatnonzero(weight), int(STRIPE_WORK / matrix.size) + 1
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
