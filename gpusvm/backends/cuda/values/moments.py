"""Column means and variances."""

from functools import partial

import numpy as np

from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device import kernels
from gpusvm.backends.cuda.device.driver import Device
from gpusvm.backends.cuda.device.recovery import first_that_fits
from gpusvm.backends.cuda.values.rows import on_device
from gpusvm.backends.protocol import Floats, Matrix

MOST_BANDS = 65535  # the limit of grid.y


def column_moments(device: Device, X: Matrix) -> tuple[Floats, Floats]:
    """The device reduces bands of rows, and the host merges them (Chan, Golub and LeVeque)."""
    count = X.shape[0]
    band = tuning.MOMENT_ROWS
    room = min(tuning.chunk_bytes(device.free_bytes()), 4 * tuning.PIECE_BYTES)
    strips = max(room // (min(band, count) * X.itemsize + 16), 1)
    attempts = [partial(_all_bands, device, X, max(strips >> halvings, 1)) for halvings in range(strips.bit_length())]
    means, squares = first_that_fits(device, attempts)
    sizes = np.diff(np.arange(0, count, band), append=count)[:, None]
    with np.errstate(invalid="ignore", over="ignore"):
        origin = np.where(np.isfinite(means[0]), means[0], 0.0)
        mean = origin + (sizes / count * (means - origin)).sum(axis=0)
        return mean, (squares + sizes * (means - mean) ** 2).sum(axis=0) / count


def _all_bands(device: Device, X: Matrix, strips: int) -> Floats:
    """In chunks of at most `strips` columns of one band each. The result doesn't depend on the chunks."""
    (count, columns) = X.shape
    band = tuning.MOMENT_ROWS
    bands = min(max(strips // columns, 1), MOST_BANDS)
    across = min(strips, columns)
    out = np.empty((2, tuning.ceil_div(count, band), columns))
    for first in range(0, out.shape[1], bands):
        for left in range(0, columns, across):
            chunk = X[first * band : (first + bands) * band, left : left + across]
            out[:, first : first + bands, left : left + across] = _band_moments(device, chunk)
    return out


def _band_moments(device: Device, X: Matrix) -> Floats:
    count, columns = X.shape
    bands = tuning.ceil_div(count, tuning.MOMENT_ROWS)
    out = device.empty((2, bands, columns), np.float64)
    shape = np.int32(count), np.int32(columns), np.int32(tuning.MOMENT_ROWS)
    grid = tuning.ceil_div(columns, tuning.WARP), bands
    kernels.launch(device, ("moments", X.itemsize), grid, tuning.THREADS, on_device(device, X), *shape, out[0], out[1])
    return device.download(out)
