"""A primal-dual active-set method (Hintermüller, Ito and Kunisch, 2002), damped as Levenberg and Marquardt would.

Each iteration takes a Newton step on the free variables, with no regard for the box. Those that leave it are then held
on their bounds, and those that a bound holds against their slope are freed, hundreds at a time. The damping δ keeps the
steps to about the size of the box, and makes a singular block definite. Nothing ensures that the objective rises.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack, lu_solve

from gpusvm.backends.protocol import Algebra, Counts, Floats, Mask, Precision, Rows
from gpusvm.solver.finish.single_problem import SingleProblem

# A border costs size² multiply-adds for each two variables, and a factorisation size³/6.
BORDER_SHARE = 0.25
LONGEST_BORDER = 768
# The watched variables are those closest to violating: so many for each that is unsettled, and so many more.
WATCHED_SHARE = 1.5
WATCHED_EXTRA = 100
# After so many iterations no variable is freed, and so many more may go into reaching a point inside the box.
MOST_ITERATIONS = 40
RETREAT_ITERATIONS = 15
REFRESH_INTERVAL = 3  # iterations
# δ starts at the free variables' mean slope over a coefficient's mean size, and falls by this much an iteration ...
DAMPING_FALL = 0.4
# ... but stays above this share of the gap over that size. With less, variables come and go without end.
DAMPING_GAP_SHARE = 0.01
# In each precision, δ must be this share of the largest kernel value to outweigh rounding.
LEAST_DAMPING = {np.float32: 1e-5, np.float64: 1e-14}
# A factor is made anew if δ should be so many times what it holds, or if the gap on one face falls by less than that.
STALE = 3
SLOW_DAMPING_FALL = 0.01  # in the second case


def face_bytes(algebra: Algebra, size: int) -> float:
    """The factor, the border, and two copies of its new part."""
    return algebra.factor_bytes(size) + 3 * 8 * size * _border_room(size)


def _border_room(size: int) -> int:
    return min(int(BORDER_SHARE * size), LONGEST_BORDER)


class Face:
    """Newton's equations on a face of the box, where some variables are free and the others keep their values.

    With H = K + D + δI on the free variables and A their groups, the step d and the change b in the levels solve
    Hd + Ab = slope and Aᵀd = missing. H is factored on one set of variables, the *base*. Each variable that has come or
    gone since, and each group, borders that matrix with a row and a column, and only the border's Schur complement is
    solved anew (Gill, Murray, Saunders and Wright's Schur-complement method).
    """

    def __init__(
        self, algebra: Algebra, problem: SingleProblem, base: Counts, damping: float, precision: Precision
    ) -> None:
        """Raises LinAlgError unless H is positive definite in this precision."""
        self._algebra = algebra
        self._problem = problem
        self._base = base
        self.damping = damping
        self.precision = precision
        self._factor = algebra.factor(problem.row[base], problem.diagonal[base] + damping, precision)
        self._place = np.full(problem.row.size, -1)  # in the base
        self._place[base] = np.arange(base.size)
        self._groups = groups = problem.groups
        self._bordered = np.empty(0, np.int64)  # the variables of the border's entries that follow the groups'
        room = groups + _border_room(base.size)
        self._border = np.empty((room, base.size), precision)
        self._schur = np.zeros((room, room))
        self._append(0, problem.membership(base).T)

    def reaches(self, free: Counts) -> bool:
        """Whether the border has room for this face."""
        return self._groups + np.union1d(self._bordered, self._changed(free)).size <= len(self._border)

    def step(self, free: Counts, slope: Floats, missing: Floats) -> tuple[Floats, Floats]:
        """d for the free variables, and b. `slope` has an entry for every variable.

        In exact arithmetic the slopes of those that have left the base don't matter. But zeros in their place would
        make H⁻¹·slope huge, and the border would have to cancel it.
        """
        changed = self._changed(free)
        groups = self._groups
        place = self._place[free]
        if (new := np.setdiff1d(changed, self._bordered)).size:
            self._extend(new)
        order = np.argsort(self._bordered)
        entries = groups + order[np.searchsorted(self._bordered, changed, sorter=order)]
        used = np.r_[:groups, entries]
        kept = place >= 0
        added = entries[self._place[changed] < 0]
        border = self._border[: groups + self._bordered.size]
        on_border, solved = np.zeros((2, len(border)))
        on_border[:groups] = missing
        on_border[added] = slope[free[~kept]]

        schur = self._schur[np.ix_(used, used)]
        scale = 1 / np.sqrt(np.abs(schur).diagonal() + self.damping)  # entries range from δ to 1/δ
        decomposed = lapack.dgetrf(scale * schur * scale[:, None])[:2]  # If it is singular, the step isn't taken.

        def on_base(half: Floats, wanted: Floats) -> Floats:
            change = np.zeros(len(border))
            change[used] = scale * lu_solve(decomposed, scale * wanted[used], check_finite=False)
            solved[:] += change
            return self._factor.backward(half - change.astype(border.dtype) @ border).astype(np.float64)

        half = self._factor.forward(slope[None, self._base])[0]
        step = on_base(half, on_border - border @ half)
        if (gone := self._place[changed] >= 0).any():
            # Rounding lets these move a little, and just to ignore that would upset their neighbours' slopes.
            on_border[:] = 0
            on_border[entries[gone]] = -step[self._place[changed[gone]]]
            step += on_base(0 * half, on_border)
        step = step[place]
        step[~kept] = solved[added]
        return step, solved[:groups]

    def _changed(self, free: Counts) -> Counts:
        return np.setxor1d(free, self._base, assume_unique=True)

    def _extend(self, new: Counts) -> None:
        """A variable that has come brings its column of H. One that has gone brings the constraint dᵢ = 0."""
        problem = self._problem
        groups = self._groups
        first = self._groups + self._bordered.size
        self._bordered = np.r_[self._bordered, new]
        comes: Mask = self._place[new] < 0
        added = new[comes]
        own = first + np.flatnonzero(comes)
        earlier = np.flatnonzero(self._place[self._bordered] < 0)  # with these
        across = problem.row[np.r_[self._base, self._bordered[earlier]]]
        values = self._algebra.values(problem.row[added], across, self.precision)
        columns = np.zeros((new.size, self._base.size), self.precision)
        columns[comes] = values[:, : self._base.size]
        columns[~comes, self._place[new[~comes]]] = 1
        self._schur[np.ix_(own, groups + earlier)] = values[:, self._base.size :]
        self._schur[own, own] += problem.diagonal[added] + self.damping
        self._schur[own, :groups] = problem.membership(added)
        self._append(first, columns)

    def _append(self, first: int, columns: NDArray[Any]) -> None:
        """The border holds L⁻¹ times each column."""
        end = first + len(columns)
        self._border[first:end] = self._factor.forward(columns)
        self._schur[first:end, :end] -= self._border[first:end] @ self._border[:end].T
        self._schur[:first, first:end] = self._schur[first:end, :first].T


class Slopes:
    """g less its group's level. It follows each move on the watched variables, and the others catch up at `refresh`."""

    def __init__(self, algebra: Algebra, problem: SingleProblem, beta: Floats, gradient: Floats) -> None:
        self._algebra = algebra
        self._problem = problem
        self.values = problem.slope(beta, gradient)
        self._pending = np.zeros(beta.size)  # the move that the others haven't seen
        self._choose(beta)

    def follow(self, moved: Counts, step: Floats, precision: Precision) -> None:
        self.values[self._watched] -= self._algebra.product(self._part.row, self._problem.row[moved], step, precision)
        self.values[moved] -= self._problem.diagonal[moved] * step
        self._pending[moved] += step

    def refresh(self, beta: Floats, precision: Precision) -> None:
        row = self._problem.row
        moved = np.flatnonzero(self._pending)
        rows, of_variable = np.unique(row[self._others], return_inverse=True)
        change = self._algebra.product(rows, row[moved], self._pending[moved], precision)
        self.values[self._others] -= change[of_variable]
        self._pending[:] = 0
        self._choose(beta)

    def gap(self, beta: Floats) -> float:
        """Among the watched variables."""
        return self._part.gap(beta[self._watched], self.values[self._watched])

    def unsettled(self, beta: Floats) -> Counts:
        return self._watched[self._part.unsettled(beta[self._watched], self.values[self._watched])]

    def _choose(self, beta: Floats) -> None:
        problem = self._problem
        count = int(WATCHED_SHARE * problem.unsettled(beta, self.values).size) + WATCHED_EXTRA
        count = min(count, beta.size)
        outside = (beta < problem.lower) | (beta > problem.upper)
        violation = np.where(outside, np.inf, problem.violation(beta, self.values))
        watched = problem.movable & (violation >= min(np.partition(violation, -count)[-count], 0))
        self._watched = np.flatnonzero(watched)
        self._others = np.flatnonzero(problem.movable & ~watched)
        self._part = problem.part(self._watched)


class ActiveSet:
    """Keeps its factor and its damping from one call of `improved` to the next."""

    def __init__(
        self, algebra: Algebra, rows: Rows, problem: SingleProblem, precision: Precision, check_time: Callable[[], None]
    ) -> None:
        self._algebra = algebra
        self._problem = problem
        self._precision = precision
        self._check_time = check_time
        self._kernel_size = rows.kernel.largest_value(rows.largest_norm)
        self._face: Face | None = None
        self._damping = np.inf
        self._iterations = 0
        self._work = 0.0
        self.factorisations = 0

    def improved(self, start: Floats, gradient: Floats, goal: float, largest: int, work: float) -> Floats | None:
        """A feasible point that is optimal if all goes well, or None if the method can do no more.

        It factors at most `largest` variables, and retreats after `work` multiply-adds of that.
        Raises LinAlgError if K is indefinite on them.
        """
        problem = self._problem
        beta = start.copy()
        first = self._iterations
        slopes = Slopes(self._algebra, problem, beta, gradient)
        sums = problem.sums(beta)
        size = np.abs(beta).sum() / max(np.count_nonzero(beta), 1) or 1.0
        free = slopes.unsettled(beta)
        gap = slopes.gap(beta)
        before = np.inf
        self._damping = min(self._damping, np.abs(slopes.values[free]).sum() / max(free.size, 1) / size)
        advancing = self._can_advance(free, largest, work)
        last = MOST_ITERATIONS + RETREAT_ITERATIONS if advancing else 0
        while gap > goal and free.size and self._iterations < last:
            self._check_time()
            self._iterations += 1
            self._damping = max(self._damping, DAMPING_GAP_SHARE * gap / size)
            face = self._face_of(free, slow=gap > before / STALE)
            missing = sums - problem.sums(beta)
            step, levels = face.step(free, slopes.values, missing)
            # A float32 factor misses the sums by its rounding. Mended only at the end, that would reopen the gap.
            member = problem.membership(free)
            step = step + member @ ((missing - step @ member) / np.maximum(member.sum(axis=0), 1))
            if not (np.isfinite(step).all() and np.isfinite(levels).all()):
                raise np.linalg.LinAlgError("Newton's equations are singular, or the method has diverged.")
            precision = np.float64 if first else face.precision  # a second call has to remove the first's rounding
            beta[free] += step
            slopes.values -= levels[problem.group]
            slopes.follow(free, step, precision)
            inside = np.clip(beta, problem.lower, problem.upper)
            out = np.flatnonzero(inside != beta)
            if (self._iterations + 1) % REFRESH_INTERVAL == 0 or (not out.size and slopes.gap(inside) <= goal):
                slopes.refresh(beta, precision)
            # The slopes at the end of the Newton step decide who is freed. Clipping only disturbs them.
            earlier = free
            free = np.setdiff1d(slopes.unsettled(inside), out, assume_unique=True)
            if not (advancing := advancing and self._can_advance(free, largest, work)):
                free = np.setdiff1d(earlier, out, assume_unique=True)
            before = gap if np.array_equal(free, earlier) else np.inf
            gap = slopes.gap(inside)
            if out.size:
                slopes.follow(out, (inside - beta)[out], precision)
                beta = inside
                gap = max(gap, 2 * goal)
            elif not advancing:
                break
            self._damping *= DAMPING_FALL
        return problem.repaired(beta, slopes.values, start) if self._iterations > first else None

    def _can_advance(self, free: Counts, largest: int, work: float) -> bool:
        return self._iterations < MOST_ITERATIONS and self._work < work and free.size <= largest

    def _face_of(self, free: Counts, slow: bool) -> Face:
        if self._face and slow:
            self._damping = min(self._damping, SLOW_DAMPING_FALL * self._face.damping)
        elif self._face and self._face.reaches(free) and self._damping < STALE * self._face.damping:
            return self._face
        self._face = None  # which gives back its memory before the next is made
        self._damping = max(self._damping, LEAST_DAMPING[np.float64] * self._kernel_size)
        if self._damping < LEAST_DAMPING[np.float32] * self._kernel_size:
            self._precision = np.float64
        while self._face is None:
            self.factorisations += 1
            self._work += free.size**3 / 6
            try:
                self._face = Face(self._algebra, self._problem, free, self._damping, self._precision)
            except np.linalg.LinAlgError:
                if self._precision == np.float64:
                    raise
                self._precision = np.float64
        return self._face
