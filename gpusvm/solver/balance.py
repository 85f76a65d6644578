"""What a wave's rounds cost, by the back end's own rates, and whether that goes into the updates or into the rest.

Two policies trade one for the other. Shrinking saves kernel values and takes more steps. Several working sets save
serial steps and take more kernel values. The costs come from counts and never from a clock, so that a fit repeats.
"""

import numpy as np

from gpusvm.backends.protocol import Counts, Progress, Wave
from gpusvm.backends.rules import USUAL_STEPS


class Balance:
    """Both figures are for the rounds between the last two polls."""

    def __init__(self, wave: Wave, variables: int) -> None:
        self._wave = wave
        self._variables = variables
        self._steps: Counts | int = 0
        self._serial_steps: Counts | int = 0
        self._updated = 0
        self.ratio = np.inf  # the update's cost over the rest of a round's
        self.step_seconds: float | None = None  # the rounds' whole cost over all their steps, if the wave has costs

    def begin(self) -> None:
        """For rounds that start with every variable active."""
        if costs := self._wave.costs:
            self.ratio = costs.value * USUAL_STEPS * self._variables / (costs.step * USUAL_STEPS + costs.round)

    def review(self, progress: Progress) -> None:
        if (costs := self._wave.costs) is None:
            return
        steps = int((progress.steps - self._steps).sum())
        serial_steps = max(int((progress.serial_steps - self._serial_steps).max()), steps / costs.side_by_side)
        update = costs.value * (progress.updated - self._updated)
        rest = costs.step * serial_steps + costs.round * self._wave.rounds_per_poll
        self.ratio = update / rest
        self.step_seconds = (update + rest) / max(steps, 1)
        self._steps = progress.steps
        self._serial_steps = progress.serial_steps
        self._updated = progress.updated
