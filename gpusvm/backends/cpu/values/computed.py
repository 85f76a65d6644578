"""Kernel values between lists of rows, summed against coefficients or stored, on all threads.

The gradient update, the working set's block, the float64 check, Gram matrices and prediction are all this.
"""

from functools import partial
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.cells import NEGLIGIBLE
from gpusvm.backends.code_cache import Purpose
from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.rows import CpuRows, Data
from gpusvm.backends.cpu.runtime import simd
from gpusvm.backends.cpu.runtime.compiling import aligned_zeros, compiled, internal
from gpusvm.backends.cpu.runtime.simd import at
from gpusvm.backends.cpu.runtime.threads import Pool, take_ticket
from gpusvm.backends.cpu.tuning import LINE, PANEL, RUN
from gpusvm.backends.cpu.values import layouts, linear, postings, sinks, tile
from gpusvm.backends.cpu.values.sinks import NO_TERMS, STORE, SUM, SUM_MANY, Sink, Terms
from gpusvm.backends.cpu.values.submatrices import Submatrices, find_item, share_out, submatrix
from gpusvm.backends.kernel import Form, Kind
from gpusvm.backends.protocol import Cells, Counts, Floats, Indices, Precision


class Scratch(NamedTuple):
    layout: layouts.Layout
    sources: tile.Sources
    panel: tile.Panel
    tile: NDArray[Any]
    sums: Floats  # a panel's, for each line of a SUM
    picks: Indices  # the gathered sources that a panel needs
    least_exponent: NDArray[np.uint8]  # for each cell, its least exponent against a panel


@internal
def _pick_in_reach(
    cells: Cells, limit: int, source_rows: Indices, target_rows: Indices, least_exponent: Any, picks: Indices
) -> int:
    """List the sources whose values against these targets aren't all negligible."""
    previous = -1
    count = 0
    for k in range(least_exponent.size):
        least_exponent[k] = 255
    for row in target_rows:
        if at(cells.of_row, row) != previous:
            previous = at(cells.of_row, row)
            exponent = cells.exponent[previous]
            for k in range(least_exponent.size):
                least_exponent[k] = min(least_exponent[k], exponent[k])
    for s in range(source_rows.size):
        picks[np.uint64(count)] = s
        count += at(least_exponent, at(cells.of_row, at(source_rows, s))) < limit
    return count


@partial(compiled, name=Purpose.VALUES)
def _multiply(
    tickets: Counts,
    function: tile.KernelParameters,
    a: Data,
    b: Data,
    cells: Cells,
    limit: int,
    parts: Submatrices,
    item: int,
    sink: Sink,
    scratch: Scratch,
) -> int:
    """With a `limit`, values below exp(−limit) may be left out. Returns the number of values computed."""
    layout, sources, panel, values, sums, picks, least_exponent = scratch
    share = function.near_pair_share
    gathered = -1
    computed = 0
    while True:
        ticket = take_ticket(tickets)
        if ticket >= parts.first_item[-1]:
            return computed
        part, first_target, end_target = find_item(parts, ticket, item)
        for line in range(len(sink.coef)):
            for i in range(first_target, end_target):
                sink.sums[line, np.uint64(i)] = 0.0
        next_source = parts.source_start[part]
        end_source = parts.source_start[part] + parts.source_count[part]
        while next_source < end_source:
            first_source = next_source
            next_source += tile.rows_that_fit(a, parts.source_rows[first_source:end_source], sources)
            source_rows = parts.source_rows[first_source:next_source]
            if gathered != first_source:
                layouts.gather(layout, a, source_rows, sources, panel)
                gathered = first_source
            for s in range(source_rows.size):
                picks[s] = s
            if limit and sink.kind == STORE:
                column = first_target - parts.target_start[part]
                sinks.clear(sink, first_source, source_rows.size, column, end_target - first_target)
            for target in range(first_target, end_target, PANEL):
                target_rows = parts.target_rows[target : min(target + PANEL, end_target)]
                targets = target_rows.size
                layouts.pack(layout, b, target_rows, panel)
                tile.copy_norms(b, target_rows, panel.norms)
                operands = layouts.Operands(source_rows, sources, target_rows, panel)
                picked = source_rows.size
                if limit:
                    picked = _pick_in_reach(cells, limit, source_rows, target_rows, least_exponent, picks)
                computed += picked * targets
                for s in range(0, picked, RUN):
                    run = picks[s : min(s + RUN, picked)]
                    layouts.column_sums(layout, b, operands, run, values)
                    if share > 0:
                        tile.repair_near_pairs(share, a, source_rows, sources, run, b, target_rows, panel, values)
                    tile.apply_function(function, sources.norms, run, panel.norms, targets, values)
                    if function.sets_diagonal:
                        tile.set_diagonal(source_rows, run, target_rows, values)
                    sinks.drain(sink, first_source, run, target - parts.target_start[part], targets, values, sums)
                for line in range(len(sink.coef)):
                    for lane in range(targets):
                        sink.sums[line, np.uint64(target + lane)] += at(sums, line * PANEL + lane)
                for i in range(len(sink.coef) * PANEL):
                    sums[i] = 0.0


