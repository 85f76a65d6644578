"""Work on other threads. Unlike the standard executor's, they can still start once the main script has ended."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any, Generic

from gpusvm.backends.protocol import Result

# The names of the threads.
BACKGROUND_NAME = "gpusvm-background"
WORKER_NAME = "gpusvm-worker"


class Background(Generic[Result]):
    def __init__(self, work: Callable[[], Result]) -> None:
        self._future: Future[Result] = Future()
        self._thread = Thread(target=_fulfil, args=(self._future, work), name=BACKGROUND_NAME)
        self._thread.start()

    def wait(self) -> None:
        self._thread.join()

    def result(self) -> Result:
        """Waits, and raises what the work raised."""
        self.wait()
        return self._future.result()


class Workers:
    """What is needed of `ThreadPoolExecutor`. Its `threads` start with the first calls, and serve until `close`."""

    def __init__(self, threads: int) -> None:
        self._most = threads
        self._threads = list[Thread]()
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()

    def submit(self, function: Callable[..., Result], *args: Any) -> Future[Result]:
        future: Future[Result] = Future()
        self._calls.put((future, partial(function, *args)))
        if len(self._threads) < self._most:
            thread = Thread(target=self._serve, name=WORKER_NAME, daemon=True)
            thread.start()
            self._threads.append(thread)
        return future

    def close(self) -> None:
        """Waits for the calls so far."""
        for _ in self._threads:
            self._calls.put(None)
        while self._threads:
            self._threads.pop().join()

    def _serve(self) -> None:
        while call := self._calls.get():
            _fulfil(*call)
            del call  # Its arguments may be large.


def _fulfil(future: Future[Result], work: Callable[[], Result]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
