"""The threads of one fit or one prediction. A pool that outlived its call would hang in a forked child."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.runtime.compiling import compiled, inlined
from gpusvm.backends.cpu.runtime.simd import fetch_add
from gpusvm.backends.protocol import Counts
from gpusvm.backends.threads import Call, Workers

NO_TICKETS_LEFT = 1 << 62
WATCH_SECONDS = 0.05


@inlined
def take_ticket(tickets: Counts) -> int:
    """The next item's number, from the counter that the workers share."""
    return fetch_add(tickets, 1)


def for_each(step: Callable[..., None], name: str | None = None) -> Any:
    """For `Pool.for_each`: step(item, *args), compiled into a loop that draws the items' numbers."""
    one = inlined(step)

    def loop(tickets: Counts, items: int, *args: Any) -> None:
        while True:
            item = take_ticket(tickets)
            if item >= items:
                break
            one(item, *args)

    loop.__module__, loop.__name__, loop.__qualname__ = step.__module__, step.__name__, f"each_{step.__name__}"
    return compiled(loop, name)


class Pool:
    """Workers draw tickets for independent items, so results don't depend on how many take part."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.deadline = math.inf
        self._executor: Workers | None = None
        self._in_task = threading.local()

    def workers_for(self, work: float, items: int) -> int:
        return max(1, min(self.threads, items, int(work / tuning.THREAD_WORK)))

    def for_each(self, step: Any, items: int, work: float, *args: Any, scratch: Any = None) -> None:
        """`run`, for a step of so many multiply-adds in all."""
        self.run(step, self.workers_for(work, items), items, *args, scratch=scratch, long=work > tuning.ITEM_WORK)

    def run(
        self, function: Callable[..., Any], workers: int, *args: Any, scratch: Any = None, long: bool = False
    ) -> list[Any]:
        """Call function(tickets, *args) in each worker, with scratch(worker) as a last argument if given.

        Compiled code can't be interrupted. So the calling thread takes no part in a `long` call: it watches for Ctrl-C
        and the deadline, and then withdraws the tickets.
        Within a task of `each`, its worker does it all.
        """
        worker = getattr(self._in_task, "worker", None)
        tickets = np.zeros(1, np.int64)
        if worker is not None or (workers == 1 and not long):
            return [function(tickets, *args, scratch(worker or 0)) if scratch else function(tickets, *args)]
        calls = [(tickets, *args, scratch(k)) if scratch else (tickets, *args) for k in range(workers)]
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
            tickets[0] = NO_TICKETS_LEFT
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
