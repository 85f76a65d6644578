"""g −= Σⱼ coefⱼ·K(sourceⱼ, ·) on a wave's lists of sources and targets, for the update and for certification."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device import driver
from gpusvm.backends.cuda.device.driver import Device, DeviceArray
from gpusvm.backends.cuda.device.kernels import CostedLaunch, Launch, Pacer, launch_work
from gpusvm.backends.cuda.steps.state import State
from gpusvm.backends.cuda.tuning import ceil_div
from gpusvm.backends.cuda.values import squares
from gpusvm.backends.cuda.values.lists import Coverage, DeviceCells, Lists
from gpusvm.backends.cuda.values.product import (
    UNWEIGHED,
    Product,
    Weighing,
    new_partial_sums,
    sweep_struct,
    work_per_value,
)
from gpusvm.backends.cuda.values.rows import DENSE, CudaRows
from gpusvm.backends.cuda.values.screening import Method
from gpusvm.backends.kernel import Kind
from gpusvm.backends.protocol import Counts, Indices, Mask, Precision
from gpusvm.backends.rounding import NO_ERROR, ErrorBound
from gpusvm.backends.sharing import SumLists, candidates, unions_of

PROJECT_LANES = 4  # threads a row in linear.cu


class SubWave(NamedTuple):
    """Some of a wave's problems."""

    covered: Coverage
    problems: Indices
    sizes: Counts  # their numbers of variables
    largest: int  # of those
    variables: int  # in all

    @classmethod
    def of(cls, device: Device, problems: Indices, sizes: Counts) -> "SubWave":
        covered = Coverage(device, problems.size, device.upload(problems))
        return cls(covered, problems, sizes, int(sizes.max()), int(sizes.sum()))

    def launch_each(self, name: str, *args: Any) -> None:
        """A kernel that takes one thread block for each problem."""
        self.covered.bind(name, 1, tuning.threads_for(self.largest), *args)()

    def resized(self, sizes: Counts) -> "SubWave":
        return self._replace(sizes=sizes, largest=int(sizes.max()), variables=int(sizes.sum()))

    def within(self, which: Mask) -> "SubWave":
        """`which` has an entry for each problem of the wave."""
        kept = which[self.problems]
        return SubWave.of(self.covered.device, self.problems[kept], self.sizes[kept])


class Separated(NamedTuple):
    """As in separate.cu."""

    row: DeviceArray
    coef: DeviceArray
    stored_count: DeviceArray
    computed_count: DeviceArray
    computed_offset: DeviceArray


