"""Limits on the memory that a block of a test may allocate and keep."""

import gc
import sys
import tracemalloc
from contextlib import contextmanager

MB = 2**20


@contextmanager
def _traced():
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()


@contextmanager
def allocating_under(limit):
    """Compiling takes tens of MB, so make the same calls once before."""
    with _traced():
        yield
        assert tracemalloc.get_traced_memory()[1] < limit


@contextmanager
def keeping_under(limit):
    """What only the garbage collector could free counts as kept. The interpreter's own caches don't.

    Those hold a few hundred kB, which vary with the addresses of objects and with the tests that ran before. The type
    cache has up to 4,096 copies of a name that Numba looks up in each call. A full collection empties the free lists.
    """
    clear_type_cache = sys._clear_internal_caches if sys.version_info >= (3, 13) else sys._clear_type_cache
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)  # The collector then keeps what it finds.
    try:
        with _traced():
            yield
            clear_type_cache()
            gc.collect()
            assert tracemalloc.get_traced_memory()[0] < limit
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
