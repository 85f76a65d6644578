"""Ctrl-C at each point where Python can raise it, while threads start and work.

CPython looks for signals on entering a function, and on returning from one that is written in C.
"""

import sys
import threading
import time
from contextlib import closing
from itertools import count

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from gpusvm.backends.cpu import algebra
from gpusvm.backends.cpu.runtime.threads import Pool
from gpusvm.backends.threads import one_blas_thread
from gpusvm.fitting.limits.progress import progress_bar
from gpusvm.solver.control import Control
from tests.threads import blas_thread_counts, own_threads

PATIENCE = 60  # seconds, after which a thread counts as stuck


def is_point(frame, event, within):
    """`Thread.start` counts as one point, at its end. Python's own code in it can't be interrupted safely."""
    callers = set()
    while frame:
        if frame.f_code is threading.Thread.start.__code__:
            if callers or event != "return":
                return False
            event = "c_return"
        callers.add(frame.f_code.co_name)
        frame = frame.f_back
    return event in ("call", "c_return") and bool(callers & within)


def outcome(job, point, within):
    """What the job raises, when it is interrupted at that point inside these functions. Its threads must all end."""
    points, raised = count(), [None]

    def interrupt(frame, event, argument):
        if is_point(frame, event, within) and next(points) == point:
            raise KeyboardInterrupt

    def run():
        sys.setprofile(interrupt)
        try:
            job()
        except BaseException as error:
            raised[0] = type(error)

    earlier = own_threads()
    threading.Thread(target=run, name="gpusvm's caller", daemon=True).start()
    deadline = time.monotonic() + PATIENCE
    while left := own_threads() - earlier:
        assert time.monotonic() < deadline, f"After an interrupt at point {point}, {left} never ended."
        time.sleep(0.001)
    return raised[0]


def interrupt_everywhere(job, *within, then=lambda: None):
    assert outcome(job, -1, set()) is None  # fills the caches
    for point in count():
        raised = outcome(job, point, set(within))
        then()
        if raised is not KeyboardInterrupt:
            break
    assert raised is None and point > 0


@pytest.mark.parametrize("long", [False, True])
def test_a_pool_stops(long):
    def job():
        with closing(Pool(3)) as pool:
            for _ in range(2):
                pool.run(lambda tickets: time.sleep(0.001), 3, long=long)

    interrupt_everywhere(job, "submit", "cancel", "ends_within", "result", "wait")


def test_the_progress_bar_stops():
    def job():
        with progress_bar(1e-3, 10, Control()):
            pass

    interrupt_everywhere(job, "submit", "start")


def test_blas_gets_its_threads_back():
    def job():
        with one_blas_thread():
            pass

    def threads_are_back():
        assert blas_thread_counts() <= {2}

    with threadpool_limits(2, "blas"):
        interrupt_everywhere(job, "result", "start", then=threads_are_back)


def test_lapack_passes_an_interrupt_on():
    """As any other error, it would only count as a failed fit in a search."""
    interrupt_everywhere(lambda: algebra.cholesky(np.eye(3)), "cholesky")
