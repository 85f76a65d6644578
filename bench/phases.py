"""Where a fit's time and work go, seen by wrapping the back end's waves and the second-order finish."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numpy as np

from bench.timing import synchronise

PHASES = ("select", "block", "subsolve", "update", "join", "shrink", "certify")
FINISH = "finish"  # the second-order methods, without the certificates that judge them
TIMED = (*PHASES, FINISH)


@dataclass
class Profile:
    rounds: int = 0  # of a whole wave; a GPU's include the idle ones that are queued before a poll
    steps: int = 0
    serial_steps: int = 0  # those of each round's longest sub-solve, summed over the problems
    factorisations: int = 0
    kernel_values: int = 0  # of the rounds and the certificates and, on the CPU, the finish
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(TIMED, 0.0))
    total: float = 0.0  # the phases and everything else


class _TimedWave:
    def __init__(self, wave: Any, backend: Any, profile: Profile) -> None:
        self._wave = wave
        self._backend = backend
        self._profile = profile
        self._steps = self._serial_steps = 0
        for phase in PHASES:
            setattr(self, phase, self._timed(phase))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._wave, name)

    def _timed(self, phase: str) -> Any:
        step = getattr(self._wave, phase)
        backend = self._backend
        profile = self._profile

        def timed(*args: Any) -> Any:
            start = perf_counter()
            result = step(*args)
            synchronise(backend)
            profile.seconds[phase] += perf_counter() - start
            profile.rounds += phase == "select"
            return result

        return timed

    def poll(self) -> Any:
        progress = self._wave.poll()
        self._steps = progress.steps
        self._serial_steps = progress.serial_steps
        return progress

    def close(self) -> None:
        self._profile.steps += int(np.sum(self._steps))
        self._profile.serial_steps += int(np.sum(self._serial_steps))
        self._profile.kernel_values += int(self._wave.kernel_values)
        self._wave.close()


@contextmanager
def profiled(device: str) -> Iterator[Profile]:
    """Profile the fits in this block. That costs a CPU a microsecond a phase, but makes a GPU wait after each."""
    from gpusvm.backends.devices import choose_backend
    from gpusvm.solver.finish.attempts import Finish

    profile = Profile()
    kind = type(choose_backend(device))
    plain = kind.wave
    attempt = Finish.attempt

    def timed_attempt(*args: Any) -> int:
        start = perf_counter()
        certifying = profile.seconds["certify"]
        profile.factorisations += (factorisations := attempt(*args))
        profile.seconds[FINISH] += perf_counter() - start - (profile.seconds["certify"] - certifying)
        return factorisations

    with (
        patch.object(kind, "wave", lambda backend, *args: _TimedWave(plain(backend, *args), backend, profile)),
        patch.object(Finish, "attempt", timed_attempt),
    ):
        start = perf_counter()
        yield profile
        profile.total = perf_counter() - start
