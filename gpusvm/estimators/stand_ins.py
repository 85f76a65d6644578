"""Rows in place of a model's own support vectors, at which it behaves unlike anywhere else.

Under a narrow kernel each vector sits on a peak of its own, so agreement there says nothing about new rows. A stand-in
takes each column from one of the vector's nearest rows, at random. It is then about as far from them as a new row would
be.
"""

import numpy as np
import scipy.sparse as sp
from sklearn.neighbors import NearestNeighbors

from gpusvm.backends.protocol import Floats, Matrix

PARENTS = 4  # the vector, and its nearest rows
DRAWS = 1 << 16  # in the table that says which parent gives a column


def without_vectors(rows: Matrix, vectors: Matrix, random: np.random.Generator) -> Matrix:
    """The rows, in another order, with a stand-in for each that is a vector. Both are dense, or both sparse."""
    direction = random.normal(size=rows.shape[1])
    is_vector = np.isin(_projections(rows, direction), _projections(vectors, direction))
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


def _projections(rows: Matrix, direction: Floats) -> Floats:
    """Equal rows have equal ones, which a product by BLAS doesn't promise."""
    return rows @ direction if sp.issparse(rows) else (rows * direction).sum(axis=1)
