"""What watches over a solver while it runs: a progress bar, a deadline and a checkpoint."""

import math
import time
from dataclasses import dataclass
from typing import Protocol

from gpusvm.backends.protocol import Batch, Floats
from gpusvm.solver.checkpoint import Checkpoint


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
