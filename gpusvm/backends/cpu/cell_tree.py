"""The k-d tree whose leaves are the cells of `backends.cells`.

Each box is split at the middle of its longest side. The tree is grown on a sample, and one pass then sends every row to
its leaf and finds the leaves' exact boxes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.cpu.runtime.compiling import compiled, inlined
from gpusvm.backends.cpu.runtime.memory import frozen
from gpusvm.backends.cpu.tuning import PASS_VALUES
from gpusvm.backends.protocol import Floats, Indices, Matrix

MOST_CELLS = 2048
MOST_DEPTH = 200
SAMPLED_ROWS = 16 * MOST_CELLS  # the tree is grown on these, with up to 64 in a leaf


def leaves(X: Matrix, cell_rows: int) -> tuple[NDArray[np.uint16], Floats, NDArray[np.uint8]]:
    """Each row's cell, the squared distances between the cells' boxes, and each cell's seam."""
    count, width = X.shape
    tree, seam = _sampled_tree(X, cell_rows)
    cells = seam.size
    cell = np.empty(count, np.uint16)
    low = np.full((cells, width), np.inf)
    high = np.full((cells, width), -np.inf)
    step = PASS_VALUES // width  # Ctrl-C gets through between calls.
    for first in range(0, count, step):
        _route(_read_only(X[first : first + step]), *tree, cell[first : first + step], low, high)
    distances = np.zeros((cells, cells))
    _box_distances(low.T.copy(), high.T.copy(), distances)
    return cell, distances, seam


def _read_only(X: Matrix) -> Matrix:
    return frozen(X, X.dtype).reshape(X.shape)


def _sampled_tree(X: Matrix, cell_rows: int) -> tuple[tuple[Indices, Floats, Indices], NDArray[np.uint8]]:
    """Each node's column, cut and link, and each leaf's seam.

    A row goes on to node `link` if its value is below the cut, else to the one after that. A leaf's column is −1, and
    its link is its cell.
    """
    count, width = X.shape
    chosen = np.sort(np.random.default_rng(0).choice(count, min(count, SAMPLED_ROWS), replace=False))
    leaf_rows = max(cell_rows * chosen.size // count, 4 * chosen.size // MOST_CELLS)
    sample = _read_only(X[chosen])
    low, high = np.empty((2, width))
    column, link = np.full((2, 2 * MOST_CELLS), -1, np.int32)
    cut = np.empty(2 * MOST_CELLS)
    seams: list[int] = []
    nodes = 1
    pending = [(0, np.arange(chosen.size, dtype=np.int32), 0, 0)]
    while pending:  # depth first, so that neighbours in number are neighbours in space
        node, rows, depth, seam = pending.pop()
        below = 0
        if rows.size > leaf_rows and depth < MOST_DEPTH and nodes + 2 <= column.size:
            side, cut[node], below = _split(sample, rows, low, high)
        if 0 < below < rows.size:
            column[node] = side
            link[node] = nodes
            pending += [(nodes + 1, rows[below:], depth + 1, depth), (nodes, rows[:below], depth + 1, seam)]
            nodes += 2
        else:
            link[node] = len(seams)
            seams.append(seam)
    return (column, cut, link), np.array(seams, np.uint8)


@inlined
def _widen(values: Floats, low: Floats, high: Floats) -> None:
    for k in range(low.size):
        low[k] = values[k] if values[k] < low[k] else low[k]
    for k in range(low.size):
        high[k] = values[k] if values[k] > high[k] else high[k]


@compiled
def _split(X: Matrix, rows: Indices, low: Floats, high: Floats) -> tuple[int, float, int]:
    """The longest side of the rows' box, its middle, and how many rows lie below that. Those are put first."""
    for k in range(low.size):
        low[k] = np.inf
        high[k] = -np.inf
    for row in rows:
        _widen(X[row], low, high)
    longest = 0
    for k in range(low.size):
        longest = k if high[k] - low[k] > high[longest] - low[longest] else longest
    cut = low[longest] / 2 + high[longest] / 2
    below = 0
    for i in range(rows.size):
        if X[rows[i], longest] < cut:
            rows[i], rows[below] = rows[below], rows[i]
            below += 1
    return longest, cut, below


@compiled
def _route(X: Matrix, column: Indices, cut: Floats, link: Indices, cell: Any, low: Floats, high: Floats) -> None:
    """Find each row's cell, and widen that cell's box to hold it."""
    for row in range(len(X)):
        node = 0
        while column[node] >= 0:
            node = link[node] + (X[row, column[node]] >= cut[node])
        cell[row] = link[node]
        _widen(X[row], low[link[node]], high[link[node]])


@compiled
def _box_distances(low: Floats, high: Floats, squared: Floats) -> None:
    """The boxes are shaped (columns, cells), so that the inner loop runs along memory and is vectorised."""
    for a in range(len(squared)):
        totals = squared[a]
        for k in range(len(low)):
            lows = low[k]
            highs = high[k]
            own_low = low[k, a]
            own_high = high[k, a]
            for b in range(totals.size):
                apart = max(own_low - highs[b], lows[b] - own_high, 0.0)
                totals[b] += apart * apart
