"""The threads that are running, and those that a block of a test leaves behind."""

import threading
from contextlib import contextmanager

from threadpoolctl import threadpool_info


def own_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("gpusvm")}


def blas_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@contextmanager
def leaving_no_thread():
    """Threads that earlier tests started, such as Dask's, may end at any time."""
    earlier = set(threading.enumerate())
    yield
    assert set(threading.enumerate()) <= earlier
