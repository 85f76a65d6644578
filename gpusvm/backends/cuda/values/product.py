"""The two uses of the kernel tile: storing its values, and summing them against coefficients."""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device import driver
from gpusvm.backends.cuda.device.driver import Device, DeviceArray
from gpusvm.backends.cuda.device.kernels import Launch
from gpusvm.backends.cuda.tuning import ceil_div
from gpusvm.backends.cuda.values.lists import Coverage, DeviceCells, Lists, no_cells
from gpusvm.backends.cuda.values.rows import DENSE, PAIRED, PRECOMPUTED, RowBuffers
from gpusvm.backends.kernel import Form
from gpusvm.backends.protocol import Precision
from gpusvm.backends.rounding import NO_ERROR, ErrorBound

TILE_THREADS = tuning.TILE_LANES**2


def float64_cost(device: Device) -> float:
    """Of a kernel value, in float32 values."""
    return tuning.FLOAT64_OVERHEAD * device.float64_slowdown


def work_per_value(rows: RowBuffers, precision: Precision) -> float:
    return rows.value_cost * (float64_cost(rows.device) if precision == np.float64 else 1)


def paired_form_work(rows: RowBuffers) -> float:
    """From a dot product in a pair of floats to a float64 value. Only the RBF kernel stays in pairs until then."""
    kernel = rows.kernel
    if kernel.description.form == Form.DECAY and not kernel.near_pair_share(rows.largest_norm):
        return tuning.PAIRED_FUNCTION_COST + tuning.PAIRED_FLOAT64S * float64_cost(rows.device)
    return (tuning.PAIRED_FLOAT64S + tuning.FUNCTION_COST) * float64_cost(rows.device)


def spare_sums(device: Device) -> int:
    return _wanted_blocks(device) * max(tile.side for tile in tuning.TILES.values())


def new_partial_sums(device: Device, targets: int) -> DeviceArray:
    """Room for the parts of a sweep over this many targets in all."""
    return device.empty(targets + spare_sums(device), np.float64)


class Weighing(NamedTuple):
    """As in sweep.cuh."""

    partial: DeviceArray = None
    norms: DeviceArray = None
    bound: ErrorBound = NO_ERROR


UNWEIGHED = Weighing()


def sweep_struct(
    partial: DeviceArray, first: int, window: int, wanted_blocks: int, side: int, weighing: Weighing = UNWEIGHED
) -> driver.Struct:
    errors, norms, bound = weighing
    weighs = driver.struct(errors, norms, np.float32(bound.constant), np.float32(bound.per_norm))
    return driver.struct(partial, *map(np.int32, (first, window, wanted_blocks, side)), weighs)


def bound_struct(bound: ErrorBound) -> driver.Struct:
    return driver.struct(np.float64(bound.constant), np.float64(bound.per_norm), np.int32(bound.power))


def _wanted_blocks(device: Device) -> int:
    return tuning.BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors


class Product:
    """K(sources, targets) in one precision. Without source rows, the sources are columns of a precomputed kernel."""

    def __init__(
        self,
        sources: RowBuffers | None,
        targets: RowBuffers,
        precision: Precision,
        cells: DeviceCells | None = None,
        form: Form | None = None,
        layout: str | None = None,
    ) -> None:
        """A `form` replaces the kernel's. A `layout` replaces that of dense rows, for float64."""
        self.variant = (layout, 8) if layout else (sources or targets).variant(precision)
        self.precision = precision = np.float32 if self.variant[1] == 4 else np.float64
        self._side = tuning.TILES[self.variant].side
        self._targets = targets.struct(precision)
        self._sources = (
            sources.struct(precision) if sources else driver.struct(*4 * [None], np.int64(0), None, np.int64(0))
        )
        self.cells = cells
        self.work_per_value = work_per_value(targets, precision)
        if layout == DENSE:
            self.work_per_value = (targets.width + tuning.FUNCTION_COST) * float64_cost(targets.device)
        elif layout == PAIRED:
            self.work_per_value = tuning.PAIRED_COLUMN_COST * targets.width + paired_form_work(targets)
        # Whether each pair of a source and a target counts as a computed value. Cells keep their own count.
        self.counts_in_full = not cells and self.variant != (PRECOMPUTED, 4)
        self.sums_key = "cell_sums" if cells else "sums", *self.variant
        kernel = targets.kernel
        share = kernel.near_pair_share(max(targets.largest_norm, (sources or targets).largest_norm))
        reals = map(precision, (kernel.gamma, kernel.coef0, share))
        form = kernel.description.form if form is None else form
        self.function = driver.struct(*reals, *map(np.int32, (form, kernel.degree, kernel.description.term)))

    def square_bytes(self, side: int) -> int:
        """Beside its result, for a block with so many rows each way."""
        return 0

    def gram(
        self, covered: Coverage, sources: Lists, targets: Lists, out: DeviceArray, stride: int, symmetric: bool = False
    ) -> Launch:
        """Writes out[problem][source][target]. See gram.cu for `symmetric`."""
        tiles = ceil_div(sources.longest, self._side) * ceil_div(targets.longest, self._side)
        args = *self._operands(sources, targets), out, np.int64(stride), np.int32(symmetric)
        return covered.bind(("gram", *self.variant), tiles, TILE_THREADS, *args)

    def set_gram(self, covered: Coverage, members: Lists, out: DeviceArray, stride: int) -> Launch:
        """K + D on working sets, whose lists have D as their coefficients."""
        tiles = ceil_div(members.longest, tuning.set_tile(tuning.TILES[self.variant]).side) ** 2
        args = *self._operands(members, members), out, np.int64(stride), np.int32(True)
        return covered.bind(("set_gram", *self.variant), tiles, TILE_THREADS, *args)

    def sums(
        self,
        covered: Coverage,
        sources: Lists,
        targets: Lists,
        partial: DeviceArray,
        first_source: int,
        window: int,
        weighing: Weighing = UNWEIGHED,
    ) -> tuple[Launch, driver.Struct]:
        """The fused pass over a window of each problem's sources, and the `Sweep` that says where its sums are."""
        wanted = _wanted_blocks(covered.device)
        if self.cells and window <= tuning.LARGEST_SET * tuning.MOST_SETS:
            wanted = min(wanted, tuning.CELL_BLOCKS_PER_MULTIPROCESSOR * covered.device.multiprocessors)
        wanted //= covered.size
        sweep = sweep_struct(partial, first_source, window, wanted, self._side, weighing)
        target_tiles = ceil_div(targets.longest, self._side)
        blocks = min(target_tiles * ceil_div(window, self._side), max(target_tiles, wanted))
        cells = self.cells.struct(self.precision) if self.cells else no_cells()
        return covered.bind(self.sums_key, blocks, TILE_THREADS, *self._operands(sources, targets), sweep, cells), sweep

    def _operands(self, sources: Lists, targets: Lists) -> tuple[driver.Struct, ...]:
        return self.function, self._sources, sources.struct, self._targets, targets.struct
