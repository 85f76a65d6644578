"""Every pair's sum over the columns, which a search keeps for all its kernels; see `Backend.share_sums`."""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device.driver import DeviceArray
from gpusvm.backends.cuda.device.kernels import Pacer
from gpusvm.backends.cuda.values.rows import CudaRows
from gpusvm.backends.cuda.values.screening import Demand, column_sums_method
from gpusvm.backends.cuda.values.symmetric import fill_symmetric


class SharedSums(NamedTuple):
    values: DeviceArray
    share: float  # see `RowBuffers.sums_share`

    @property
    def nbytes(self) -> int:
        return int(self.values.nbytes)


def sums_bytes(count: int) -> int:
    return 8 * count * _stride(count)


def column_sums(rows: CudaRows, room: int) -> SharedSums:
    device, count = rows.device, rows.count
    product, share = column_sums_method(rows, Demand(count / 2, count, room - sums_bytes(count)))
    stride = _stride(count)
    matrix = device.empty((count, stride), np.float64)
    numbers = device.upload(np.arange(count, dtype=np.int32))
    fill_symmetric(device, product, numbers, matrix.reshape(-1), stride, Pacer(device))
    return SharedSums(matrix, share)


def _stride(count: int) -> int:
    return tuning.round_up(count, 2)  # whole packs; see store.cuh
