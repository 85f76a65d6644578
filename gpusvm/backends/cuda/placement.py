"""Whether a fit's rows live on the device or stream to it, and the memory that either takes."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device import driver
from gpusvm.backends.cuda.device.driver import Device
from gpusvm.backends.cuda.device.recovery import first_that_fits
from gpusvm.backends.cuda.streamed_rows import StreamedRows, rows_in_a_block, streaming_bytes
from gpusvm.backends.cuda.values.product import spare_sums
from gpusvm.backends.cuda.values.rows import DENSE, SPARSE, CudaRows, layouts, resident_bytes
from gpusvm.backends.kernel import Kernel
from gpusvm.backends.protocol import Cells, Floats, Matrix, Result

ROUNDING_BYTES = 64 * 512  # CuPy rounds each of a fit's arrays up to 512 bytes


def least_bytes(device: Device, X: Matrix) -> int:
    return _least_for_rows(X) + 8 * spare_sums(device) + ROUNDING_BYTES


def staged(device: Device, X: Matrix, room: int, use: Callable[[Matrix], Result]) -> Result:
    """The column statistics and the rows both read X. Where it fits beside its prepared copy, it travels only once."""
    if not isinstance(X, np.ndarray) or X.nbytes + resident_bytes(X, DENSE) > room:
        return use(X)
    return first_that_fits(device, [lambda: use(device.upload(X)), lambda: use(X)])


def place_rows(
    device: Device, X: Matrix, kernel: Kernel, shift: Floats | None, room: int, cells: Cells | None
) -> CudaRows | StreamedRows:
    """`room` is what the rows may take beyond the least."""
    return first_that_fits(device, _placements(device, X, kernel, shift, room + _least_for_rows(X), cells))


def _least_for_rows(X: Matrix) -> int:
    layout = SPARSE if sp.issparse(X) else DENSE  # a precomputed kernel takes less
    resident = resident_bytes(X, layout)
    return resident if driver.is_device_array(X) else min(resident, streaming_bytes(X, layout, tuning.LEAST_BLOCK_ROWS))


def _placements(
    device: Device, X: Matrix, kernel: Kernel, shift: Floats | None, room: int, cells: Cells | None
) -> Iterator[Callable[[], CudaRows | StreamedRows]]:
    """From the quickest to the smallest."""
    choices = layouts(X, kernel)
    on_device = driver.is_device_array(X)
    for layout in choices:
        if on_device or resident_bytes(X, layout) <= room:
            yield partial(CudaRows, device, X, kernel, shift, layout, cells)
    if on_device:
        return
    # Expanded blocks must hold a working set, or each round would sweep X several times.
    layout = choices[0] if rows_in_a_block(X, choices[0], room) >= tuning.LARGEST_SET else choices[-1]
    block_rows = rows_in_a_block(X, layout, room)
    while block_rows > tuning.LEAST_BLOCK_ROWS:
        yield partial(StreamedRows, device, X, kernel, shift, layout, block_rows)
        block_rows //= 2
    yield partial(StreamedRows, device, X, kernel, shift, choices[-1], block_rows)