class GradientPass:
    def __init__(self, rows: CudaRows, state: State, offsets: Counts, cells: DeviceCells | None) -> None:
        self._rows = rows
        self._offsets = offsets
        self.values_in_squares = 0  # The wave's status counts the others.
        self._state = state
        self._partial = new_partial_sums(rows.device, state.row.size)
        weights = state.source_count.size * rows.width
        self.cells = cells
        self.collapses = rows.kernel.kind == Kind.LINEAR and rows.layout == DENSE and 8 * weights <= rows.scratch
        self._weights = rows.device.empty(weights, np.float64) if self.collapses else None

    def work_per_value(self, precision: Precision) -> float:
        """Of the update, on average, for each source and target."""
        if self.collapses:  # A target costs one value, however many sources a round has.
            return work_per_value(self._rows, np.float64) / self._state.set_size
        return tuning.READ_COST if self.reads_all(precision) else work_per_value(self._rows, precision)

    def reads_all(self, precision: Precision) -> bool:
        cache = self._rows.cache
        return bool(precision == np.float32 and cache and cache.is_whole and cache.filled)

    def product(self, precision: Precision) -> Product:
        """Reads the kernel values if all of them are stored, and otherwise computes them."""
        cache = self._rows.cache
        if self.reads_all(precision):
            return Product(cache.sources, cache.targets, precision)
        return Product(self._rows, self._rows, precision, self.cells)

    def launches(
        self,
        subwave: SubWave,
        most_sources: int,
        precision: Precision,
        gradient: DeviceArray,
        weighted: ErrorBound = NO_ERROR,
    ) -> Iterator[CostedLaunch]:
        """A `weighted` bound, times each kernel value, is added to the anchor's error."""
        state = self._state
        weighing = UNWEIGHED if weighted == NO_ERROR else Weighing(self._partial_errors, self._rows.norms, weighted)
        cache = self._rows.cache
        sources = Lists(most_sources, state.source_row, state.source_coef, state.offsets, state.source_count)
        targets = Lists(subwave.largest, state.target_row, None, state.offsets, state.target_count)
        if self.collapses:
            yield from self._collapsed(subwave, sources, targets, gradient)
            return
        if precision == np.float32 and cache and cache.filled and not cache.is_whole:
            separated = self._separated
            args = state.struct, cache.sources.columns, driver.struct(*separated)
            yield subwave.covered.bind("separate", 1, tuning.threads_for(most_sources), *args), 0
            stored = Lists(most_sources, separated.row, separated.coef, state.offsets, separated.stored_count)
            reading = Product(cache.sources, cache.targets, precision)
            yield from self._windows(reading, subwave, stored, targets, gradient, weighing)
            sources = stored._replace(offsets=separated.computed_offset, counts=separated.computed_count)
        yield from self._windows(self.product(precision), subwave, sources, targets, gradient, weighing)

    def subtract_precisely(
        self, method: Method, subwave: SubWave, source_count: Counts, room: int, pacer: Pacer
    ) -> None:
        """From the anchor's gradient. `source_count` is 0 for the problems outside the subwave."""
        state = self._state
        sources = Lists(int(source_count.max()), state.source_row, state.source_coef, state.offsets, state.source_count)
        # There may be very few targets, and a pass that was sized for all the variables would take many idle launches.
        target_count = self._rows.device.download(state.target_count).astype(np.int64)
        subwave = subwave.resized(target_count[subwave.problems])
        targets = Lists(subwave.largest, state.target_row, None, state.offsets, state.target_count)
        try:
            done = self._sum_in_squares(method, source_count, target_count, room, pacer)
        except MemoryError:
            done = np.zeros(source_count.size, np.bool_)
        if done.any():
            single_split = sweep_struct(self._partial, 0, sources.longest, 0, 1)
            covered = subwave.within(done).covered
            self._subtraction(covered, sources, targets, single_split, state.anchor_gradient, counted=False)()
        if not done[subwave.problems].all():
            rest = subwave.within(~done) if done.any() else subwave
            pacer.run(self._windows(method.fused, rest, sources, targets, state.anchor_gradient))

    def _windows(
        self,
        product: Product,
        subwave: SubWave,
        sources: Lists,
        targets: Lists,
        gradient: DeviceArray,
        weighing: Weighing = UNWEIGHED,
    ) -> Iterator[CostedLaunch]:
        """In windows of sources and, where a tile's side of them is still too much work, of targets."""
        covered = subwave.covered
        least = tuning.LEAST_WINDOW
        values = int(launch_work(covered.device) / product.work_per_value)
        window = min(max(values // subwave.variables, least), sources.longest)
        span = targets.longest
        if window * subwave.variables > values:
            span = min(max(values // (window * covered.size), least), span)
        work = window * min(span * covered.size, subwave.variables) * product.work_per_value
        for skipped in range(0, targets.longest, span):
            some = targets._replace(longest=span, skipped=skipped)
            for first in range(0, sources.longest, window):
                sums, sweep = product.sums(covered, sources, some, self._partial, first, window, weighing)
                yield sums, work
                yield self._subtraction(covered, sources, some, sweep, gradient, counted=product.counts_in_full), 0

    def _subtraction(
        self,
        covered: Coverage,
        sources: Lists,
        targets: Lists,
        sweep: driver.Struct,
        gradient: DeviceArray,
        counted: bool,
    ) -> Launch:
        threads = min(tuning.THREADS, tuning.threads_for(targets.longest, each=1))
        args = self._state.struct, sources.struct, targets.struct, sweep, gradient, np.int32(counted)
        return covered.bind("update", ceil_div(targets.longest, threads), threads, *args)

    def _sum_in_squares(
        self, method: Method, source_count: Counts, target_count: Counts, room: int, pacer: Pacer
    ) -> Mask:
        """Returns the problems for which that pays. Their sums are left as a fused pass would leave them."""
        device, state = self._rows.device, self._state
        done = np.zeros(source_count.size, np.bool_)
        prices = squares.prices_of(device, method, room)
        if prices is None or not candidates(source_count, target_count, prices).size:
            return done
        source_rows, coef, target_rows = map(device.download, (state.source_row, state.source_coef, state.target_row))
        lists = SumLists(self._offsets, source_rows, coef, source_count, target_rows, target_count)
        sums = np.zeros(coef.size)
        for union in unions_of(lists, self._rows.count, prices):
            side = squares.side_for(device, method, union, prices)
            union.deliver(squares.union_sums(device, method, union, side, pacer), sums)
            self.values_in_squares += union.value_count(side)
            done[union.problems] = True
        if done.any():
            device.write(self._partial[: sums.size], sums)
        return done

    @cached_property
    def _partial_errors(self) -> DeviceArray:
        return new_partial_sums(self._rows.device, self._state.row.size)

    @cached_property
    def _separated(self) -> Separated:
        empty = self._rows.device.empty
        variables = self._state.row.size
        problems = self._state.source_count.size
        lists = empty(variables, np.int32), empty(variables, np.float64)
        return Separated(*lists, empty(problems, np.int32), empty(problems, np.int32), empty(problems, np.int64))

    def _collapsed(
        self, subwave: SubWave, sources: Lists, targets: Lists, gradient: DeviceArray
    ) -> Iterator[CostedLaunch]:
        single_split = sweep_struct(self._partial, 0, sources.longest, 0, 1)
        work = subwave.largest * work_per_value(self._rows, np.float64)
        for covered in subwave.covered.split(int(launch_work(self._rows.device) / work)):
            for launch in self._collapsed_sums(covered, sources, targets):
                yield launch, work * covered.size
            yield self._subtraction(covered, sources, targets, single_split, gradient, counted=False), 0

    def _collapsed_sums(self, covered: Coverage, sources: Lists, targets: Lists) -> tuple[Launch, Launch]:
        rows = self._rows.struct(np.float64)
        weights = self._weights
        column_blocks = ceil_div(self._rows.width, tuning.WARP)
        threads = min(tuning.COLLAPSE_THREADS, tuning.threads_for(sources.longest, each=1))
        target_blocks = ceil_div(targets.longest * PROJECT_LANES, tuning.THREADS)
        return (
            covered.bind("collapse", column_blocks, threads, rows, sources.struct, weights),
            covered.bind("project", target_blocks, tuning.THREADS, rows, targets.struct, weights, self._partial),
        )
