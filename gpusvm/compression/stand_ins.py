"""Rows at which agreement with a model says nothing about new rows: repeated ones, and its own support vectors.

Under a narrow kernel each vector sits on a peak of its own, and under a large C the training rows keep out of the
margin. A row's stand-in is moved by the difference of two of its neighbours. It is then about as far from the
training rows as a new row would be. A mean of neighbours would drift inwards, where every fit is good.
"""

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors

from gpusvm.backends.protocol import Counts, Matrix

NEIGHBOURS = 3  # of a row, from which those two are drawn
STEP = 0.5**0.5  # of their difference, which has twice the variance of one of them
SEARCHED = 4096  # rows among which neighbours are sought, so that the time stays linear
DIRECTIONS = 6  # onto which rows are projected, to find twins
PROBES = 100  # rows that show the usual distance to the next. They are so few that most have no twin among them.
TWIN_SHARE = 0.15  # of that distance. Rounding, or measuring the same subject again, moves a row by less.


def stand_ins(rows: Matrix) -> Matrix:
    """One for each row. They stay within the range of the values, so that counts aren't negative."""
    search = NearestNeighbors(n_neighbors=min(NEIGHBOURS + 1, rows.shape[0]), algorithm="brute").fit(rows[:SEARCHED])
    nearest = search.kneighbors(rows, return_distance=False)[:, -NEIGHBOURS:]
    nearest = np.random.default_rng(0).permuted(nearest, axis=1)
    moved = rows + STEP * (rows[nearest[:, 0]] - rows[nearest[:, -1]])
    values = moved.data if sp.issparse(moved) else moved
    np.clip(values, rows.min(), rows.max(), out=values)
    return moved


def first_twins(rows: Matrix) -> Counts:
    """For each row, the first one that is nearly the same. That may be itself."""
    random = np.random.default_rng(0)
    places = rows @ random.normal(size=(rows.shape[1], DIRECTIONS))
    probes = random.permutation(places)[:PROBES]
    usual = np.median(KDTree(probes).query(probes, k=2)[0][:, 1])
    reach = TWIN_SHARE * usual + 1e-12 * np.abs(places).max()
    tree = KDTree(places)
    first = np.arange(len(places))
    for row in np.flatnonzero(np.isfinite(tree.query(places, k=2, distance_upper_bound=reach)[0][:, 1])):
        if first[row] == row:
            near = tree.query_ball_point(places[row], reach)
            first[near] = np.minimum(first[near], row)
    return first
