"""Data rows on the device: shifted, padded, in both precisions and with their norms."""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device import driver, kernels
from gpusvm.backends.cuda.device.driver import Device, DeviceArray
from gpusvm.backends.cuda.device.failures import first_that_fits
from gpusvm.backends.kernel import NEAR_PAIR, Kernel, Kind, Term
from gpusvm.backends.protocol import Cells, Floats, Matrix, Precision
from gpusvm.backends.rounding import ErrorBound, float32_error

# The layouts of rows.cuh.
DENSE = "Dense"
BLOCKED = "Blocked"
SPARSE = "Sparse"
PRECOMPUTED = "Precomputed"
SUMMED = "Summed"
PAIRED = "Paired"
COPY_BYTES = 4 + 8  # a value in both precisions
FIXED_BYTES = 3 * 8 + 8  # the rows' three extremes, and the end of CSR's last row
FUNCTION_ROUNDOFFS = 4  # see function.cuh
MOST_BANDS = 65535  # the limit of grid.y


def on_device(device: Device, X: Matrix) -> DeviceArray:
    return device.adopt(X) if driver.is_device_array(X) else device.upload(X)


def padded_width(columns: int) -> int:
    return tuning.round_up(max(columns, 1), math.lcm(tuning.TILES[DENSE, 4].depth, tuning.TILES[DENSE, 8].depth))


def sparse_cost(mean_stored: float) -> float:
    return tuning.SPARSE_COST + tuning.NON_ZERO_COST * mean_stored


def scratch_bytes(count: int, width: int) -> int:
    """Holds a piece of X while it is prepared, and then a wave's cells or linear weights."""
    return min(max(tuning.PIECE_BYTES, 8 * width), 8 * count * width)


def resident_bytes(X: Matrix, layout: str) -> int:
    """The most that `CudaRows` takes, with its scratch space."""
    count = X.shape[0]
    width = padded_width(X.shape[1])
    row_bytes = {DENSE: COPY_BYTES * width, SPARSE: 0, PRECOMPUTED: 8 * X.shape[1]}[layout]
    total = count * (row_bytes + COPY_BYTES) + FIXED_BYTES
    if layout != SPARSE:
        total += scratch_bytes(count, width) + 8 * width
    if sp.issparse(X):
        total += 8 * count + X.nnz * (X.dtype.itemsize + 4 + (COPY_BYTES if layout == SPARSE else 0))
    return int(total)


def layouts(X: Matrix, kernel: Kernel) -> list[str]:
    """Those worth using, the quickest first."""
    if kernel.kind == Kind.PRECOMPUTED:
        return [PRECOMPUTED]
    if not sp.issparse(X):
        return [DENSE]
    count, columns = X.shape
    return [DENSE, SPARSE] if columns <= sparse_cost(X.nnz / max(count, 1)) else [SPARSE]


