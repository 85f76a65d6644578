"""A certificate's float64 sums, a square of values at a time; see `backends.sharing`."""

from itertools import islice

import numpy as np

from gpusvm.backends.blas_threads import limit_this_thread, one_blas_thread
from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.values.computed import ComputedValues
from gpusvm.backends.cpu.values.symmetric import side_of
from gpusvm.backends.protocol import Floats
from gpusvm.backends.sharing import Prices, Square, Union

HELD_SUMS = 1 << 20  # of the squares that threads have finished, before they are added in order
COEFFICIENTS_PER_VARIABLE = 4  # the most in a union's table, so that it takes less memory than the wave's state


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
        block = computed.block(union.rows[sources], union.rows[targets], worker)[:, : -tuning.LINE]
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
