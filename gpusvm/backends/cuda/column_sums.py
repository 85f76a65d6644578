"""Every pair's sum over the columns, which a search keeps for all its kernels; see `Backend.share_sums`."""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.driver import DeviceArray
from gpusvm.backends.cuda.lists import Coverage, Lists
from gpusvm.backends.cuda.pace import Pacer, launch_work
from gpusvm.backends.cuda.product import Product
from gpusvm.backends.cuda.rows import CudaRows
from gpusvm.backends.cuda.screening import Demand, column_sums_method


class SharedSums(NamedTuple):
    values: DeviceArray
    share: float  # see `RowBuffers.sums_share`

    @property
    def nbytes(self) -> int:
        return int(self.values.nbytes)


def sums_bytes(count: int) -> int:
    return 8 * count * _stride(count)


def column_sums(rows: CudaRows, room: int) -> SharedSums:
    """In strips, each from the diagonal on and mirrored below it."""
    device, count = rows.device, rows.count
    product, share = column_sums_method(rows, Demand(count / 2, count, room - sums_bytes(count)))
    stride = _stride(count)
    matrix = device.empty((count, stride), np.float64)
    numbers = device.upload(np.arange(count, dtype=np.int32))
    unit = tuning.LEAST_WINDOW if isinstance(product, Product) else product.side
    step = max(int(launch_work(device) / product.work_per_value) // count // unit, 1) * unit
    pacer = Pacer(device)
    for first in range(0, count, step):
        down = Lists(min(step, count - first), numbers[first:])
        across = Lists(count - first, numbers[first:])
        corner = matrix.reshape(-1)[first * (stride + 1) :]
        launch = product.gram(Coverage(device), down, across, corner, stride, symmetric=True)
        pacer.run([(launch, down.longest * across.longest * product.work_per_value)])
    return SharedSums(matrix, share)


def _stride(count: int) -> int:
    return tuning.round_up(count, 2)  # whole packs; see store.cuh
