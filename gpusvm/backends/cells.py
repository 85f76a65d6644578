"""Cells of nearby rows. Under a narrow distance kernel, most pairs of cells have only negligible values.

The cells are the leaves of a k-d tree. The gap between two leaves' boxes bounds every kernel value between their rows,
so a back end can pass over those that are below its roundoff.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from gpusvm.backends.kernel import Kernel, Kind
from gpusvm.backends.protocol import Cells, Counts, Floats, Indices, Matrix

# exp(−x) is below the roundoff of a float of this many bytes.
NEGLIGIBLE = {4: 17, 8: 38}
FEWEST_ROWS = 4000  # With fewer, there is little to save.
MOST_COLUMNS = 128  # In more, boxes say little about distances.
CELL_ROWS = 128  # in a cell, about, unless that would make too many
MOST_CELLS = 2048
MOST_DEPTH = 200
SAMPLED_ROWS = 16 * MOST_CELLS  # The tree is grown on these, with up to 64 in a leaf.
MEASURED_SIDES = 8  # of a node's box, at a time. Measuring them all makes a deep tree slow.
SAMPLED_PAIRS = 512
WORTHWHILE_SHARE = 0.4  # of all values, that must be skipped


def find_cells(X: Matrix, kernel: Kernel) -> tuple[Indices, Cells] | None:
    """An order of the rows, and their cells in that order. None unless X is a NumPy array and they would pay."""
    count, width = X.shape
    if not (
        isinstance(X, np.ndarray)
        and X.flags.c_contiguous
        and kernel.uses_distance
        and count >= FEWEST_ROWS
        and width <= MOST_COLUMNS
    ):
        return None
    a, b = np.random.default_rng(0).integers(count, size=(2, SAMPLED_PAIRS))
    if np.mean(_exponent(kernel, np.square(X[a] - X[b], dtype=float).sum(axis=1)) >= NEGLIGIBLE[4]) < WORTHWHILE_SHARE:
        return None
    leaves, seams = zip(*_leaves(X), strict=True)
    exponent = np.fmin(_exponent(kernel, _box_distances(X, leaves)), 255).astype(np.uint8)
    sizes = np.array([rows.size for rows in leaves])
    if np.einsum("a,ab,b", sizes, exponent >= NEGLIGIBLE[4], sizes) < WORTHWHILE_SHARE * count**2:
        return None
    of_row = np.arange(sizes.size, dtype=np.int32).repeat(sizes)
    return np.concatenate(leaves), Cells(of_row, exponent, np.array(seams, np.uint8))


def _leaves(X: Matrix) -> Iterator[tuple[Indices, int]]:
    """Each leaf's rows and seam, depth first, so that neighbours in number are neighbours in space.

    A node is split at the middle of the longest side of the box around its sampled rows.
    """
    count = len(X)
    chosen = np.sort(np.random.default_rng(0).choice(count, min(count, SAMPLED_ROWS), replace=False))
    leaf_rows = max(CELL_ROWS * chosen.size // count, 4 * chosen.size // MOST_CELLS)
    sample = np.ascontiguousarray(X[chosen].T, np.float64)
    pending = [(np.arange(count, dtype=np.int32), np.arange(chosen.size), np.ptp(sample, axis=1), 0, 0)]
    cells = 1
    while pending:
        rows, sampled, sides, depth, seam = pending.pop()
        if sampled.size > leaf_rows and depth < MOST_DEPTH and cells < MOST_CELLS:
            column = _longest_side(sample, sampled, sides)
            values = sample[column][sampled]
            cut = values.min() / 2 + values.max() / 2
            if values.min() < cut:
                below = X[:, column][rows] < cut
                pending.append((rows.compress(~below), sampled.compress(values >= cut), sides.copy(), depth + 1, depth))
                pending.append((rows.compress(below), sampled.compress(values < cut), sides, depth + 1, seam))
                cells += 1
                continue
        yield rows, seam


def _longest_side(sample: Floats, sampled: Counts, sides: Floats) -> int:
    """`sides` are those of an enclosing box. The longest are measured again, until one of those leads."""
    while True:
        columns = np.argsort(-sides, kind="stable")[:MEASURED_SIDES]
        sides[columns] = np.ptp(sample.take(columns[:, None] * sample.shape[1] + sampled), axis=1)
        if sides.argmax() in columns:
            return int(sides.argmax())


@np.errstate(over="ignore")
def _box_distances(X: Matrix, leaves: Sequence[Indices]) -> Floats:
    """Squared, between the boxes around all of the leaves' rows."""
    low, high = np.empty((2, X.shape[1], len(leaves)))
    for k, rows in enumerate(leaves):
        columns = X.take(rows, axis=0).T.copy()
        low[:, k] = columns.min(axis=1)
        high[:, k] = columns.max(axis=1)
    above = np.empty((len(leaves),) * 2)  # over the columns in which one box lies above the other
    for k in range(len(leaves)):
        apart = np.maximum(low[:, k, None] - high, 0)
        np.einsum("cb,cb->b", apart, apart, out=above[k])
    return above + above.T


def _exponent(kernel: Kernel, squared_distance: Floats) -> Floats:
    return kernel.gamma * (squared_distance if kernel.kind == Kind.RBF else np.sqrt(squared_distance))