NO_CELLS = Cells(np.empty(0, np.int32), np.empty((0, 0), np.uint8), np.empty(0, np.uint8))
_NO_PLACES = np.empty(0, np.int64)
_NO_SUMS = np.empty((0, 0))


def _new_sources(a: CpuRows, most: int, dtype: Precision) -> tile.Sources:
    """Room for whole runs of rows. Sparse rows are ragged, so `tile.rows_that_fit` counts them as they come."""

    room = max(tuning.GATHER_VALUES, RUN * a.longest_row)
    fitting = room if a.data.sparse else room // max(a.longest_row, 1)
    rows = max(1, -(-min(fitting, most, a.count) // RUN)) * RUN
    stored = min(rows * a.longest_row, room) if a.data.sparse else rows * a.longest_row
    indexed = stored if a.data.sparse else 0
    starts = np.zeros(rows + 1, np.int64)
    return tile.Sources(np.empty(stored, dtype), np.empty(indexed, np.int32), starts, np.empty(rows, dtype))


class ComputedValues:
    """Sources from `a` against targets from `b`, in one precision. It keeps each worker's scratch memory."""

    def __init__(
        self,
        a: CpuRows,
        b: CpuRows,
        precision: Precision,
        pool: Pool,
        form: Form | None = None,
        column_sums: Floats | None = None,
    ) -> None:
        """A `form` replaces the kernel's. `column_sums` has each pair's sum over the columns, if that is known."""
        self._a = a
        self._b = b
        self._data = a.paired_with(b)
        self.precision = precision
        self.pool = pool
        self.value_cost = a.value_cost if column_sums is None else tuning.LOOKED_UP_COST
        self._column_sums = _NO_SUMS if column_sums is None else column_sums
        self._cells = a.cells if a is b and a.cells else NO_CELLS
        kernel = a.kernel
        self._function = tile.kernel_parameters(kernel, max(a.largest_norm, b.largest_norm))
        if form is not None:
            self._function = self._function._replace(form=int(form), near_pair_share=0.0)
        self._has_unit_diagonal = a is b and kernel.decays and precision == np.float32 and form is None
        share = self._function.near_pair_share
        slowdown = (tuning.FLOAT64_COST if precision == np.float64 else 1) * (tuning.REPAIR_COST if share else 1)
        self.cost = float(slowdown * self.value_cost)
        self._no_values = np.empty(0, precision)
        self._scratch: dict[int, Scratch] = {}
        self._blocks: dict[int, NDArray[Any]] = {}
        self._weights: dict[int, Floats] = {}
        self.kernel_values = 0
        self._counting = Lock()

    def store(self, parts: Submatrices, place: Counts, values: NDArray[Any]) -> None:
        self._run(parts, Sink(STORE, place, values, _NO_SUMS, NO_TERMS, _NO_SUMS))

    def matrix(self, down: Indices, across: Indices) -> NDArray[Any]:
        """K[down, across], on all threads."""
        values = np.empty((down.size, across.size), self.precision)
        self.store(submatrix(down, across), np.arange(down.size, dtype=np.int64) * across.size, values.reshape(-1))
        return values

    def block(self, down: Indices, across: Indices, worker: int) -> NDArray[Any]:
        """K[down, across] within a worker's task, in memory that its next block reuses. Rows are padded by a line."""
        stride = across.size + LINE
        if self._blocks.get(worker, self._no_values).size < down.size * stride:
            self._blocks[worker] = aligned_zeros(down.size * stride, self.precision)
        values = self._blocks[worker]
        self.store(submatrix(down, across), np.arange(down.size, dtype=np.int64) * stride, values)
        return values[: down.size * stride].reshape(down.size, stride)

    def sum(self, parts: Submatrices, coef: Floats, sums: Floats) -> None:
        """A part without sources leaves its sums as they were."""
        if self._a.kernel.kind != Kind.LINEAR:
            self._run(parts, Sink(SUM, _NO_PLACES, self._no_values, np.atleast_2d(coef), NO_TERMS, np.atleast_2d(sums)))
            return
        _, targets, item = share_out(parts, 1.0, PANEL, self.pool.threads)
        workers = self.pool.workers_for(targets * self._b.value_cost * linear.TERM_COST, parts.first_item[-1])
        args = *self._data, parts, item, coef, sums
        self.pool.run(linear.multiply, workers, *args, scratch=self._weights_of)

    def product(self, targets: Indices, sources: Indices, coef: Floats) -> Floats:
        """K[targets, sources]·coef, for each line of that."""
        sums = np.zeros((*coef.shape[:-1], targets.size))
        self.sum(submatrix(sources, targets), coef, sums)
        return sums

    def sum_many(self, sources: Indices, terms: Terms, functions: int) -> Floats:
        """A line for each function, and a column for each row of `b`, padded to whole vectors. `b` has no cells."""
        stride = -(-self._b.count // LINE) * LINE
        sums = aligned_zeros(functions * stride, np.float64).reshape(functions, stride)
        parts = submatrix(sources, np.arange(self._b.count, dtype=np.int32))
        sink = Sink(SUM_MANY, _NO_PLACES, self._no_values, _NO_SUMS, terms, sums)
        self._run(parts, sink, tuning.COEFFICIENT_COST * terms.coef.size / max(sources.size, 1))
        return sums

    def _run(self, parts: Submatrices, sink: Sink, sink_cost: float = 0.0) -> None:
        values, targets, item = share_out(parts, self.cost + sink_cost, PANEL, self.pool.threads)
        if values:
            work = (values + tuning.PACK_COST * targets) * self.value_cost + values * sink_cost
            workers = self.pool.workers_for(work, parts.first_item[-1])
            long = values * (self.cost + sink_cost) > tuning.ITEM_WORK
            limit = NEGLIGIBLE[self._no_values.itemsize] if self._cells is not NO_CELLS else 0
            # A certificate's bound needs the diagonal exact, also in the cache. A round's update is quicker without.
            function = self._function._replace(sets_diagonal=self._has_unit_diagonal and len(sink.coef) != 1)
            args = function, *self._data, self._cells, limit, parts, item, sink
            computed = self.pool.run(_multiply, workers, *args, scratch=self._scratch_of, long=long)
            with self._counting:
                self.kernel_values += sum(computed)

    def _weights_of(self, worker: int) -> Floats:
        if worker not in self._weights:
            self._weights[worker] = np.zeros(self._data[0].width)
        return self._weights[worker]

    def _scratch_of(self, worker: int) -> Scratch:
        if worker in self._scratch:
            return self._scratch[worker]
        a = self._a
        b = self._b
        width = self._data[0].width
        dtype = self.precision
        few_targets = b.count <= tuning.FEW_TARGETS and b.count * b.longest_row <= tuning.PANEL_FEATURES
        posted = a.data.sparse and width > tuning.WIDE_COLUMNS and not few_targets
        sources = _new_sources(a, tuning.POSTED_ROWS if posted else tuning.GATHER_ROWS, dtype)
        rows = sources.norms.size
        term = simd.TERMS[a.kernel.description.term]
        layout: layouts.Layout
        slots = mapped = 0
        if self._column_sums.size:
            layout = layouts.LookedUp(self._column_sums)
        elif not a.data.sparse:
            layout = layouts.Dense(term)
            slots = width
        elif not posted:
            layout = layouts.Sparse(term, postings.new_postings(0, 0, 0, dtype))
            slots = 1 + min(width, min(PANEL, b.count) * b.longest_row)
            mapped = width
        else:
            slots = 1 + min(width, tuning.COMMON_ONE_IN * a.longest_row, tuning.PANEL_FEATURES)
            layout = layouts.Sparse(term, postings.new_postings(width, rows, sources.values.size, dtype))
        floats = aligned_zeros((RUN + 1 + slots) * PANEL, dtype)
        values = floats[: RUN * PANEL]
        norms = floats[RUN * PANEL : (RUN + 1) * PANEL]
        panel = tile.Panel(floats[(RUN + 1) * PANEL :], norms, np.zeros(mapped, np.int32), np.zeros(slots, np.int32))
        sums = aligned_zeros(sinks.MOST_LINES * PANEL, np.float64)
        least_exponent = np.empty(len(self._cells.exponent), np.uint8)
        self._scratch[worker] = Scratch(layout, sources, panel, values, sums, np.empty(rows, np.int32), least_exponent)
        return self._scratch[worker]
