"""Least squares whose columns are chosen greedily (orthogonal least squares; Chen, Cowan and Grant, 1991).

A column holds one vector's kernel values at the *points*. Several fits choose together, so that they share vectors.
"""

import numpy as np
from scipy.linalg import solve_triangular

from gpusvm.backends.protocol import Counts, Floats, Mask

# Either kind of column would get a huge coefficient, which the points can't check:
INDEPENDENT = 1e-9  # one with less than this share of its squared norm outside those chosen so far,
SEEN = 0.3  # and one whose largest value is under this share of the usual, as when no point is near its vector.


class LeastSquares:
    """Some functions on some of the points, by the QR factors of the constant and of the columns chosen so far."""

    def __init__(
        self,
        functions: Counts,
        points: Counts,
        targets: Floats,
        weight: Floats,
        usable: Mask,
        most: int,
        intercept: Floats | None = None,
    ) -> None:
        """`targets` is shaped (points, functions). It may take the `most` of the `usable` vectors.

        An `intercept` that is given stays as it is.
        """
        self.functions = functions
        self.points = points
        self.residual = (targets if intercept is None else targets - intercept) * weight[:, None]
        self._intercept = intercept
        self._weight = weight
        self._usable = usable
        self._vectors = np.empty(0, np.int64)
        self._room = np.empty((min(most + 1, points.size), points.size))  # Only what is used gets committed.
        self._basis = self._room[:0]  # Qᵀ
        self._triangle = np.empty((0, 0))  # R
        self._projected = np.empty((0, functions.size))  # Qᵀ·targets
        if intercept is None:
            self._append(weight[None], np.empty((1, 0)))

    def solution(self) -> tuple[Floats, Floats, Counts, Counts]:
        """The intercepts, and the coefficients with each one's vector and function."""
        table = solve_triangular(self._triangle, self._projected)
        if self._intercept is not None:
            table = np.vstack([self._intercept, table])
        functions = self.functions
        return table[0], table[1:].ravel(), self._vectors.repeat(functions.size), np.tile(functions, len(table) - 1)

    def consider(self, pool: Counts, columns: Floats) -> None:
        """Start a round with those of the pool's vectors that it may use."""
        self.places = np.flatnonzero(self._usable[pool])
        new = columns[np.ix_(self.places, self.points)]
        largest = np.abs(new).max(axis=1)
        new *= self._weight
        self._floor = INDEPENDENT * np.einsum("ij,ij->i", new, new)
        self._floor[largest < SEEN * np.median(largest if largest.size else 0)] = np.inf
        self._known = new @ self._basis.T
        self._new = new - self._known @ self._basis
        self._gram = self._new @ self._new.T
        self._slopes = self._new @ self.residual
        self._taken: list[int] = []

    def gains(self) -> Floats:
        """By how much each would lower the squared error."""
        left = self._gram.diagonal()
        return np.square(self._slopes).sum(axis=1) / np.where(left > self._floor, left, np.inf)

    def take(self, own: int) -> None:
        """A step of Gaussian elimination leaves what the others would still add."""
        if self._gram[own, own] > self._floor[own] and len(self._basis) + len(self._taken) < len(self._room):
            self._taken.append(own)
            shares = self._gram[:, own, None] / self._gram[own, own]
            self._slopes -= shares * self._slopes[own]
            self._gram -= shares * self._gram[own]

    def end_round(self, pool: Counts) -> None:
        if self._taken:
            self._append(self._new[self._taken], self._known[self._taken])
            self._vectors = np.concatenate([self._vectors, pool[self.places[self._taken]]])
        del self._new, self._known, self._gram

    def _append(self, new: Floats, known: Floats) -> None:
        """`known` was taken out of the new columns already. A second pass takes what rounding left of it."""
        count = len(self._basis)
        again = new @ self._basis.T
        basis, triangle = np.linalg.qr((new - again @ self._basis).T)
        self._triangle = np.block([[self._triangle, (known + again).T], [np.zeros((len(new), count)), triangle]])
        self._basis = self._room[: count + len(new)]
        self._basis[count:] = basis.T
        projected = basis.T @ self.residual
        self._projected = np.vstack([self._projected, projected])
        self.residual -= basis @ projected


def extend(fits: list[LeastSquares], pool: Counts, columns: Floats, count: int) -> Counts:
    """Add so many of the pool's vectors, each time the one that lowers the squared errors the most. Returns them."""
    gains = np.zeros(pool.size)
    users: list[list[tuple[LeastSquares, int]]] = [[] for _ in pool]
    for fit in fits:
        fit.consider(pool, columns)
        gains[fit.places] += fit.gains()
        for own, place in enumerate(fit.places.tolist()):
            users[place].append((fit, own))
    taken: list[int] = []
    while len(taken) < count and gains[best := int(gains.argmax())] > 0:
        taken.append(best)
        for fit, own in users[best]:
            gains[fit.places] -= fit.gains()
            fit.take(own)
            gains[fit.places] += fit.gains()
        gains[taken] = 0
    for fit in fits:
        fit.end_round(pool)
    return pool[taken]
