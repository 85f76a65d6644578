"""The sums for the column means and variances of an array on a GPU; see moments.cu."""

import numpy as np

from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device import driver, kernels
from gpusvm.backends.protocol import Floats

MOST_BANDS = 65535  # the limit of grid.y


def moment_sums(X: driver.DeviceArray, weight: Floats | None, origin: Floats) -> Floats:
    """In pieces, since one that isn't contiguous is copied."""
    device = driver.Device(driver.device_index(X))
    count, columns = X.shape
    band = tuning.MOMENT_ROWS
    step = band * min(tuning.ceil_div(tuning.PIECE_BYTES, band * columns * X.itemsize), MOST_BANDS)
    sums = np.zeros((2, columns))
    for first in range(0, count, step):
        piece = device.adopt(X[first : first + step])
        own = None if weight is None else device.upload(weight[first : first + step])
        grid = tuning.ceil_div(columns, tuning.WARP), tuning.ceil_div(len(piece), band)
        out = device.empty((2, grid[1], columns), np.float64)
        args = piece, own, device.upload(origin), *map(np.int32, (len(piece), columns, band)), out[0], out[1]
        kernels.launch(device, ("moments", X.itemsize), grid, tuning.THREADS, *args)
        sums += device.download(out).sum(axis=1)
    return sums
