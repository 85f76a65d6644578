"""Kernel values kept for reuse by all problems over one data set, where reading beats computing.

An entry holds one source row's float32 values against one segment of the rows, so class pairs share their within-class
blocks. Entries are made until the memory is full and never evicted: a miss is then computed on the active targets
alone, as without a cache, whereas replacing an entry would cost a whole segment.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.runtime.compiling import compiled, internal
from gpusvm.backends.cpu.runtime.memory import aligned_zeros
from gpusvm.backends.cpu.runtime.simd import at
from gpusvm.backends.cpu.tuning import LINE, READ_COST
from gpusvm.backends.cpu.values import symmetric
from gpusvm.backends.cpu.values.computed import ComputedValues
from gpusvm.backends.cpu.values.jobs import Jobs
from gpusvm.backends.cpu.values.stored import Store, StoredValues
from gpusvm.backends.protocol import Counts, Floats, Indices

ABSENT = -1


class Lookup(NamedTuple):
    """Each job's sources, reordered so that the cached ones come first, with what goes with them."""

    rows: Indices
    origin: Counts  # the place that each had before
    cached: Counts  # for each job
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
    store: Store, size: Counts, used: Counts, jobs: Jobs, lookup: Lookup, value_cost: float, summing: bool
) -> int:
    """Returns the number of new entries. Only a sum makes any."""
    new = 0
    for job in range(jobs.source_count.size):
        start, count = jobs.source_start[job], jobs.source_count[job]
        targets = jobs.target_rows[jobs.target_start[job] :][: jobs.target_count[job] if count else 0]
        wanted = lookup.wanted[: _segments_of(store, targets, lookup.wanted)]
        whole = 0
        for segment in wanted:
            whole += size[segment]
        reads = not summing or READ_COST * whole < value_cost * targets.size
        fills = summing and reads and targets.size > tuning.CACHE_FILL_SHARE * whole
        front = start
        back = start + count
        for source in range(start, start + count):
            row = jobs.source_rows[source]
            needed = 0
            for segment in wanted:
                needed += size[segment] + LINE if store.entry[row, segment] == ABSENT else 0
            room = used[0] + needed <= store.values.size and new + wanted.size <= lookup.new_rows.size
            if needed and fills and room:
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
        lookup.cached[job] = front - start
    return new


@compiled
def _reorder_and_clear(jobs: Jobs, origin: Counts, coef: Floats, reordered: Floats, sums: Floats) -> None:
    for line in range(len(coef)):
        for job in range(jobs.source_count.size):
            for s in range(jobs.source_start[job], jobs.source_start[job] + jobs.source_count[job]):
                reordered[line, s] = coef[line, origin[s]]
            for t in range(jobs.target_count[job] if jobs.source_count[job] else 0):
                sums[line, jobs.target_start[job] + t] = 0.0


