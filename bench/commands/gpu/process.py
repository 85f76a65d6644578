"""Child processes that end at a deadline, and the log that takes their output as it comes."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep

from bench import machine

STOP = threading.Event()  # set by Ctrl-C or a signal, and brings every deadline forward to now
POLL_SECONDS = 0.05


class Log:
    """Each line is in the file at once, so it outlasts any end of the process."""

    def __init__(self, path: Path, append: bool = False) -> None:
        self.path = path
        self._file = path.open("a" if append else "w", encoding="utf-8")
        self._lock = threading.Lock()

    def write(self, text: str, show: bool = True) -> None:
        with self._lock:
            print(text, file=self._file, flush=True)
            if show:
                with suppress(OSError):  # The terminal may have gone.
                    print(text, flush=True)

    def close(self) -> None:
        self._file.close()


def is_past(deadline: float) -> bool:
    return STOP.is_set() or monotonic() > deadline


def follow(command: Sequence[str], deadline: float, on_line: Callable[[str], None]) -> int | None:
    """The command's exit status, or None if it was stopped. None of the processes that it starts outlives it."""
    with subprocess.Popen(
        command,
        cwd=machine.ROOT,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    ) as process:

        def read() -> None:
            for line in process.stdout or ():
                on_line(line.rstrip("\n"))

        reader = threading.Thread(target=read)
        reader.start()
        try:
            while process.poll() is None and not is_past(deadline):
                sleep(POLL_SECONDS)
            return process.poll()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            reader.join()
