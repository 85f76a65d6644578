"""The k-d tree whose leaves are the cells of `backends.cells`.

Each box is split at the middle of its longest side. The tree is grown on a sample, and one pass then sends every row to
its leaf and finds the leaves' exact boxes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.cpu.runtime.compiling import compiled, inlined, internal
from gpusvm.backends.cpu.runtime.memory import frozen
from gpusvm.backends.cpu.tuning import PASS_VALUES
from gpusvm.backends.protocol import Counts, Floats, Indices, Matrix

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
    tree = np.empty(2 * MOST_CELLS, np.int32), np.empty(2 * MOST_CELLS), np.empty(2 * MOST_CELLS, np.int32)
    scratch = np.arange(chosen.size, dtype=np.int32), np.empty((MOST_DEPTH + 2, 5), np.int64), np.empty((2, width))
    seam = np.empty(MOST_CELLS, np.uint8)
    return tree, seam[: _grow(_read_only(X[chosen]), leaf_rows, *tree, seam, *scratch)]


@inlined
def _widen(values: Floats, low: Floats, high: Floats) -> None:
    for k in range(low.size):
        low[k] = values[k] if values[k] < low[k] else low[k]
    for k in range(low.size):
        high[k] = values[k] if values[k] > high[k] else high[k]


@internal
def _enclose(X: Matrix, rows: Indices, low: Floats, high: Floats) -> int:
    """Find the rows' box, and return its longest side."""
    for k in range(low.size):
        low[k] = np.inf
        high[k] = -np.inf
    for row in rows:
        _widen(X[row], low, high)
    longest = 0
    for k in range(low.size):
        longest = k if high[k] - low[k] > high[longest] - low[longest] else longest
    return longest


@compiled
def _grow(
    X: Matrix,
    leaf_rows: int,
    column: Indices,
    cut: Floats,
    link: Indices,
    seam: NDArray[np.uint8],
    order: Indices,
    pending: Counts,
    box: Floats,
) -> int:
    """Split depth first, and return the number of leaves. `pending` is a stack of (node, depth, start, end, seam)."""
    pending[0, 0] = 0
    pending[0, 1] = 0
    pending[0, 2] = 0
    pending[0, 3] = len(X)
    pending[0, 4] = 0
    waiting = 1
    nodes = 1
    cells = 0
    while waiting:
        waiting -= 1
        node = pending[waiting, 0]
        depth = pending[waiting, 1]
        start = pending[waiting, 2]
        end = pending[waiting, 3]
        border = start
        if end - start > leaf_rows and depth + 2 < len(pending) and nodes + 2 <= column.size:
            side = _enclose(X, order[start:end], box[0], box[1])
            column[node] = side
            cut[node] = box[0, side] / 2 + box[1, side] / 2
            link[node] = nodes
            for i in range(start, end):
                if X[order[i], side] < cut[node]:
                    order[i], order[border] = order[border], order[i]
                    border += 1
        if start < border < end:
            above = pending[waiting]
            below = pending[waiting + 1]
            below[4] = above[4]
            above[4] = depth
            above[0] = nodes + 1
            above[1] = depth + 1
            above[2] = border
            above[3] = end
            below[0] = nodes
            below[1] = depth + 1
            below[2] = start
            below[3] = border
            waiting = waiting + 2
            nodes = nodes + 2
        else:
            column[node] = -1
            link[node] = cells
            seam[cells] = pending[waiting, 4]
            cells += 1
    return cells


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
