"""Least squares whose columns are chosen greedily (orthogonal least squares; Chen, Cowan and Grant, 1991).

A column holds one vector's kernel values at the *points*. Tables of columns are shaped (columns, points).
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg.lapack import dgels

from gpusvm.backends.protocol import Counts, Floats

# A round adds this share of the vectors so far, within these ends, from a random pool of so many times as many.
ROUND_SHARE = 0.15
ROUND_SIZES = 8, 128
POOL_FACTOR = 4
SMALLEST_POOL = 128
ROUNDING = 1e-11  # of a column's norm. What is left of it beside the other columns is noise below that.
SEEN = 0.3  # of the usual largest value. No point is near a vector with less, so none would check its coefficient.
BLOCK = 64  # columns that LAPACK has room to factorise together


def solve(columns: Floats, targets: Floats) -> Floats:
    """The coefficients, shaped (columns, targets). A ridge at the level of rounding allows for dependent columns."""
    ridge = ROUNDING * np.linalg.norm(columns, axis=1) + np.finfo(float).tiny
    design = np.hstack([columns, np.diag(ridge)]).T
    padded = np.vstack([targets, np.zeros((ridge.size, targets.shape[1]))])
    room = BLOCK * (ridge.size + targets.shape[1])
    return dgels(design, padded, lwork=room, overwrite_a=True)[1][: ridge.size]


def best_first(
    columns_of: Callable[[Counts], Floats], candidates: Counts, targets: Floats, weight: Floats, most: int
) -> Iterator[tuple[float, int]]:
    """Candidates, each time the one of a pool that lowers the weighted squared error the most, after that gain."""
    random = np.random.default_rng(0)
    basis = np.empty((min(most + 1, weight.size), weight.size))  # orthonormal. Only what is used gets committed.
    basis[0] = weight / np.linalg.norm(weight)  # the intercept's column
    count = 1
    residual = targets * weight[:, None]
    residual -= basis[:1].T @ (basis[:1] @ residual)
    while candidates.size and count < len(basis):
        size = min(int(np.clip(ROUND_SHARE * count, *ROUND_SIZES)), len(basis) - count)
        pool = random.permutation(candidates)[: max(POOL_FACTOR * size, SMALLEST_POOL)]
        columns = columns_of(pool)
        largest = np.abs(columns).max(axis=1)
        columns *= weight
        floor = np.square(ROUNDING * np.linalg.norm(columns, axis=1))
        floor[largest < SEEN * np.median(largest)] = np.inf
        known = basis[:count]
        columns -= (columns @ known.T) @ known
        gains = _eliminate(columns @ columns.T, columns @ residual, floor, size)
        if not gains:
            return
        yield from ((gain, int(pool[place])) for place, gain in gains.items())
        new = columns[list(gains)]
        new = np.linalg.qr((new - (new @ known.T) @ known).T)[0]  # The second pass takes what rounding left.
        residual -= new @ (new.T @ residual)
        basis[count : count + len(gains)] = new.T
        count += len(gains)
        candidates = np.setdiff1d(candidates, pool[list(gains)])


def _eliminate(gram: Floats, slopes: Floats, floor: Floats, size: int) -> dict[int, float]:
    """The best columns' places and gains. A step of Gaussian elimination leaves what the others would still add."""
    floor = np.maximum(floor, ROUNDING * gram.diagonal())
    taken: dict[int, float] = {}
    while len(taken) < size and (is_new := gram.diagonal() > floor).any():
        gains = np.square(slopes).sum(axis=1) / np.where(is_new, gram.diagonal(), np.inf)
        best = int(np.where(is_new, gains, -1).argmax())
        taken[best] = gains[best]
        shares = gram[:, best, None] / gram[best, best]
        slopes -= shares * slopes[best]
        gram -= shares * gram[best]
    return taken
