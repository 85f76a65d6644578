"""Lists of source and target rows, cut into items that threads draw."""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.cpu.runtime.compiling import compiled, inlined
from gpusvm.backends.cpu.tuning import ITEM_WORK, LONG_ITEM, PANEL, POSTED_ROWS
from gpusvm.backends.protocol import Counts, Indices

ITEMS = 128  # whatever the number of threads
LONGEST_ITEM = 4096


class Jobs(NamedTuple):
    """Job k pairs each of its source rows with each of its target rows. No two jobs share a source start."""

    source_rows: Indices
    source_start: Counts
    source_count: Counts
    target_rows: Indices
    target_start: Counts
    target_count: Counts
    first_item: Counts  # one more than there are jobs; written by `share_out`


def single_job(source_rows: Indices, target_rows: Indices) -> Jobs:
    start = np.zeros(1, np.int64)
    counts = np.array([source_rows.size, target_rows.size], np.int64)
    return Jobs(source_rows, start, counts[:1], target_rows, start, counts[1:], np.zeros(2, np.int64))


@compiled
def share_out(jobs: Jobs, value_cost: float, shortest: int, threads: int) -> tuple[int, int, int]:
    """Number the items. Returns the counts of kernel values and of targets, and the targets in an item."""
    values = 0
    targets = 0
    sources = 1
    for job in range(jobs.source_count.size):
        values += jobs.source_count[job] * jobs.target_count[job]
        targets += jobs.target_count[job] if jobs.source_count[job] else 0
        sources = max(sources, jobs.source_count[job])
    # Sources that don't fit the scratch memory are gathered again for each item, which a long item pays back. Each
    # thread gets as many of those.
    long_items = max(-(-targets // (LONG_ITEM * threads)), 1) * threads
    item = max(targets // ITEMS, shortest, -(-targets // (long_items * PANEL)) * PANEL if sources > POSTED_ROWS else 0)
    item = max(int(min(item, LONGEST_ITEM, ITEM_WORK / (sources * value_cost))) // PANEL, 1) * PANEL
    for job in range(jobs.source_count.size):
        items = -(-jobs.target_count[job] // item) if jobs.source_count[job] else 0
        jobs.first_item[job + 1] = jobs.first_item[job] + items
    return values, targets, item


@inlined
def find_job(jobs: Jobs, ticket: int, item: int) -> tuple[int, int, int]:
    """An item's job, and the range of its targets."""
    job = 0
    beyond = jobs.source_count.size
    if ticket < beyond and jobs.first_item[ticket] == ticket < jobs.first_item[ticket + 1]:  # as with an item a job
        job = ticket
        beyond = ticket + 1
    while beyond - job > 1:
        middle = (job + beyond) // 2
        if jobs.first_item[middle] <= ticket:
            job = middle
        else:
            beyond = middle
    first = jobs.target_start[job] + (ticket - jobs.first_item[job]) * item
    return job, first, min(first + item, jobs.target_start[job] + jobs.target_count[job])
