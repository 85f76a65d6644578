"""What watches over a solver while it runs: a progress bar, a deadline and a checkpoint."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from gpusvm.solver.checkpoint import Checkpoint


@dataclass
class Control:
    on_progress: Callable[[float], None] | None = None  # is told the largest gap
    deadline: float = math.inf  # by `time.monotonic`
    checkpoint: Checkpoint | None = None
    timed_out: bool = False  # whether the deadline has cut anything short
    _begun: bool = False

    def report(self, gap: float) -> None:
        if self.on_progress:
            self.on_progress(gap)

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
