"""Keeping BLAS to one thread a call. Its results depend on its number of threads, and idle ones spin beside ours."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

from gpusvm.backends.background import Workers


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
    with _process_limit, limit_this_thread():
        yield