class KernelCache:
    def __init__(self, segment: Indices, size_bytes: int, by_symmetry: bool) -> None:
        count = segment.size
        self._by_symmetry = by_symmetry
        self.order = np.argsort(segment, kind="stable").astype(np.int32)
        self.sizes = np.bincount(segment)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.used = np.zeros(1, np.int64)  # values; an array, so that compiled code can add to it
        position = np.empty(count, np.int32)
        position[self.order] = np.arange(count) - np.repeat(self.starts, self.sizes)
        entry = np.full((count, self.sizes.size), ABSENT, np.int64)
        # The system commits a page only when it is first written.
        capacity = min((size_bytes - entry.nbytes) // 4, count * (count + LINE * self.sizes.size))
        self.store = Store(aligned_zeros(capacity, np.float32), entry, segment.astype(np.int32), position)
        self.bytes = 4 * capacity + entry.nbytes
        self._entries = np.zeros((self.sizes.size,) * 2, np.int64)  # of one segment's rows, against another

    def fill(self, computed: ComputedValues, rows: Indices, segments: Indices) -> None:
        """Compute these new entries, and complete the blocks for which that has become the cheaper way."""
        store = self.store
        sizes = self.sizes
        order = np.argsort(segments, kind="stable")
        counts = np.bincount(segments, minlength=sizes.size)
        items = np.zeros(counts.size + 1, np.int64)
        jobs = Jobs(rows[order], np.cumsum(counts) - counts, counts, self.order, self.starts, sizes, items)
        computed.store(jobs, store.entry[rows[order], segments[order]], store.values)
        if not self._by_symmetry:
            return
        new = np.bincount(store.segment[rows] * sizes.size + segments, minlength=sizes.size**2).reshape(-1, sizes.size)
        self._entries += new
        both = sizes + sizes[:, None]
        mostly_cached = self._entries + self._entries.T > tuning.COMPLETED_SHARE * both
        still_growing = new + new.T > tuning.COMPLETED_GROWTH * both
        for a, b in np.argwhere(np.triu(mostly_cached & still_growing)):
            self.complete(computed, a, b)

    def complete(self, computed: ComputedValues, a: int, b: int) -> None:
        """Give all rows of two segments their entries against each other, if there is room. Those that exist help."""
        entry = self.store.entry
        sides = [(a, b), (b, a)][: 1 + (a != b)]
        members = [self.order[self.starts[own] :][: self.sizes[own]] for own, _ in sides]
        absent = [entry[rows, other] == ABSENT for rows, (_, other) in zip(members, sides, strict=True)]
        new = [rows[lacks] for rows, lacks in zip(members, absent, strict=True)]
        lengths = [-(-self.sizes[other] // LINE) * LINE for _, other in sides]
        if self.used[0] + np.dot(lengths, [rows.size for rows in new]) > self.store.values.size:
            return
        for rows, (_, other), length in zip(new, sides, lengths, strict=True):
            entry[rows, other] = self.used[0] + length * np.arange(rows.size)
            self.used += length * rows.size
        symmetric.fill_between(computed, self.store, new[0], new[-1])
        for rows, others, lacks in zip(new, members[::-1], absent[::-1], strict=True):
            symmetric.mirror(computed, self.store, rows, others[~lacks])


class CachedValues:
    """A float32 `ComputedValues` that looks in the cache first."""

    def __init__(self, cache: KernelCache, direct: ComputedValues) -> None:
        self._cache = cache
        self._direct = direct
        self._stored = StoredValues(cache.store, direct.pool)

    def store(self, jobs: Jobs, place: Counts, values: NDArray[Any]) -> None:
        """This leaves the cache as it is, so threads may call it side by side."""
        hits, misses, origin = self._divide(jobs, summing=False)
        place = place.take(origin, mode="clip")
        self._direct.store(misses, place, values)
        self._stored.store(hits, place, values)

    def sum(self, jobs: Jobs, coef: Floats, sums: Floats) -> None:
        (hits, misses, origin) = self._divide(jobs, summing=True)
        coef, sums = np.atleast_2d(coef, sums)
        reordered = np.empty_like(coef)
        _reorder_and_clear(jobs, origin, coef, reordered, sums)
        self._direct.sum(misses, reordered, sums)
        self._stored.sum(hits, reordered, sums, adding=True)

    def _divide(self, jobs: Jobs, summing: bool) -> tuple[Jobs, Jobs, Counts]:
        cache = self._cache
        places = jobs.source_rows.size
        rows = np.empty(places, np.int32)
        origin = np.zeros(places, np.int64)
        cached = np.empty_like(jobs.source_count)
        new_rows, new_segments = np.empty((2, 2 * places * summing), np.int32)
        lookup = Lookup(rows, origin, cached, new_rows, new_segments, np.empty(cache.sizes.size, np.int32))
        if new := _look_up(cache.store, cache.sizes, cache.used, jobs, lookup, self._direct.value_cost, summing):
            cache.fill(self._direct, new_rows[:new], new_segments[:new])
        hits = jobs._replace(source_rows=rows, source_count=cached)
        return (
            hits,
            hits._replace(source_start=jobs.source_start + cached, source_count=jobs.source_count - cached),
            origin,
        )
