"""Calls on a Dask cluster that behave as they would here: with scikit-learn's settings, and with their warnings."""

import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple
from uuid import uuid4

from sklearn import config_context, get_config

from gpusvm.backends.host_memory import supervised_limit

WATCH_SECONDS = 1.0  # between looks for workers that have gone
PAUSING_SHARE = 0.8  # of its memory limit, at which Dask pauses a worker by default. At 0.95 it is killed.

_TOKEN = uuid4()  # A process's number alone may recur on another machine.


class Opaque:
    """Dask would search a tuple or a dataclass for its own objects, and rebuild it."""

    def __init__(self, content: Any) -> None:
        self.content = content


class _Call(NamedTuple):
    number: int
    worker: Any
    arguments: tuple[Any, ...]


class Calls:
    """Each runs on the worker that it prefers, or on another if that one is busy or gone."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._futures = weakref.WeakSet[Any]()
        self._waiting: dict[Any, _Call] = {}
        self.workers = list(client.nthreads()) or [None]  # A cluster may have none yet.

    def share(self, value: Any) -> Any:
        """An argument for many calls. Scattered data would die with its workers, but the scheduler keeps a task."""
        return self._submit(_unwrapped, None, Opaque(value))

    def computed(self, delayed: list[Any]) -> list[Any]:
        futures = self._client.compute(delayed)
        self._futures.update(futures)
        return list(futures)

    def task(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A future that other calls may take as an argument."""
        return self._submit(function, None, *arguments)

    def results(self, function: Callable[..., Any], arguments: Iterable[tuple[Any, ...]], name: str = "") -> list[Any]:
        """Of calls that Dask places where their data is. The first to fail raises. Dask times each `name` apart."""
        caller = Opaque((_this_process(), get_config()))
        name = name or function.__name__
        futures = [self._submit(_as_if_local, None, caller, function, *own, name=name) for own in arguments]
        return list(map(_with_warnings, self._client.gather(futures)))

    def add(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Left alone, Dask would keep the calls where their data is. So they are dealt out to the workers in turn."""
        number = len(self._waiting)
        caller = Opaque((_this_process(), get_config()))
        self._start(_Call(number, self.workers[number % len(self.workers)], (caller, function, *arguments)))

    def completed(self) -> Iterator[tuple[int, Any]]:
        """Each call's number and future, as they end. `result_of` reads a future."""
        from distributed import wait

        while self._waiting:
            with suppress(TimeoutError):
                wait(list(self._waiting), WATCH_SECONDS, "FIRST_COMPLETED")
            if not (done := [future for future in self._waiting if future.done()]):
                self._rescue_stranded()
            for future in done:
                yield self._waiting.pop(future).number, future

    def close(self) -> None:
        self._client.cancel(list(self._futures))

    def _start(self, call: _Call) -> None:
        self._waiting[self._submit(_as_if_local, call.worker, *call.arguments)] = call

    def _submit(self, function: Callable[..., Any], worker: Any, *arguments: Any, name: str = "") -> Any:
        key = f"{(name or function.__name__).lstrip('_')}-{uuid4().hex}"
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            future = self._client.submit(
                function, *arguments, key=key, workers=worker, allow_other_workers=bool(worker)
            )
        self._futures.add(future)
        return future

    def _rescue_stranded(self) -> None:
        """A call that was left with no worker waits for its own to return, but a restarted one has another address."""
        running = self._client.processing()
        assigned = {key for keys in running.values() for key in keys}
        for future, call in list(self._waiting.items()):
            if call.worker and call.worker not in running and future.key not in assigned and not future.done():
                del self._waiting[future]
                future.cancel()
                self._start(call._replace(worker=None))


def result_of(future: Any) -> Any:
    return _with_warnings(future.result())


def is_cancelled() -> bool:
    """On a worker: whether the caller has given up on this thread's task. Dask would let it run to its end."""
    from distributed import get_worker

    worker = get_worker()
    return worker.state.tasks[worker.get_current_task()].state == "cancelled"


def _with_warnings(outcome: tuple[Any, list[Any]]) -> Any:
    result, caught = outcome
    for message in caught:
        warnings.warn(message, stacklevel=3)
    return result


def _unwrapped(parcel: Opaque) -> Any:
    return parcel.content


def _this_process() -> tuple[Any, int]:
    return _TOKEN, os.getpid()


def _as_if_local(caller: Opaque, function: Callable[..., Any], *arguments: Any) -> tuple[Any, list[Any]]:
    from distributed import get_worker

    (process, config) = caller.content
    worker = get_worker()
    caught: dict[Any, Any] = {}
    with config_context(**config), ExitStack() as undo:
        if process != _this_process():  # In the caller's own process, warnings reach it by themselves.
            undo.enter_context(_recorder.recording(caught))
        if worker.nanny and (limit := worker.memory_manager.memory_limit):
            undo.callback(supervised_limit.reset, supervised_limit.set(PAUSING_SHARE * limit))
        return function(*arguments), list(caught.values())


class _Recorder:
    """`catch_warnings` changes the whole process, so a worker's threads share one, which the last of them leaves."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._undo = ExitStack()
        self._caught: dict[int, dict[Any, Any]] = {}  # by thread

    @contextmanager
    def recording(self, caught: dict[Any, Any]) -> Iterator[None]:
        with self._lock:
            if not self._caught:
                self._undo.enter_context(warnings.catch_warnings(action="always"))
                self._shown = warnings.showwarning
                warnings.showwarning = self._note
            self._caught[threading.get_ident()] = caught
        try:
            yield
        finally:
            with self._lock:
                del self._caught[threading.get_ident()]
                if not self._caught:
                    self._undo.close()

    def _note(self, message: Any, category: Any, *place: Any, **options: Any) -> None:
        if (caught := self._caught.get(threading.get_ident())) is None:
            self._shown(message, category, *place, **options)
        else:
            caught[category, str(message)] = message


_recorder = _Recorder()
