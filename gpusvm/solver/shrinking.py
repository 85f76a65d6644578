"""When variables are set aside, and when they come back before the rounds have stopped."""

import numpy as np

from gpusvm.backends.protocol import Floats, Progress, Wave
from gpusvm.solver.balance import Balance

INTERVAL = 4  # rounds
DEAR_UPDATE = 1.0  # Variables are set aside only while the update costs more than so many times the rest of a round.
# Shrinking is undone each time that the gap has fallen to this share, while that is above so many goals.
STALE_SHARE = 0.03
STALE_GOALS = 3.0


class Shrinking:
    """For the rounds between two certificates.

    A variable that was set aside while the gap was large may matter again, and polishing without it is then in vain.
    A certificate brings it back. That pays where cells or a GPU make one cheap: where a wave can have several sets.
    """

    def __init__(self, wave: Wave, balance: Balance, enabled: bool, warm: bool, goal: Floats) -> None:
        self._wave = wave
        self._balance = balance
        self._enabled = enabled
        self._goal = goal
        self._rounds = -1 if warm else 0  # Near a solution most variables have settled, so it needn't wait.
        self._fresh_gap = np.zeros(goal.size)  # the largest since all variables were last active
        self._shrunk = np.zeros(goal.size, np.bool_)

    def after_round(self) -> None:
        self._rounds += 1
        if self._enabled and self._rounds % INTERVAL == 0 and self._balance.ratio > DEAR_UPDATE:
            self._wave.shrink()
            self._shrunk[:] = True

    def review(self, progress: Progress) -> None:
        if not self._enabled or self._wave.most_sets == 1:
            return
        self._fresh_gap = np.fmax(self._fresh_gap, progress.gap)
        stale_gap = STALE_SHARE * self._fresh_gap
        stale = progress.running & self._shrunk & (progress.gap < stale_gap) & (stale_gap > STALE_GOALS * self._goal)
        if stale.any():
            self._fresh_gap[stale] = self._wave.certify(stale, 0.0).gap[stale]
            self._shrunk[stale] = False
