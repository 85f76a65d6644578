"""How much can be allocated on the current device, under CuPy's own allocator or another library's."""

from typing import Any

POOLED_SHARE = 1 / 16  # of the free memory. Up to this much stays in CuPy's pool, uncounted, for the next allocations.
TRIALS = 6  # allocations, which find the room in another library's pool to within 1/64 of the device's memory


def free_bytes(cupy: Any) -> int:
    pool = cupy.get_default_memory_pool()
    # The pool's own count of unused bytes includes parts of split blocks, which it can't release and which may be too
    # small to use. So only what it does give back to the driver counts.
    if pool.free_bytes() > POOLED_SHARE * _free_beyond(cupy, pool):
        pool.free_all_blocks()
    free = _free_beyond(cupy, pool)
    return free if cupy.cuda.get_allocator() == pool.malloc else max(free, _largest_idle_block(cupy))


def _free_beyond(cupy: Any, pool: Any) -> int:
    """Within any limit that is set on the pool."""
    free = cupy.cuda.runtime.memGetInfo()[0]
    limit = pool.get_limit()
    return int(min(free, max(limit - pool.total_bytes(), 0)) if limit else free)


def _largest_idle_block(cupy: Any) -> int:
    """In a pool such as RMM's, which `import cudf` installs. The driver counts it as taken, and RMM doesn't tell.

    So blocks are asked for. Each is larger than what the driver has free, so that the pool can't grow to serve it.
    """
    free, total = cupy.cuda.runtime.memGetInfo()
    largest = 0
    low = free
    high = total - free
    for _ in range(TRIALS if low < high else 0):
        size = (low + high) // 2
        try:
            cupy.cuda.alloc(size)
            largest = low = size
        except (MemoryError, RuntimeError):  # With no pool, and under PyTorch's, it is the second.
            high = size
    return int(largest)
