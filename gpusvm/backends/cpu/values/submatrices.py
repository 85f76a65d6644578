"""Lists of source and target rows, cut into items that threads draw."""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.cpu.runtime.compiling import compiled, inlined
from gpusvm.backends.cpu.tuning import ITEM_WORK, LONG_ITEM, PANEL, POSTED_ROWS
from gpusvm.backends.protocol import Counts, Indices

ITEMS = 128  # whatever the number of threads
LONGEST_ITEM = 4096


class Submatrices(NamedTuple):
    """Parts of the kernel matrix, each between a list of sources and one of targets. No two share a source start."""

    source_rows: Indices
    source_start: Counts
    source_count: Counts
    target_rows: Indices
    target_start: Counts
    target_count: Counts
    first_item: Counts  # one more than there are parts; written by `share_out`


def submatrix(source_rows: Indices, target_rows: Indices) -> Submatrices:
    start = np.zeros(1, np.int64)
    counts = np.array([source_rows.size, target_rows.size], np.int64)
    return Submatrices(source_rows, start, counts[:1], target_rows, start, counts[1:], np.zeros(2, np.int64))


@compiled
def share_out(parts: Submatrices, value_cost: float, shortest: int, threads: int) -> tuple[int, int, int]:
    """Number the items. Returns the counts of kernel values and of targets, and the targets in an item."""
    values = 0
    targets = 0
    sources = 1
    for part in range(parts.source_count.size):
        values += parts.source_count[part] * parts.target_count[part]
        targets += parts.target_count[part] if parts.source_count[part] else 0
        sources = max(sources, parts.source_count[part])
    # Sources that don't fit the scratch memory are gathered again for each item, which a long item pays back. Each
    # thread gets as many of those.
    long_items = max(-(-targets // (LONG_ITEM * threads)), 1) * threads
    item = max(targets // ITEMS, shortest, -(-targets // (long_items * PANEL)) * PANEL if sources > POSTED_ROWS else 0)
    item = max(int(min(item, LONGEST_ITEM, ITEM_WORK / (sources * value_cost))) // PANEL, 1) * PANEL
    for part in range(parts.source_count.size):
        items = -(-parts.target_count[part] // item) if parts.source_count[part] else 0
        parts.first_item[part + 1] = parts.first_item[part] + items
    return values, targets, item


@inlined
def find_item(parts: Submatrices, ticket: int, item: int) -> tuple[int, int, int]:
    """An item's part, and the range of its targets."""
    part = 0
    beyond = parts.source_count.size
    while beyond - part > 1:
        middle = (part + beyond) // 2
        if parts.first_item[middle] <= ticket:
            part = middle
        else:
            beyond = middle
    first = parts.target_start[part] + (ticket - parts.first_item[part]) * item
    return part, first, min(first + item, parts.target_start[part] + parts.target_count[part])
