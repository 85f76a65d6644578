"""Reading kernel values in place: those of the cache, or a precomputed kernel's."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.runtime import simd
from gpusvm.backends.cpu.runtime.compiling import inlined
from gpusvm.backends.cpu.runtime.simd import at, fma, lanes, load, load_as_doubles
from gpusvm.backends.cpu.runtime.threads import Pool, for_each
from gpusvm.backends.cpu.tuning import CACHE_GAP, CACHE_SPAN, LINE, READ_COST
from gpusvm.backends.cpu.values.sinks import MOST_LINES
from gpusvm.backends.cpu.values.submatrices import Submatrices, find_item, share_out
from gpusvm.backends.protocol import Counts, Floats, Indices

COPIED_ROWS = 64  # of a block, in an item


class Store(NamedTuple):
    """An *entry* holds one source row's values against one segment of the rows."""

    values: NDArray[Any]
    entry: Counts  # (rows, segments): where the values start
    segment: Indices  # of each row
    position: Indices  # of each row in its segment


def square_store(matrix: NDArray[Any], order: Indices) -> Store:
    """For K[order, order], whose lines may be padded."""
    position = np.empty(order.size, np.int32)
    position[order] = np.arange(order.size)
    entry = matrix.shape[1] * position.astype(np.int64).reshape(-1, 1)
    return Store(matrix.reshape(-1), entry, np.zeros(order.size, np.int32), position)


@inlined
def _span_end(store: Store, targets: Indices, first: int, end: int, gap: int) -> int:
    """The targets from `first` on that lie in rising order, at most `gap` apart, within one span of one segment."""
    segment, last = at(store.segment, at(targets, first)), at(store.position, at(targets, first))
    beyond = last + CACHE_SPAN
    for t in range(first + 1, end):
        position = at(store.position, at(targets, t))
        if at(store.segment, at(targets, t)) != segment or not last <= position < min(beyond, last + gap):
            return t
        last = position
    return end


@inlined
def _start(store: Store, row: int, segment: int) -> int:
    return at(store.entry, row * store.entry.shape[1] + segment)


@inlined
def _add_four(values: NDArray[Any], starts: Any, coef: Any, k: int, count: int, totals: Floats) -> None:
    total = fma(load_as_doubles(values, starts[0] + k, count), coef[0], load(totals, k))
    total = fma(load_as_doubles(values, starts[1] + k, count), coef[1], total)
    total = fma(load_as_doubles(values, starts[2] + k, count), coef[2], total)
    simd.store(totals, k, fma(load_as_doubles(values, starts[3] + k, count), coef[3], total))


@inlined
def _sum_span(store: Store, rows: Indices, coef: Floats, first: int, segment: int, span: range, totals: Floats) -> None:
    """Four sources at a time. The last one repeats, with no weight.

    Each line of `coef` has theirs from `first` on. Lines after the first find the values in the processor's cache.
    """
    step = lanes(load(totals, 0))
    last = rows.size - 1
    size = span.stop - span.start
    for line in range(len(coef)):
        for k in range(size):
            totals[line, k] = 0.0
    for s in range(0, rows.size, 4):
        b, c, d = min(s + 1, last), min(s + 2, last), min(s + 3, last)
        starts = (
            _start(store, at(rows, s), segment) + span.start,
            _start(store, at(rows, b), segment) + span.start,
            _start(store, at(rows, c), segment) + span.start,
            _start(store, at(rows, d), segment) + span.start,
        )
        for line in range(len(coef)):
            own = coef[line][first:]
            out = totals[line]
            weights = at(own, s), at(own, b) * (b > s), at(own, c) * (c > b), at(own, d) * (d > c)
            for k in range(0, size - step + 1, step):
                _add_four(store.values, starts, weights, k, step, out)
            if size % step:
                _add_four(store.values, starts, weights, size - size % step, size % step, out)


@for_each
def _sums(
    ticket: int, store: Store, parts: Submatrices, item: int, coef: Floats, sums: Floats, adding: bool, totals: Floats
) -> None:
    targets = parts.target_rows
    part, first, end = find_item(parts, ticket, item)
    start = parts.source_start[part]
    rows = parts.source_rows[start : start + parts.source_count[part]]
    while first < end:
        beyond = _span_end(store, targets, first, end, CACHE_GAP)
        span = range(store.position[targets[first]], store.position[targets[beyond - 1]] + 1)
        _sum_span(store, rows, coef, start, store.segment[targets[first]], span, totals)
        for line in range(len(coef)):
            for t in range(first, beyond):
                total = totals[line, np.uint64(at(store.position, at(targets, t)) - span.start)]
                sums[line, np.uint64(t)] = total + sums[line, np.uint64(t)] if adding else total
        first = beyond


@for_each
def _copy(
    ticket: int, store: Store, parts: Submatrices, bands: int, place: Counts, values: NDArray[Any], positions: Indices
) -> None:
    part, band = divmod(ticket, bands)
    base, sources = parts.source_start[part], parts.source_count[part]
    start = base + band * COPIED_ROWS
    end = base + min((band + 1) * COPIED_ROWS, sources)
    targets = parts.target_rows[parts.target_start[part] :][: parts.target_count[part]]
    first = 0
    while first < targets.size and start < end:
        beyond = _span_end(store, targets, first, min(targets.size, first + positions.size), CACHE_SPAN)
        segment = store.segment[targets[first]]
        count = beyond - first
        for t in range(count):
            positions[t] = at(store.position, at(targets, first + t))
        for s in range(start, end):
            entry = _start(store, at(parts.source_rows, s), segment)
            out = at(place, s) + first
            for t in range(count):
                values[np.uint64(out + t)] = at(store.values, entry + at(positions, t))
        first = beyond


class StoredValues:
    """Serves as `ComputedValues` does, for sources that all have their entries. Sums are float64 throughout."""

    def __init__(self, store: Store, pool: Pool) -> None:
        self._store = store
        self._pool = pool
        self._totals = cache(lambda worker: np.zeros((MOST_LINES, CACHE_SPAN + LINE)))
        self._positions = cache(lambda worker: np.empty(CACHE_SPAN, np.int32))

    def store(self, parts: Submatrices, place: Counts, values: NDArray[Any]) -> None:
        if work := int(parts.source_count @ parts.target_count) * tuning.VARIABLE_COST:
            bands = -(-int(parts.source_count.max()) // COPIED_ROWS)
            args = self._store, parts, bands, place, values
            self._pool.for_each(_copy, bands * parts.source_count.size, work, *args, scratch=self._positions)

    def sum(self, parts: Submatrices, coef: Floats, sums: Floats, adding: bool = False) -> None:
        values, targets, item = share_out(parts, float(READ_COST), CACHE_SPAN // 2, self._pool.threads)
        if work := values * READ_COST + targets * tuning.VARIABLE_COST:
            args = (self._store, parts, item, *np.atleast_2d(coef, sums), adding)
            self._pool.for_each(_sums, int(parts.first_item[-1]), work, *args, scratch=self._totals)
