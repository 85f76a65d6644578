"""Matrices of kernel values, filled in strips so that no launch is long."""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device.driver import DeviceArray
from gpusvm.backends.cuda.device.kernels import Pacer, launch_work
from gpusvm.backends.cuda.values.library_product import LibraryProduct
from gpusvm.backends.cuda.values.lists import Coverage, Lists
from gpusvm.backends.cuda.values.product import Product
from gpusvm.backends.cuda.values.rows import CudaRows
from gpusvm.backends.cuda.values.screening import Demand, accepts_sums, column_sums_method
from gpusvm.backends.protocol import Indices


def fill_matrix(product: Product, down: Indices, across: Lists, out: DeviceArray, pacer: Pacer) -> None:
    """K[down, across], into the first lines of `out`."""
    device = pacer.device
    step = max(int(launch_work(device) / product.work_per_value) // max(across.longest, 1), tuning.WARP)
    for first in range(0, down.size, step):
        some = down[first : first + step]
        launch = product.gram(
            Coverage(device), Lists(some.size, device.upload(some)), across, out[first:], out.shape[1]
        )
        pacer.run([(launch, some.size * across.longest * product.work_per_value)])


def fill_symmetric(product: Product | LibraryProduct, order: Indices, out: DeviceArray, pacer: Pacer) -> None:
    """K[order, order]. Each strip is computed from the diagonal on, and mirrored below it."""
    device = pacer.device
    rows = device.upload(order)
    count, stride = out.shape
    unit = tuning.LEAST_WINDOW if isinstance(product, Product) else product.side
    step = max(int(launch_work(device) / product.work_per_value) // count // unit, 1) * unit
    for first in range(0, count, step):
        down = Lists(min(step, count - first), rows[first:])
        across = Lists(count - first, rows[first:])
        corner = out.reshape(-1)[first * (stride + 1) :]
        launch = product.gram(Coverage(device), down, across, corner, stride, symmetric=True)
        pacer.run([(launch, down.longest * across.longest * product.work_per_value)])


class SharedSums(NamedTuple):
    values: DeviceArray
    share: float  # see `RowBuffers.sums_share`
    nbytes: int


def share_sums(rows: CudaRows, sums: SharedSums | None, room: int) -> SharedSums | None:
    """See `Backend.share_sums`."""
    count = rows.count
    stride = tuning.round_up(count, 2)  # whole packs; see store.cuh
    size = 8 * count * stride
    if rows.cells or rows.value_cost < tuning.SUMMED_SAVING * tuning.SUMMED_COST or size > room:
        return None
    if sums is None:
        try:
            product, share = column_sums_method(rows, Demand(count / 2, count, room - size))
            sums = SharedSums(rows.device.empty((count, stride), np.float64), share, size)
            fill_symmetric(product, np.arange(count, dtype=np.int32), sums.values, Pacer(rows.device))
        except MemoryError:
            return None
    if not accepts_sums(rows, sums.share):  # An earlier kernel was content with them.
        return None
    rows.sums = sums.values
    rows.sums_share = sums.share
    rows.float32_error = rows.error_against(rows)
    if not rows.kernel.near_pair_share(rows.largest_norm):  # A near pair still walks every column.
        rows.value_cost = tuning.SUMMED_COST
    return sums
