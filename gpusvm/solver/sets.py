"""How many working sets each problem gets in a round: more while their moves add up, fewer when they overshoot.

Sets that overshoot still halve the serial steps, for nearly twice the kernel values. So while the update is cheap, a
problem has `FIRST_SETS` at least. While it is dear, only sets that are local to their cells are worth having.
"""

import numpy as np

from gpusvm.backends.protocol import Progress, Wave
from gpusvm.solver.balance import Balance

FIRST_SETS = 4
TRIAL_ROUNDS = 8  # a number of sets is judged after so many rounds
# The number doubles if at most the first share of the joins were short, and halves if over the second were.
FEW_SHORT = 0.05
MANY_SHORT = 0.25
# The update is cheap from when it costs under the first share of the rest of a round, until it costs over the second.
# They lie apart because the sets themselves raise that share.
CHEAP_UPDATE = 0.5
STILL_CHEAP = 1.5


class SetCounts:
    def __init__(self, wave: Wave, balance: Balance, problems: int) -> None:
        self._wave = wave
        self._balance = balance
        self._cheap = False
        self._several = min(FIRST_SETS, wave.most_sets)
        self.counts = np.full(problems, self._several if wave.sets_are_local else 1)
        self._trial = np.full(problems, TRIAL_ROUNDS)
        self._joins, self._short_joins = np.zeros((2, problems), np.int64)  # when the trial began

    def apply(self) -> None:
        self._cheap = self._balance.ratio < (STILL_CHEAP if self._cheap else CHEAP_UPDATE)
        if self._cheap:
            self.counts = np.maximum(self.counts, self._several)
        elif not self._wave.sets_are_local:
            self.counts[:] = 1
        self._wave.divide(self.counts)

    def review(self, progress: Progress) -> None:
        if self._wave.most_sets == 1:
            return
        joins, short = progress.joins - self._joins, progress.short_joins - self._short_joins
        fewer = (joins >= TRIAL_ROUNDS) & (short > MANY_SHORT * joins)
        judged = fewer | (joins >= self._trial)
        if judged.any():
            more = judged & (short <= FEW_SHORT * joins)
            self._trial[fewer] *= 2  # A number that has failed is tried again ever more rarely.
            self._joins[judged] = progress.joins[judged]
            self._short_joins[judged] = progress.short_joins[judged]
            self.counts = np.where(fewer, -(-self.counts // 2), np.minimum(self.counts << more, self._wave.most_sets))
        self.apply()
