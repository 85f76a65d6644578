"""When variables are set aside, and when they come back before the rounds have stopped."""

import numpy as np

from gpusvm.backends.protocol import Floats, Progress, Wave

INTERVAL = 4  # rounds
# Shrinking is undone each time that the gap has fallen to this share, while that is above so many goals.
STALE_SHARE, STALE_GOALS = 0.03, 3.0


class Shrinking:
    """For the rounds between two certificates.

    A variable that was set aside while the gap was large may matter again, and polishing without it is then in vain.
    A certificate brings it back. That pays where cells make one cheap, which is where a wave has several sets.
    """

    def __init__(self, wave: Wave, enabled: bool, warm: bool, goal: Floats) -> None:
        self._wave, self._enabled, self._goal = wave, enabled, goal
        self._rounds = -1 if warm else 0  # Near a solution most variables have settled, so it needn't wait.
        self._fresh_gap = np.zeros(goal.size)  # the largest since all variables were last active

    def after_round(self) -> None:
        self._rounds += 1
        if self._enabled and self._rounds % INTERVAL == 0:
            self._wave.shrink()

    def review(self, progress: Progress) -> None:
        if not self._enabled or self._wave.most_sets == 1:
            return
        self._fresh_gap = np.fmax(self._fresh_gap, progress.gap)
        stale_gap = STALE_SHARE * self._fresh_gap
        stale = progress.running & (progress.gap < stale_gap) & (stale_gap > STALE_GOALS * self._goal)
        if stale.any():
            self._fresh_gap[stale] = self._wave.certify(stale, 0.0).gap[stale]
