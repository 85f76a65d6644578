"""The threads of one fit or one prediction. A pool that outlived its call would hang in a forked child."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpusvm.backends.background import Call, Workers
from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.runtime.compiling import inlined
from gpusvm.backends.cpu.runtime.simd import fetch_add
from gpusvm.backends.protocol import Counts

NO_TICKETS_LEFT = 1 << 62
WATCH_SECONDS = 0.05
RUNS = 64  # of tickets for each worker, where there are more items than that
SLOT = 16  # entries that keep two workers' tickets on different cache lines


def new_tickets(workers: int, run: int = 1) -> list[Counts]:
    """Each worker's view of them."""
    tickets = np.zeros(SLOT * (workers + 1), np.int64)
    tickets[SLOT - 3 :: SLOT] = run
    return [tickets[: SLOT * (worker + 2)] for worker in range(workers)]


@inlined
def take_ticket(tickets: Counts) -> int:
    """The first entry is the shared counter. The last three are this worker's: a run's length, next ticket and end."""
    if tickets[-2] == tickets[-1]:
        tickets[-2] = fetch_add(tickets, tickets[-3])
        tickets[-1] = tickets[-2] + tickets[-3]
    tickets[-2] += 1
    return tickets[-2] - 1


class Pool:
    """Workers draw tickets for independent items, so results don't depend on how many take part."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.deadline = math.inf
        self._executor: Workers | None = None
        self._unshared = 0.0  # multiply-adds
        self._in_task = threading.local()

    def workers_for(self, work: float, items: int) -> int:
        """Starting threads costs far more than waking them, so it waits until enough work could have been shared."""
        workers = max(1, min(self.threads, items, int(work / tuning.THREAD_WORK)))
        if workers > 1 and self._executor is None:
            self._unshared += work
            return workers if self._unshared > tuning.START_WAKES * tuning.THREAD_WORK else 1
        return workers

    def run(
        self,
        function: Callable[..., Any],
        workers: int,
        *args: Any,
        scratch: Any = None,
        long: bool = False,
        items: int = 0,
    ) -> list[Any]:
        """Call function(tickets, *args) in each worker, with scratch(worker) as a last argument if given.

        Compiled code can't be interrupted. So the calling thread takes no part in a `long` call: it watches for Ctrl-C
        and the deadline, and then withdraws the tickets. Many small `items` are drawn in runs.
        Within a task of `each`, its worker does it all.
        """
        worker = getattr(self._in_task, "worker", None)
        if worker is not None or (workers == 1 and not long):
            own_tickets = np.array((0, items or 1, 0, 0), np.int64)
            return [function(own_tickets, *args, scratch(worker or 0)) if scratch else function(own_tickets, *args)]
        tickets = new_tickets(workers, 1 if long else max(items // (RUNS * workers), 1))
        calls = [(own, *args, scratch(k)) if scratch else (own, *args) for k, own in enumerate(tickets)]
        if self._executor is None:
            self._executor = Workers(self.threads)
        helpers: list[Call[Any]] = []
        try:
            helpers += (self._executor.submit(function, *call) for call in calls[0 if long else 1 :])
            if not long:
                own = function(*calls[0])
                # A helper that hasn't started would find no ticket left.
                return [own, *(helper.result() for helper in helpers if not helper.cancel())]
            while not all(helper.ends_within(WATCH_SECONDS) for helper in helpers):
                if time.monotonic() > self.deadline:
                    raise TimeoutError
            return [helper.result() for helper in helpers]
        except BaseException:
            tickets[0][0] = NO_TICKETS_LEFT
            self.close()
            raise

    def each(
        self, task: Callable[[Any, int], None], items: Sequence[Any], work: float, most: int | None = None
    ) -> None:
        """Call task(item, worker) for each item, on the `most` workers.

        Tasks are Python, and should spend their time without the GIL.
        """
        if time.monotonic() > self.deadline:
            raise TimeoutError
        if len(items) == 1 and work <= tuning.THREAD_WORK:  # Nothing is worth sharing out, within the task either.
            return task(items[0], getattr(self._in_task, "worker", None) or 0)
        waiting = iter(items)

        def draw(withdrawn: Any, worker: int) -> None:
            self._in_task.worker = worker
            try:
                while not withdrawn[0] and (item := next(waiting, None)) is not None:
                    task(item, worker)
            finally:
                self._in_task.worker = None

        workers = self.workers_for(work, min(len(items), most or self.threads))
        self.run(draw, workers, scratch=int, long=work > tuning.ITEM_WORK)

    def close(self) -> None:
        if self._executor is not None:
            self._executor.close()
            self._executor = None
