"""Matrices and sums of kernel values outside the rounds, taken in strips so that no launch is long."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device import driver
from gpusvm.backends.cuda.device.driver import DeviceArray
from gpusvm.backends.cuda.device.kernels import Pacer, launch_work
from gpusvm.backends.cuda.tuning import THREADS, WARP, ceil_div
from gpusvm.backends.cuda.values.library_product import LibraryProduct
from gpusvm.backends.cuda.values.lists import Coverage, Lists
from gpusvm.backends.cuda.values.product import UNWEIGHED, Product, Weighing, new_partial_sums
from gpusvm.backends.cuda.values.rows import CudaRows
from gpusvm.backends.cuda.values.screening import Demand, accepts_sums, column_sums_method
from gpusvm.backends.protocol import Floats, Indices, Precision
from gpusvm.backends.rounding import NO_ERROR, SAMPLED_ROWS, UNDERFLOW, PassBound, pass_bound, sampled_rows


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


def bounded_sums(rows: CudaRows, coef: Floats, precision: Precision) -> tuple[Floats, Floats]:
    """See `Backend.sums`."""
    device = rows.device
    count = rows.count - coef.size
    product = Product(rows, rows, precision)
    step = min(max(int(launch_work(device) / product.work_per_value) // coef.size, WARP), count)
    bound = float32_bound(rows, product) if precision == np.float32 else PassBound(NO_ERROR, NO_ERROR, NO_ERROR)
    parts = [new_partial_sums(device, step) for _ in range(1 if bound.weighted == NO_ERROR else 2)]
    weighing = Weighing(parts[1], rows.norms, bound.weighted) if parts[1:] else UNWEIGHED
    sources = Lists(coef.size, coef=device.upload(coef))
    numbers = device.upload(np.arange(coef.size, rows.count, dtype=np.int32))
    totals, no_intercept = device.zeros((2, count), np.float64), device.zeros(1, np.float64)
    alone, pacer = Coverage(device), Pacer(device)
    for first in range(0, count, step):
        targets = Lists(min(step, count - first), numbers[first:])
        launch, sweep = product.sums(alone, sources, targets, parts[0], 0, coef.size, weighing)
        pacer.run([(launch, coef.size * targets.longest * product.work_per_value)])
        for k, part in enumerate(parts):
            args = sources.struct, targets.struct, driver.struct(part, *sweep.fields[1:]), no_intercept
            alone.bind("add_splits", ceil_div(targets.longest, THREADS), THREADS, *args, totals[k, first:])()
    sums, weighted_error = device.download(totals)
    return sums, weighted_error + bound.fixed.in_sums(coef, device.download(rows.norms))


def float32_bound(rows: CudaRows, product: Product, left_out: float = UNDERFLOW) -> PassBound:
    assert rows.float32_error is not None
    return pass_bound(rows.kernel, rows.float32_error, rows.largest_norm, left_out, partial(_sample, rows, product))


def _sample(rows: CudaRows, product: Product) -> NDArray[np.float32]:
    """K among a few rows, by the kernel that computes the working sets' blocks, which a fit has compiled already."""
    device = rows.device
    some = sampled_rows(rows.count)
    values = device.zeros((some.size, SAMPLED_ROWS), np.float32)
    product.set_gram(Coverage(device), Lists(some.size, device.upload(some)), values, SAMPLED_ROWS)()
    return device.download(values)[:, : some.size]
