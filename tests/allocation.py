"""A limit on the memory that a block of a test may allocate."""

import tracemalloc
from contextlib import contextmanager

MB = 2**20


@contextmanager
def allocating_under(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()
