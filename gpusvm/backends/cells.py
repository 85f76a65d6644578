"""Cells of nearby rows. Under a narrow distance kernel, most pairs of cells have only negligible values.

The cells are the leaves of a k-d tree. The gap between two leaves' boxes bounds every kernel value between their rows,
so a back end can pass over those that are below its roundoff.
"""

import numpy as np

from gpusvm.backends.kernel import Kernel, Kind
from gpusvm.backends.protocol import Cells, Floats, Indices, Matrix

# exp(−x) is below the roundoff of a float of this many bytes.
NEGLIGIBLE = {4: 17, 8: 38}
FEWEST_ROWS = 4000  # With fewer, there is little to save.
MOST_COLUMNS = 128  # In more, boxes say little about distances.
CELL_ROWS = 128  # in a cell, about, unless that would make too many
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
    from gpusvm.backends.cpu.cell_tree import leaves  # It needs Numba, which a GPU's fit otherwise doesn't.

    cell, distances, seam = leaves(X, CELL_ROWS)
    exponent = np.fmin(_exponent(kernel, distances), 255).astype(np.uint8)
    sizes = np.bincount(cell)
    if np.einsum("a,ab,b", sizes, exponent >= NEGLIGIBLE[4], sizes) < WORTHWHILE_SHARE * count**2:
        return None
    order = np.argsort(cell, kind="stable").astype(np.int32)
    return order, Cells(np.repeat(np.arange(seam.size, dtype=np.int32), sizes), exponent, seam)


def _exponent(kernel: Kernel, squared_distance: Floats) -> Floats:
    return kernel.gamma * (squared_distance if kernel.kind == Kind.RBF else np.sqrt(squared_distance))
