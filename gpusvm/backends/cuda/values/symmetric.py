"""Filling a symmetric matrix of values, for the cache and for a search's sums over the columns."""

from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device.driver import Device, DeviceArray
from gpusvm.backends.cuda.device.kernels import Pacer, launch_work
from gpusvm.backends.cuda.values.library_product import LibraryProduct
from gpusvm.backends.cuda.values.lists import Coverage, Lists
from gpusvm.backends.cuda.values.product import Product


def fill_symmetric(
    device: Device, product: Product | LibraryProduct, rows: DeviceArray, out: DeviceArray, stride: int, pacer: Pacer
) -> None:
    """The values among these rows, in strips: each from the diagonal on, and mirrored below it. `out` is flat."""
    count = rows.size
    unit = tuning.LEAST_WINDOW if isinstance(product, Product) else product.side
    step = max(int(launch_work(device) / product.work_per_value) // count // unit, 1) * unit
    for first in range(0, count, step):
        down = Lists(min(step, count - first), rows[first:])
        across = Lists(count - first, rows[first:])
        launch = product.gram(Coverage(device), down, across, out[first * (stride + 1) :], stride, symmetric=True)
        pacer.run([(launch, down.longest * across.longest * product.work_per_value)])
