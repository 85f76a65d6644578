"""A certificate's precise sums, a square of values at a time; see `backends.sharing`."""

import numpy as np

from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device import kernels
from gpusvm.backends.cuda.device.driver import Device, DeviceArray
from gpusvm.backends.cuda.device.kernels import Pacer, launch_work
from gpusvm.backends.cuda.tuning import WARP, ceil_div, round_up
from gpusvm.backends.cuda.values.library_product import largest_side, multiply_rate
from gpusvm.backends.cuda.values.lists import Coverage, Lists
from gpusvm.backends.cuda.values.product import Product, float64_cost
from gpusvm.backends.cuda.values.rows import PRECOMPUTED
from gpusvm.backends.cuda.values.screening import Method
from gpusvm.backends.protocol import Floats
from gpusvm.backends.sharing import Prices, Union

GROUP = 8  # problems that a thread block of apply.cu takes
TABLES_SHARE = 0.25  # of the room, for the coefficients and the sums


def prices_of(device: Device, method: Method, room: int) -> Prices | None:
    """None where squares can't serve. They skip no cells, need room, and take K to be exactly symmetric."""
    blocks = method.blocks
    most_values = launch_work(device) / blocks.work_per_value
    side = largest_side(
        lambda side: 8 * side**2 + blocks.square_bytes(side), int((1 - TABLES_SHARE) * room), most_values
    )
    if method.fused.cells or method.fused.variant[0] == PRECOMPUTED or not side:
        return None
    return Prices(
        fused=method.fused.work_per_value,
        stored=blocks.work_per_value + 3 * 8 * tuning.BYTE_COST,  # written once, and read in up to two directions
        applied=float64_cost(device),
        square=tuning.SQUARE_SECONDS * multiply_rate(device),
        side=side if isinstance(blocks, Product) else min(side, blocks.side),
        most_coefficients=int(TABLES_SHARE * room) // 20,  # 8 bytes in each table, and 4 for the row's number
    )


def side_for(device: Device, method: Method, union: Union, prices: Prices) -> int:
    """With very many problems, multiplying a full square would take longer than a launch may."""
    most_values = launch_work(device) / _work_per_value(device, method, union)
    return min(prices.side, round_up(int(most_values**0.5) + 1, WARP))


def _work_per_value(device: Device, method: Method, union: Union) -> float:
    return method.blocks.work_per_value + 2 * union.problems.size * float64_cost(device)


def union_sums(device: Device, method: Method, union: Union, side: int, pacer: Pacer) -> Floats:
    """Shaped (the union's rows, its problems). `side` is from `side_for`."""
    rows = device.upload(union.rows)
    coef = device.upload(union.coefficients())
    sums = device.zeros(coef.shape, np.float64)
    stride = min(side, round_up(rows.size, WARP))
    values = device.empty(stride**2, np.float64)
    work = _work_per_value(device, method, union)
    for sources, targets, mirrored in union.squares(side):
        down, across = rows[sources], rows[targets]
        launch = method.blocks.gram(
            Coverage(device), Lists(down.size, down), Lists(across.size, across), values, stride
        )
        pacer.run([(launch, down.size * across.size * work)])
        _apply(device, values, (1, stride), coef[sources], sums[targets])
        if mirrored:
            _apply(device, values, (stride, 1), coef[targets], sums[sources])
    return device.download(sums)


def _apply(device: Device, values: DeviceArray, steps: tuple[int, int], coef: DeviceArray, sums: DeviceArray) -> None:
    rows, problems = sums.shape
    blocks = ceil_div(rows, WARP) * ceil_div(problems, GROUP)
    args = values, *map(np.int64, steps), np.int32(rows), np.int32(len(coef)), coef, np.int32(problems), sums
    kernels.launch(device, "apply_square", blocks, tuning.threads_for(len(coef) * WARP, each=64), *args)
