"""Sums of kernel values outside a wave, with a bound on their error; see `Backend.sums`."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.cuda.device import driver
from gpusvm.backends.cuda.device.kernels import Pacer, launch_work
from gpusvm.backends.cuda.tuning import THREADS, WARP, ceil_div
from gpusvm.backends.cuda.values.lists import Coverage, Lists
from gpusvm.backends.cuda.values.product import UNWEIGHED, Product, Weighing, new_partial_sums
from gpusvm.backends.cuda.values.rows import CudaRows
from gpusvm.backends.protocol import Floats, Precision
from gpusvm.backends.rounding import NO_ERROR, SAMPLED_ROWS, UNDERFLOW, PassBound, pass_bound, sampled_rows


def bounded_sums(rows: CudaRows, coef: Floats, precision: Precision) -> tuple[Floats, Floats]:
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
