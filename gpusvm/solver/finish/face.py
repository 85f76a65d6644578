"""Newton's equations on a face of the box, where some variables are free and the others keep their values.

With H = K + D + δI on the free variables and A their groups, the step d and the change b in the levels solve

    Hd + Ab = slope,    Aᵀd = missing

H is factored on one set of variables, the *base*. Each variable that has come or gone since, and each group, borders
that matrix with a row and a column, and only the border's Schur complement is solved anew (Gill, Murray, Saunders and
Wright's Schur-complement method).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack, lu_solve

from gpusvm.backends.protocol import Algebra, Counts, Floats, Mask, Precision
from gpusvm.solver.finish.single_problem import SingleProblem

# A border costs size² multiply-adds for each two variables, and a factorisation size³/6.
BORDER_SHARE = 0.25
LONGEST_BORDER = 768


def face_bytes(algebra: Algebra, size: int) -> float:
    """The factor, the border, and two copies of its new part."""
    return algebra.factor_bytes(size) + 3 * 8 * size * _border_room(size)


def _border_room(size: int) -> int:
    return min(int(BORDER_SHARE * size), LONGEST_BORDER)


class Face:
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
