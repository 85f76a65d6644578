"""Threads: our own workers, and those of BLAS.

Unlike the standard executor's, ours can still start once the main script has ended. Ctrl-C may end the caller between
any two calls. So no worker ever waits for a lock that the caller takes, as it would for that of a `Future`, and a
thread is listed before it starts.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any, Generic

from threadpoolctl import ThreadpoolController

from gpusvm.backends.protocol import Result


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
            self._threads.append(Thread(target=self._serve, name="gpusvm-worker", daemon=True))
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


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def limit_this_thread() -> Any:
    """For the libraries that keep a limit for each thread. Only to be called while `one_blas_thread` is in force."""
    return _libraries().limit(limits=1)


class _ProcessLimit:
    """Other libraries have one limit for the process, which threadpoolctl lets only the thread that set it lift.

    Fits in several threads end in any order, so a thread of its own holds that limit until the last of them is done.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._users = 0
        self._undo = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                with ExitStack() as undo:  # at once, if Ctrl-C comes during the wait
                    holder = undo.enter_context(closing(Workers(1)))
                    limit = ExitStack()
                    undo.callback(holder.submit, limit.close)
                    holder.submit(lambda: limit.enter_context(limit_this_thread())).result()
                    self._undo = undo.pop_all()
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


_process_limit = _ProcessLimit()


def _renew_limit() -> None:
    """A forked child has neither the thread that may have held the lock, nor the one that holds the limit."""
    global _process_limit
    _process_limit = _ProcessLimit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_limit)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The results of BLAS depend on its number of threads, and idle ones spin beside ours."""
    with _process_limit, limit_this_thread():
        yield
