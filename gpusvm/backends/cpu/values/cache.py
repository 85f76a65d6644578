"""Kernel values kept for reuse by all problems over one data set, where reading beats computing.

An entry holds one source row's float32 values against one segment of the rows, so class pairs share their within-class
blocks. Entries are made until the memory is full and never evicted: a miss is then computed on the active targets
alone, as without a cache, whereas replacing an entry would cost a whole segment.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.cpu.runtime.compiling import aligned_zeros, compiled, internal
from gpusvm.backends.cpu.runtime.simd import at
from gpusvm.backends.cpu.tuning import LINE, READ_COST
from gpusvm.backends.cpu.values.computed import ComputedValues
from gpusvm.backends.cpu.values.stored import Store, StoredValues
from gpusvm.backends.cpu.values.submatrices import Submatrices
from gpusvm.backends.protocol import Counts, Floats, Indices

ABSENT = -1


class Lookup(NamedTuple):
    """Each part's sources, reordered so that the cached ones come first, with what goes with them."""

    rows: Indices
    origin: Counts  # the place that each had before
    cached: Counts  # for each part
    new_rows: Indices  # the entries that are still to be computed
    new_segments: Indices
    wanted: Indices  # room for a list of segments


@internal
def _segments_of(store: Store, targets: Indices, wanted: Indices) -> int:
    count = 0
    for row in targets:
        if count == 0 or at(store.segment, row) != wanted[count - 1]:
            known = False
            for segment in wanted[:count]:
                known |= segment == store.segment[row]
            if not known:
                wanted[count] = store.segment[row]
                count += 1
    return count


@compiled
def _look_up(
    store: Store, size: Counts, used: Counts, parts: Submatrices, lookup: Lookup, value_cost: float, summing: bool
) -> int:
    """Returns the number of new entries. Only a sum makes any."""
    new = 0
    for part in range(parts.source_count.size):
        start, count = parts.source_start[part], parts.source_count[part]
        targets = parts.target_rows[parts.target_start[part] :][: parts.target_count[part] if count else 0]
        wanted = lookup.wanted[: _segments_of(store, targets, lookup.wanted)]
        whole = 0
        for segment in wanted:
            whole += size[segment]
        reads = not summing or READ_COST * whole < value_cost * targets.size
        front = start
        back = start + count
        for source in range(start, start + count):
            row = parts.source_rows[source]
            needed = 0
            for segment in wanted:
                needed += size[segment] + LINE if store.entry[row, segment] == ABSENT else 0
            room = used[0] + needed <= store.values.size and new + wanted.size <= lookup.new_rows.size
            if needed and summing and reads and room:
                needed = 0
                for segment in wanted:
                    if store.entry[row, segment] == ABSENT:
                        store.entry[row, segment] = used[0]
                        used[0] += -(-size[segment] // LINE) * LINE
                        lookup.new_rows[new] = row
                        lookup.new_segments[new] = segment
                        new += 1
            if reads and not needed:
                place = front
                front = front + 1
            else:
                place = back = back - 1
            lookup.rows[place] = row
            lookup.origin[place] = source
        lookup.cached[part] = front - start
    return new


@compiled
def _reorder_and_clear(parts: Submatrices, origin: Counts, coef: Floats, reordered: Floats, sums: Floats) -> None:
    for line in range(len(coef)):
        for part in range(parts.source_count.size):
            for s in range(parts.source_start[part], parts.source_start[part] + parts.source_count[part]):
                reordered[line, s] = coef[line, origin[s]]
            for t in range(parts.target_count[part] if parts.source_count[part] else 0):
                sums[line, parts.target_start[part] + t] = 0.0


class KernelCache:
    """Serves as the float32 `ComputedValues` that it is given does, but looks among its entries first."""

    def __init__(self, direct: ComputedValues, segment: Indices, size_bytes: int) -> None:
        self._direct = direct
        count = segment.size
        self.order = np.argsort(segment, kind="stable").astype(np.int32)
        self.sizes = np.bincount(segment)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.used = np.zeros(1, np.int64)  # values; an array, so that compiled code can add to it
        position = np.empty(count, np.int32)
        position[self.order] = np.arange(count) - np.repeat(self.starts, self.sizes)
        entry = np.full((count, self.sizes.size), ABSENT, np.int64)
        # The system commits a page only when it is first written.
        capacity = min((size_bytes - entry.nbytes) // 4, count * (count + LINE * self.sizes.size))
        self.table = Store(aligned_zeros(capacity, np.float32), entry, segment.astype(np.int32), position)
        self._stored = StoredValues(self.table, direct.pool)
        self.bytes = 4 * capacity + entry.nbytes

    def store(self, parts: Submatrices, place: Counts, values: NDArray[Any]) -> None:
        """This leaves the cache as it is, so threads may call it side by side."""
        hits, misses, origin = self._divide(parts, summing=False)
        place = place.take(origin, mode="clip")
        self._direct.store(misses, place, values)
        self._stored.store(hits, place, values)

    def sum(self, parts: Submatrices, coef: Floats, sums: Floats) -> None:
        hits, misses, origin = self._divide(parts, summing=True)
        coef, sums = np.atleast_2d(coef, sums)
        reordered = np.empty_like(coef)
        _reorder_and_clear(parts, origin, coef, reordered, sums)
        self._direct.sum(misses, reordered, sums)
        self._stored.sum(hits, reordered, sums, adding=True)

    def _divide(self, parts: Submatrices, summing: bool) -> tuple[Submatrices, Submatrices, Counts]:
        places = parts.source_rows.size
        rows = np.empty(places, np.int32)
        origin = np.zeros(places, np.int64)
        cached = np.empty_like(parts.source_count)
        new_rows, new_segments = np.empty((2, 2 * places * summing), np.int32)
        lookup = Lookup(rows, origin, cached, new_rows, new_segments, np.empty(self.sizes.size, np.int32))
        if new := _look_up(self.table, self.sizes, self.used, parts, lookup, self._direct.value_cost, summing):
            self._fill(new_rows[:new], new_segments[:new])
        hits = parts._replace(source_rows=rows, source_count=cached)
        misses = hits._replace(source_start=parts.source_start + cached, source_count=parts.source_count - cached)
        return hits, misses, origin

    def _fill(self, rows: Indices, segments: Indices) -> None:
        """Compute these new entries."""
        order = np.argsort(segments, kind="stable")
        counts = np.bincount(segments, minlength=self.sizes.size)
        items = np.zeros(counts.size + 1, np.int64)
        parts = Submatrices(rows[order], np.cumsum(counts) - counts, counts, self.order, self.starts, self.sizes, items)
        self._direct.store(parts, self.table.entry[rows[order], segments[order]], self.table.values)
