"""Work on a thread of its own. Unlike an executor's, it can still start once the main script has ended."""

from collections.abc import Callable
from threading import Thread
from typing import Generic

from gpusvm.backends.protocol import Result

THREAD_NAME = "gpusvm"


class Background(Generic[Result]):
    def __init__(self, work: Callable[[], Result]) -> None:
        self._error: BaseException | None = None
        self._thread = Thread(target=self._run, args=(work,), name=THREAD_NAME)
        self._thread.start()

    def wait(self) -> None:
        self._thread.join()

    def result(self) -> Result:
        """Waits, and raises what the work raised."""
        self.wait()
        if self._error:
            raise self._error
        return self._result

    def _run(self, work: Callable[[], Result]) -> None:
        try:
            self._result = work()
        except BaseException as error:
            self._error = error