class RowBuffers:
    """What a tile reads: prepared rows, or stored kernel values."""

    def __init__(self, device: Device, kernel: Kernel, layout: str, features: int, mean_stored: float) -> None:
        self.device = device
        self.kernel = kernel
        self.layout = layout
        self.width = {DENSE: padded_width(features), SPARSE: 0, PRECOMPUTED: features}[layout]
        product = {DENSE: self.width, SPARSE: sparse_cost(mean_stored), PRECOMPUTED: 0}[layout]
        self.value_cost = tuning.FUNCTION_COST + product * kernel.description.term.cost  # in multiply-adds
        self.largest_norm = 0.0
        self.non_zeros = 0.0  # the most in a row
        self.peak_share = 0.0  # the most that one column has of its row's norm
        self.values: dict[Precision, DeviceArray] = {np.float32: None, np.float64: None}
        self._norms = self.values.copy()
        self.starts: DeviceArray = None
        self.columns: DeviceArray = None
        self.sums: DeviceArray = None  # see `Backend.share_sums`
        self.sums_share = 0.0  # of A + B, by which those may be off beyond float64's own rounding

    @property
    def norms(self) -> DeviceArray:
        return self._norms[np.float64]

    def struct(self, precision: Precision) -> driver.Struct:
        fields = self.values[precision], self._norms[precision], self.starts, self.columns
        return driver.struct(
            *fields, np.int64(self.width), self.sums, np.int64(0 if self.sums is None else self.sums.shape[1])
        )

    def variant(self, precision: Precision) -> tuple[str, int]:
        """The layout and the bytes a value of the tile that serves these rows."""
        size = 8 if self.values[precision] is None else np.dtype(precision).itemsize
        if self.sums is not None:
            return SUMMED, size
        if self.layout != PRECOMPUTED and (self.kernel.divides or self.kernel.description.term != Term.PRODUCT):
            return f"General{self.layout}", size
        blocked = self.layout == DENSE and size == 4 and self.width > tuning.BLOCKED_WIDTH
        return BLOCKED if blocked else self.layout, size

    def error_against(self, other: "RowBuffers") -> ErrorBound | None:
        """Of the float32 fused pass. Adding a zero is exact, so a product meets at most a rounding a term."""
        variant = self.variant(np.float32)
        depth = int(max(self.non_zeros, other.non_zeros))
        if variant[0] == SUMMED:
            depth = int(depth * NEAR_PAIR)  # of a near pair, which is summed anew
        elif variant[0] == BLOCKED:
            depth = min(depth, tuning.BLOCK_COLUMNS + tuning.ceil_div(self.width, tuning.BLOCK_COLUMNS))
        elif self.layout == SPARSE:  # a lane's share, the warp's sum, and each further table that the source is in
            depth = min(depth, depth // tuning.WARP + 20 + depth // 1024)
        run = (4 * tuning.TILES[variant].per_thread - 1).bit_length()  # see sums.cu
        return float32_error(self.kernel, max(self.largest_norm, other.largest_norm), depth, run, FUNCTION_ROUNDOFFS)


class CudaRows(RowBuffers):
    """All of X, on the device."""

    def __init__(
        self, device: Device, X: Matrix, kernel: Kernel, shift: Floats | None, layout: str, cells: Cells | None = None
    ) -> None:
        self.count, columns = map(int, X.shape)
        super().__init__(device, kernel, layout, columns, X.size / max(self.count, 1))  # a sparse size counts non-zeros
        self.came_from_device = driver.is_device_array(X)
        self.csr = X if sp.issparse(X) else None
        self.scratch = scratch_bytes(self.count, self.width)
        self.cells = cells
        self.cache: Any = None  # see `cache.shared_cache`
        self._largest = device.zeros(3, np.uint64)
        if self.csr is not None:
            self._prepare_sparse(X)
        elif layout == PRECOMPUTED and self._can_serve(X):
            self._prepare("prepare_precomputed", 0, self.count, X, np.int32(self.count), np.int32(columns))
            self.values[np.float64] = X
        else:
            self._prepare_in_pieces(X, shift)
        self.largest_norm, self.non_zeros, self.peak_share = device.download(self._largest).view(np.float64).tolist()
        self.float32_error = self.error_against(self)

    @cached_property
    def median_norm(self) -> float:
        return float(np.median(self.device.download(self.norms)))

    def close(self) -> None:
        self.values, self._norms = dict.fromkeys(self.values), dict.fromkeys(self._norms)
        self.starts = self.columns = self.sums = self._largest = self.cache = None

    def _can_serve(self, X: Matrix) -> bool:
        here = self.came_from_device and driver.device_index(X) == self.device.index
        return bool(here and X.dtype == np.float64 and X.flags.c_contiguous)

    def _prepare_in_pieces(self, X: Matrix, shift: Floats | None) -> None:
        device = self.device
        step = max(tuning.PIECE_BYTES // (8 * max(self.width, 1)), 1)
        self._allocate(self.count * self.width)
        if self.layout == DENSE:
            shift = device.upload(np.zeros(X.shape[1]) if shift is None else shift)
        for first in range(0, self.count, step):
            piece = X[first : first + step]
            count = len(piece)
            shape = np.int32(count), np.int32(X.shape[1])
            if self.layout == DENSE:
                self._prepare(
                    "prepare_dense", first, count, on_device(device, piece), shift, *shape, np.int32(self.width)
                )
            else:
                self._prepare("prepare_precomputed", first, count, on_device(device, piece), *shape)

    def _prepare_sparse(self, X: Matrix) -> None:
        device = self.device
        self._allocate(X.data.size if self.layout == SPARSE else self.count * self.width)
        starts = device.empty(self.count + 1, np.int64)
        columns = device.empty(X.indices.size, np.int32)
        device.write(starts, X.indptr)
        device.write(columns, X.indices)
        if self.layout == SPARSE:
            self.starts = starts
            self.columns = columns
        else:
            for array in self.values.values():
                device.assign(array, 0)
        shape = np.int32(self.count), np.int32(self.width)
        self._prepare("prepare_sparse", 0, self.count, device.upload(X.data), starts, columns, *shape)

    def _allocate(self, values: int) -> None:
        for precision in (np.float64,) if self.layout == PRECOMPUTED else (np.float32, np.float64):
            self.values[precision] = self.device.empty(values, precision)
            self._norms[precision] = None if self.layout == PRECOMPUTED else self.device.empty(self.count, precision)

    def _prepare(self, name: str, first: int, count: int, values: DeviceArray, *args: Any) -> None:
        copies = [None if array is None else array[first * self.width :] for array in self.values.values()]
        copies += [None if array is None else array[first:] for array in self._norms.values()]
        modes = np.int32(self.kernel.description.term == Term.PRODUCT), np.int32(self.kernel.divides)
        blocks = tuning.ceil_div(count, tuning.THREADS // tuning.WARP)
        out = driver.struct(*copies, self._largest, *modes)
        kernels.launch(self.device, (name, values.itemsize), blocks, tuning.THREADS, values, *args, out)


def rows_within(
    device: Device, X: Matrix, kernel: Kernel, shift: Floats | None, room: int | None, cells: Cells | None = None
) -> CudaRows:
    """In the quickest layout that takes at most `room` bytes more than the smallest one."""
    *quicker, smallest = layouts(X, kernel)
    if quicker and room is None:
        room = int(tuning.EXPANDED_SHARE * device.free_bytes())
    choices = [layout for layout in quicker if resident_bytes(X, layout) - resident_bytes(X, smallest) <= (room or 0)]
    attempts = [partial(CudaRows, device, X, kernel, shift, layout, cells) for layout in (*choices, smallest)]
    return first_that_fits(device.release, attempts)


def moment_sums(X: driver.DeviceArray, weight: Floats | None, origin: Floats) -> Floats:
    """For the columns' means and variances; see moments.cu. X goes in pieces, since a strided one is copied."""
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
