"""Large blocks of the kernel matrix that are needed both ways round. Each value is computed once."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.cpu.runtime.compiling import compiled
from gpusvm.backends.cpu.runtime.memory import aligned_zeros
from gpusvm.backends.cpu.runtime.simd import at
from gpusvm.backends.cpu.tuning import ITEM_WORK, LINE, PANEL, SQUARE_SIDE, VARIABLE_COST
from gpusvm.backends.cpu.values.computed import ComputedValues
from gpusvm.backends.cpu.values.stored import Store, square_store
from gpusvm.backends.protocol import Counts, Indices

Part = tuple[int, slice]  # of a list of rows: its number and its places


@compiled
def _place(to: Any, to_down: Counts, to_across: Counts, values: Any, down: Counts, across: Counts) -> None:
    """Copy a table whose index is a sum of two parts on both sides. In bands, so that it may be transposed."""
    for band in range(0, down.size, 2 * LINE):
        for first in range(0, across.size, 4 * LINE):
            for i in range(band, min(band + 2 * LINE, down.size)):
                out, start = at(to_down, i), at(down, i)
                for j in range(first, min(first + 4 * LINE, across.size)):
                    to[np.uint64(out + at(to_across, j))] = at(values, start + at(across, j))


def side_of(computed: ComputedValues) -> int:
    return int(min(max((ITEM_WORK / computed.cost) ** 0.5 // PANEL * PANEL, PANEL), SQUARE_SIDE))


def _parts(count: int, side: int) -> list[Part]:
    return list(enumerate(slice(first, min(first + side, count)) for first in range(0, count, side)))


def _each_square(
    computed: ComputedValues, a: Indices, b: Indices, use: Callable[[NDArray[Any], Part, Part], None]
) -> None:
    """K[a, b] in squares, on all threads. If a is b, only those on and above the diagonal."""
    down, across = (_parts(rows.size, side_of(computed)) for rows in (a, b))
    squares = [(i, j) for i in down for j in across if a is not b or i[0] <= j[0]]
    values = sum(a[i].size * b[j].size for (_, i), (_, j) in squares)

    def compute(square: tuple[Part, Part], worker: int) -> None:
        use(computed.block(a[square[0][1]], b[square[1][1]], worker), *square)

    computed.pool.each(compute, squares, values * computed.cost)


def fill_between(computed: ComputedValues, kept: Store, a: Indices, b: Indices) -> None:
    """Compute the values between two lists of rows, each within one segment, into the entries of both."""

    def use(block: NDArray[Any], down: Part, across: Part) -> None:
        i = a[down[1]]
        j = b[across[1]]
        flat = block.reshape(-1)
        starts = np.arange(i.size) * block.shape[1]
        columns = np.arange(j.size)
        _place(kept.values, *_places(kept, i, j), flat, starts, columns)
        if a is not b or down != across:
            _place(kept.values, *_places(kept, j, i), flat, columns, starts)

    _each_square(computed, a, b, use)


def whole_matrix(computed: ComputedValues, order: Indices) -> NDArray[Any]:
    """K[order, order], with each line padded to whole cache lines."""
    width = -(-order.size // LINE) * LINE
    matrix = aligned_zeros(order.size * width, computed.precision).reshape(order.size, width)
    fill_between(computed, square_store(matrix, order), order, order)
    return matrix


def mirror(computed: ComputedValues, kept: Store, new: Indices, old: Indices) -> None:
    """Copy the old rows' values against the new ones into the new rows' entries."""

    def copy(part: Part, worker: int) -> None:
        rows = new[part[1]]
        _place(kept.values, *_places(kept, rows, old), kept.values, *_places(kept, old, rows)[::-1])

    if old.size:
        computed.pool.each(copy, _parts(new.size, PANEL), new.size * old.size * VARIABLE_COST)


def _places(kept: Store, sources: Indices, targets: Indices) -> tuple[Counts, Counts]:
    return kept.entry[sources, kept.segment[targets[0]]], kept.position[targets].astype(np.int64)
