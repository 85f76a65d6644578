"""Rows that repeat, as they do in categorical data. Variables that point at one row share its kernel values."""

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.rows import CpuRows, Data, extent, value
from gpusvm.backends.cpu.runtime.compiling import compiled, inlined
from gpusvm.backends.cpu.runtime.simd import at
from gpusvm.backends.kernel import Kind
from gpusvm.backends.protocol import Indices

MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio
PROBES = 8  # places in the table that a row tries. One that finds no room stands for itself.


@inlined
def _hash(data: Data, row: int, segment: int) -> np.uint64:
    (start, end) = extent(data, row)
    mixed = np.uint64(segment)
    for k in range(start, end):
        bits = np.float64(value(data, k)).view(np.uint64) + np.uint64(at(data.columns, k) if data.sparse else 0)
        mixed = (mixed ^ bits) * MIXER
        mixed ^= mixed >> np.uint64(32)
    return mixed


@inlined
def _equal(data: Data, a: int, b: int) -> bool:
    (i, end_a) = extent(data, a)
    (j, end_b) = extent(data, b)
    for k in range(min(end_a - i, end_b - j)):
        if value(data, i + k) != value(data, j + k) or (data.sparse and data.columns[i + k] != data.columns[j + k]):
            return False
    return end_a - i == end_b - j


@compiled
def _find(data: Data, segment: Indices, table: NDArray[np.int32], first: Indices) -> None:
    for row in range(first.size):
        home = np.int64(_hash(data, row, segment[row]) % np.uint64(table.size - PROBES))
        for place in range(home, home + PROBES):
            if table[place] < 0:
                table[place] = row
            if segment[table[place]] == segment[row] and _equal(data, table[place], row):
                first[row] = table[place]
                break


def first_copies(rows: CpuRows, segment: Indices) -> Indices | None:
    """For each row, the first equal one in its segment. None where that would save too few kernel values."""
    count = rows.count
    most = (1 - tuning.COPIES_SHARE) * rows.count
    computed = rows.kernel.kind not in (Kind.PRECOMPUTED, Kind.LINEAR)
    if not computed or count < tuning.COPIES_ROWS or np.unique(rows.data.norms).size > most:
        return None
    first = np.arange(count, dtype=np.int32)
    _find(rows.data, segment.astype(np.int32), np.full(3 * count + PROBES, -1, np.int32), first)
    return first if np.count_nonzero(first == np.arange(count)) <= most else None
