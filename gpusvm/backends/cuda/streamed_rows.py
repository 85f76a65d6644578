"""Data rows that stay on the host, and visit the device a block at a time."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike, NDArray

from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device.driver import Device
from gpusvm.backends.cuda.uploader import LANES, Uploader
from gpusvm.backends.cuda.values.rows import (
    COPY_BYTES,
    DENSE,
    FIXED_BYTES,
    PRECOMPUTED,
    SPARSE,
    RowBuffers,
    longest_row,
    row_bytes,
)
from gpusvm.backends.kernel import Kernel
from gpusvm.backends.protocol import Cells, Floats, Matrix


def streaming_bytes(X: Matrix, layout: str, block_rows: int) -> int:
    """The norms, the shift, two prepared blocks and the uploader's lanes."""
    lane = sum(size * np.dtype(dtype).itemsize for size, dtype in _parts(X, layout, block_rows))
    block = block_rows * (COPY_BYTES + (row_bytes(X, layout) or (COPY_BYTES + 4) * longest_row(X) + 8))
    block += FIXED_BYTES
    return int(8 * X.shape[0] + (0 if sp.issparse(X) else 8 * X.shape[1]) + 2 * block + LANES * lane)


def rows_in_a_block(X: Matrix, layout: str, room: int) -> int:
    """A power of two, so that a small change in the free memory seldom changes the order of the sums."""
    rows = tuning.LEAST_BLOCK_ROWS
    room = min(room, tuning.STREAM_BYTES + 8 * X.shape[0])
    while rows < X.shape[0] and streaming_bytes(X, layout, 2 * rows) <= room:
        rows *= 2
    return rows


def _parts(X: Matrix, layout: str, block_rows: int) -> list[tuple[int, DTypeLike]]:
    if layout == PRECOMPUTED or not sp.issparse(X):
        return [(block_rows * X.shape[1], X.dtype)]
    stored = block_rows * longest_row(X)
    return [(stored, X.dtype), (block_rows + 1, np.int64), (stored, np.int32)]


class StreamedRows:
    """`sources` and `targets` each hold the block that was last loaded into them."""

    def __init__(
        self, device: Device, X: Matrix, kernel: Kernel, shift: Floats | None, layout: str, block_rows: int
    ) -> None:
        self.device = device
        self.kernel = kernel
        self.layout = layout
        self.block_rows = block_rows
        self.count = int(X.shape[0])
        self._X = X
        self.cells: Cells | None = None  # unused: blocks have row numbers of their own
        depth = longest_row(X)
        self.sources, self.targets = (RowBuffers(device, kernel, layout, X.shape[1], depth) for _ in range(2))
        self.sources.allocate(block_rows, block_rows * depth)
        if layout != PRECOMPUTED:  # A source's row holds its value for every target.
            self.targets.allocate(block_rows, block_rows * depth)
        self.norms = device.empty(self.count, np.float64)
        self._shift = None if shift is None else device.upload(shift)
        self._uploader = Uploader(device, _parts(X, layout, block_rows))
        try:
            self._measure()
        except BaseException:
            self.close()
            raise
        self.largest_norm = self.targets.largest_norm = self.sources.largest_norm
        self.float32_error = self.sources.error_against(self.sources)

    @property
    def median_norm(self) -> float:
        return float(np.median(self.device.download(self.norms)))

    def load(self, into: RowBuffers, rows: NDArray[Any]) -> None:
        """Queue the copy and the preparation of these rows, at most `block_rows`."""
        block = self._X[rows[0] : rows[-1] + 1] if (np.diff(rows) == 1).all() else self._X[rows]
        if self.layout == PRECOMPUTED:
            into.put_precomputed(self._uploader.send([block.toarray() if sp.issparse(block) else block])[0], rows.size)
        elif not sp.issparse(block):
            into.put_dense(self._uploader.send([block])[0], self._shift, rows.size)
        else:
            values, starts, columns = self._uploader.send([block.data, block.indptr, block.indices])
            if self.layout == SPARSE:
                self.device.assign(into.starts[: starts.size], starts)
                self.device.assign(into.columns[: columns.size], columns)
            into.put_sparse(values, starts, columns)

    def close(self) -> None:
        self._uploader.close()
        self.sources.close()
        self.targets.close()
        self.norms = self._shift = None

    def _measure(self) -> None:
        for first in range(0, self.count, self.block_rows):
            last = min(first + self.block_rows, self.count)
            self.load(self.sources, np.arange(first, last))
            if self.layout in (DENSE, SPARSE):
                self.device.assign(self.norms[first:last], self.sources.norms[: last - first])
        self.sources.measure()
