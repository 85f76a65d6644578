"""Work on other threads. Unlike the standard executor's, they can still start once the main script has ended.

Ctrl-C may end the caller between any two calls. So no thread here ever waits for a lock that the caller takes, as it
would for that of a `Future`, and a thread is listed before it starts.
"""

from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any, Generic

from gpusvm.backends.protocol import Result

THREAD_NAME = "gpusvm-worker"


class Call(Generic[Result]):
    """Work that one thread runs and one other waits for."""

    _result: Result

    def __init__(self) -> None:
        self._error: BaseException | None = None
        self._claim = Lock()  # taken for good by `run` or `cancel`, whichever comes first
        self._has_ended = False
        self._end = Lock()
        self._end.acquire()

    def run(self, work: Callable[[], Result]) -> None:
        if self._claim.acquire(blocking=False):
            try:
                self._result = work()
            except BaseException as error:
                self._error = error
            self._has_ended = True
            self._end.release()

    def cancel(self) -> bool:
        """Whether it hadn't started. It then never will."""
        return self._claim.acquire(blocking=False)

    def ends_within(self, seconds: float) -> bool:
        return self._has_ended or self._end.acquire(timeout=seconds)

    def result(self) -> Result:
        """Waits, and raises what the work raised."""
        if not self._has_ended:
            self._end.acquire()
        if self._error is not None:
            raise self._error
        return self._result


class Workers:
    """What is needed of `ThreadPoolExecutor`. Its `threads` start with the first calls, and serve until `close`."""

    def __init__(self, threads: int) -> None:
        self._most = threads
        self._threads = list[Thread]()
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()

    def submit(self, function: Callable[..., Result], *args: Any) -> Call[Result]:
        call: Call[Result] = Call()
        self._calls.put(partial(call.run, partial(function, *args)))
        if len(self._threads) < self._most:
            self._threads.append(Thread(target=self._serve, name=THREAD_NAME, daemon=True))
            self._threads[-1].start()
        return call

    def close(self) -> None:
        """Waits for the calls so far. A thread whose start was interrupted can't be joined yet, and ends by itself."""
        for _ in self._threads:
            self._calls.put(None)
        while self._threads:
            if (thread := self._threads.pop()).is_alive():
                thread.join()

    def _serve(self) -> None:
        while call := self._calls.get():
            call()
            del call  # Its arguments may be large.
