"""What watches over a solver while it runs: a progress bar, a deadline and a checkpoint."""

import hashlib
import math
import time
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from gpusvm.backends.protocol import Batch, Floats
from gpusvm.solver.problem import Problem
from gpusvm.solver.warm import feasible
from gpusvm.storage.journal import Journal


class Checkpoint:
    """Each problem's latest β, on disk. It needs no trust, since it is made feasible and gets a fresh gradient."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._points: dict[str, tuple[np.ndarray, Floats]] = {}
        if work := journal.found:
            places, values = (np.split(work[part], work["ends"][:-1]) for part in ("places", "values"))
            self._points = dict(zip(work["problems"], zip(places, values, strict=True), strict=True))
        self.found = len(self._points)
        self.model: Any = work.get("model") if work else None  # what the last run that `max_time` ended gave its user

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            self.write()

    def resumed(self, problem: Problem) -> Problem:
        if (point := self._points.get(_key(problem))) is None:
            return problem
        start = np.zeros(problem.row.size)
        places, values = point
        start[places] = np.where(np.isfinite(values), values, 0)
        return problem._replace(start=feasible(start, problem, np.zeros(start.size)), anchor=None)

    def note(self, problem: Problem, beta: Floats) -> None:
        self._points[_key(problem)] = np.flatnonzero(beta), beta[beta != 0]

    def write(self) -> None:
        if self._points:
            places, values = zip(*self._points.values(), strict=True)
            work: dict[str, Any] = {"problems": list(self._points), "ends": np.cumsum([part.size for part in places])}
            work |= {} if self.model is None else {"model": self.model}
            self.journal.write(work | {"places": np.concatenate(places), "values": np.concatenate(values)})


def _key(problem: Problem) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for part in problem.row, problem.linear, problem.lower, problem.upper, problem.diagonal, problem.group:
        digest.update(np.asarray(part, "<f8").tobytes())
    return digest.hexdigest()


class Point(Protocol):
    """A wave, or a problem that is solved in blocks."""

    def snapshot(self) -> tuple[Floats, Floats]:
        """β and the running g."""


class Watcher(Protocol):
    """Is told how the solver gets on. It changes nothing."""

    def expect(self, rows: int, variables: int, refits: int) -> None:
        """A fit of so many rows starts. Its problems have these variables in all, and each is refitted so often."""

    def review(self, wave: Point, batch: Batch, gap: float, is_certified: bool) -> None:
        """After some rounds, or after a certificate."""


@dataclass
class Control:
    watcher: Watcher | None = None
    deadline: float = math.inf  # by `time.monotonic`
    checkpoint: Checkpoint | None = None
    timed_out: bool = False  # whether the deadline has cut anything short
    _begun: bool = False

    def report(self, wave: Point, batch: Batch, gaps: Floats, is_certified: bool = False) -> None:
        if self.watcher:
            self.watcher.review(wave, batch, float(gaps.max()), is_certified)

    def is_late(self) -> bool:
        return time.monotonic() > self.deadline

    def check_time(self) -> None:
        if self.is_late():
            raise TimeoutError

    def admits_a_wave(self) -> bool:
        """The first one always runs, so that there is a model."""
        self.timed_out |= self._begun and self.is_late()
        self._begun = True
        return not self.timed_out
