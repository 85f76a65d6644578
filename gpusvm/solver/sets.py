"""How many working sets each problem gets in a round: more while their moves add up, fewer when they overshoot.

A problem that has come down to one set keeps to it: even two were too tightly coupled.
"""

import numpy as np

from gpusvm.backends.protocol import Progress, Wave

FIRST_SETS = 4
TRIAL_ROUNDS = 8  # a number of sets is judged after so many rounds
# The number doubles if at most the first share of the joins were short, and halves if over the second were.
FEW_SHORT, MANY_SHORT = 0.05, 0.25


class SetCounts:
    def __init__(self, wave: Wave, problems: int) -> None:
        self._wave, self.counts = wave, np.full(problems, min(FIRST_SETS, wave.most_sets))
        self._trial = np.full(problems, TRIAL_ROUNDS)
        self._joins, self._short_joins = np.zeros((2, problems), np.int64)  # when the trial began
        wave.divide(self.counts)

    def review(self, progress: Progress) -> None:
        if self._wave.most_sets == 1:
            return
        joins, short = progress.joins - self._joins, progress.short_joins - self._short_joins
        fewer = (joins >= TRIAL_ROUNDS) & (short > MANY_SHORT * joins)
        judged = fewer | (joins >= self._trial)
        if judged.any():
            more = judged & (short <= FEW_SHORT * joins)
            self._trial[fewer] *= 2  # A number that has failed is tried again ever more rarely.
            self._joins[judged], self._short_joins[judged] = progress.joins[judged], progress.short_joins[judged]
            self.counts = np.where(fewer, -(-self.counts // 2), np.minimum(self.counts << more, self._wave.most_sets))
            self._wave.divide(self.counts)
