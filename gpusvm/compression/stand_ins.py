"""Rows in place of a model's own support vectors, at which it behaves unlike anywhere else.

Under a narrow kernel each vector sits on a peak of its own, so agreement there says nothing about new rows. A stand-in
takes each column from one of the vector's nearest rows, at random. It is then about as far from them as a new row would
be.
"""

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors

from gpusvm.backends.protocol import Mask, Matrix

PARENTS = 4  # the vector, and its nearest rows
DRAWS = 1 << 16  # in the table that says which parent gives a column
DIRECTIONS = 6  # onto which rows are projected, to find those that are vectors
PROBES = 500  # vectors that show the usual distance from one to the next
SAME_SHARE = 0.1  # of that distance. Rounding, or a transformer that isn't exact, moves a row by less.


def without_vectors(rows: Matrix, vectors: Matrix, random: np.random.Generator) -> Matrix:
    """The rows, in another order, with a stand-in for each that is a vector. Both are dense, or both sparse."""
    is_vector = are_among(rows, vectors, random)
    if not is_vector.any():
        return rows
    search = NearestNeighbors(n_neighbors=min(PARENTS, rows.shape[0]), algorithm="brute").fit(rows)
    parents = search.kneighbors(rows[is_vector], return_distance=False)
    draws = random.integers(parents.shape[1], size=DRAWS)
    offsets = random.integers(DRAWS, size=len(parents))
    mixed = sp.csr_array((len(parents), rows.shape[1]))
    for k, parent in enumerate(parents.T):
        given = sp.coo_array(rows[parent])
        given.data = given.data * (draws[(given.col + offsets[given.row]) % DRAWS] == k)
        mixed = mixed + given.tocsr()
    return stacked(rows[~is_vector], mixed if sp.issparse(rows) else mixed.toarray())


def stacked(first: Matrix, second: Matrix) -> Matrix:
    return sp.vstack([first, second], "csr") if sp.issparse(first) else np.vstack([first, second])


def are_among(rows: Matrix, vectors: Matrix, random: np.random.Generator) -> Mask:
    """Which rows equal one of the vectors, but for rounding."""
    if not vectors.shape[0]:
        return np.zeros(rows.shape[0], bool)
    directions = random.normal(size=(rows.shape[1], DIRECTIONS))
    known = vectors @ directions
    tree = KDTree(known)
    rounding = 1e-12 * np.abs(known).max()
    distances = tree.query(known[random.permutation(len(known))[:PROBES]], k=2)[0][:, 1]
    distances = distances[np.isfinite(distances) & (distances > rounding)]
    reach = SAME_SHARE * np.median(distances) if distances.size else rounding
    return np.isfinite(tree.query(rows @ directions, distance_upper_bound=reach)[0])
