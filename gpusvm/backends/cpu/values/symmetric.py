"""Large blocks of the kernel matrix that are needed both ways round, a square at a time. Each value is computed once.

They are stored, or else summed for a certificate; see `backends.sharing`.
"""

from itertools import combinations_with_replacement, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.runtime.compiling import aligned_zeros
from gpusvm.backends.cpu.tuning import ITEM_WORK, LINE, PANEL, SQUARE_SIDE
from gpusvm.backends.cpu.values.computed import ComputedValues
from gpusvm.backends.protocol import Floats, Indices
from gpusvm.backends.sharing import Prices, Square, Union
from gpusvm.backends.threads import limit_this_thread, one_blas_thread

HELD_SUMS = 1 << 20  # of the squares that threads have finished, before they are added in order
COEFFICIENTS_PER_VARIABLE = 4  # the most in a union's table, so that it takes less memory than the wave's state


def side_of(computed: ComputedValues) -> int:
    return int(min(max((ITEM_WORK / computed.cost) ** 0.5 // PANEL * PANEL, PANEL), SQUARE_SIDE))


def whole_matrix(computed: ComputedValues, order: Indices) -> NDArray[Any]:
    """K[order, order], with each line padded to whole cache lines."""
    width = -(-order.size // LINE) * LINE
    matrix = aligned_zeros(order.size * width, computed.precision).reshape(order.size, width)
    side = side_of(computed)
    pieces = [slice(first, min(first + side, order.size)) for first in range(0, order.size, side)]

    def compute(square: tuple[slice, slice], worker: int) -> None:
        down, across = square
        matrix[down, across] = block = computed.block(order[down], order[across], worker)[:, :-LINE]
        if down != across:
            matrix[across, down] = block.T

    squares = list(combinations_with_replacement(pieces, 2))
    computed.pool.each(compute, squares, order.size * (order.size + min(side, order.size)) / 2 * computed.cost)
    return matrix


def prices_of(computed: ComputedValues, variables: int) -> Prices:
    return Prices(
        fused=computed.cost,
        stored=computed.cost + tuning.SQUARE_VALUE_COST,
        applied=tuning.COEFFICIENT_COST,
        square=tuning.THREAD_WORK,
        side=side_of(computed),
        most_coefficients=COEFFICIENTS_PER_VARIABLE * variables,
    )


def union_sums(computed: ComputedValues, union: Union) -> Floats:
    """Shaped (the union's rows, its problems). The order of the additions doesn't depend on the threads."""
    coef = union.coefficients()
    sums = np.zeros_like(coef)
    side = side_of(computed)
    parts: dict[int, list[tuple[slice, Floats]]] = {}

    def multiply(numbered: tuple[int, Square], worker: int) -> None:
        number, (sources, targets, mirrored) = numbered
        limit_this_thread()
        block = computed.block(union.rows[sources], union.rows[targets], worker)[:, :-LINE]
        parts[number] = [(targets, block.T @ coef[sources])]
        if mirrored:
            parts[number].append((sources, block @ coef[targets]))

    squares = enumerate(union.squares(side))
    at_a_time = max(HELD_SUMS // (side * coef.shape[1]), computed.pool.threads)
    with one_blas_thread():
        while some := list(islice(squares, at_a_time)):
            computed.pool.each(multiply, some, len(some) * side**2 * computed.cost)
            for number, _ in some:
                for places, part in parts.pop(number):
                    sums[places] += part
    return sums
