"""The policy of the rounds: when variables are set aside, and how many working sets each problem gets.

Shrinking saves kernel values and takes more steps. Several working sets save serial steps and take more kernel values.
So both go by whether a round's cost is in its update or in the rest. The costs come from counts and the back end's own
rates, and never from a clock, so that a fit repeats.
"""

import numpy as np

from gpusvm.backends.protocol import Floats, Progress, RoundCosts, Wave
from gpusvm.backends.rules import USUAL_STEPS

SHRINK_INTERVAL = 4  # rounds
DEAR_UPDATE = 1.0  # Variables are set aside only while the update costs more than so many times the rest of a round.
# Shrinking is undone each time that the gap has fallen to this share, while that is above so many goals.
STALE_SHARE = 0.03
STALE_GOALS = 3.0

FIRST_SETS = 4
TRIAL_ROUNDS = 8  # a number of sets is judged after so many rounds
# The number doubles if at most the first share of the joins were short, and halves if over the second were.
FEW_SHORT = 0.05
MANY_SHORT = 0.25
# The update is cheap from when it costs under the first share of the rest of a round, until it costs over the second.
# They lie apart because the sets themselves raise that share.
CHEAP_UPDATE = 0.5
STILL_CHEAP = 1.5


class Policy:
    def __init__(self, wave: Wave, variables: int, goal: Floats, shrinking: bool) -> None:
        self._wave = wave
        self._variables = variables
        self._goal = goal
        self._shrinking = shrinking
        self._steps, self._serial_steps = np.zeros((2, goal.size), np.int64)  # at the last poll
        self._updated = 0
        # These two are for the rounds between the last two polls.
        self._ratio = np.inf  # the update's cost over the rest of a round's
        self.step_seconds: float | None = None  # the rounds' whole cost over all their steps, if the wave has costs
        self._is_cheap = False
        self._sets = np.full(goal.size, min(FIRST_SETS, wave.most_sets) if wave.sets_are_local else 1)
        self._trial = np.full(goal.size, TRIAL_ROUNDS)
        self._joins, self._short_joins = np.zeros((2, goal.size), np.int64)  # when the trial began

    def begin(self) -> None:
        """For the rounds until the next certificate, which start with every variable active."""
        self._rounds = 0
        self._fresh_gap = np.zeros(self._goal.size)  # the largest since all variables were last active
        self._shrunk = np.zeros(self._goal.size, np.bool_)
        if costs := self._wave.costs:
            self._ratio = costs.value * USUAL_STEPS * self._variables / (costs.step * USUAL_STEPS + costs.round)
        if self._wave.most_sets > 1:
            self._divide()

    def after_round(self) -> None:
        self._rounds += 1
        if self._shrinking and self._rounds % SHRINK_INTERVAL == 0 and self._ratio > DEAR_UPDATE:
            self._wave.shrink()
            self._shrunk[:] = True

    def review(self, progress: Progress) -> None:
        if costs := self._wave.costs:
            self._price(progress, costs)
        if self._wave.most_sets > 1:
            self._judge_sets(progress)
            self._divide()
            self._undo_stale_shrinking(progress)

    def _price(self, progress: Progress, costs: RoundCosts) -> None:
        steps = int((progress.steps - self._steps).sum())
        serial_steps = max(int((progress.serial_steps - self._serial_steps).max()), steps / costs.side_by_side)
        update = costs.value * (progress.updated - self._updated)
        rest = costs.step * serial_steps + costs.round * self._wave.rounds_per_poll
        self._ratio = update / rest
        self.step_seconds = (update + rest) / max(steps, 1)
        self._steps = progress.steps
        self._serial_steps = progress.serial_steps
        self._updated = progress.updated

    def _judge_sets(self, progress: Progress) -> None:
        """A problem gets more sets while their moves add up, and fewer when they overshoot."""
        joins, short = progress.joins - self._joins, progress.short_joins - self._short_joins
        fewer = (joins >= TRIAL_ROUNDS) & (short > MANY_SHORT * joins)
        judged = fewer | (joins >= self._trial)
        more = judged & (short <= FEW_SHORT * joins)
        self._trial[fewer] *= 2  # A number that has failed is tried again ever more rarely.
        self._joins[judged] = progress.joins[judged]
        self._short_joins[judged] = progress.short_joins[judged]
        self._sets = np.where(fewer, -(-self._sets // 2), np.minimum(self._sets << more, self._wave.most_sets))

    def _divide(self) -> None:
        """Sets that overshoot still halve the serial steps, for nearly twice the kernel values. So while the update is
        cheap, a problem has `FIRST_SETS` at least. While it is dear, only sets that are local to their cells pay.
        """
        self._is_cheap = self._ratio < (STILL_CHEAP if self._is_cheap else CHEAP_UPDATE)
        if self._is_cheap:
            self._sets = np.maximum(self._sets, min(FIRST_SETS, self._wave.most_sets))
        elif not self._wave.sets_are_local:
            self._sets[:] = 1
        self._wave.divide(self._sets)

    def _undo_stale_shrinking(self, progress: Progress) -> None:
        """A variable that was set aside while the gap was large may matter again, and polishing without it is in vain.

        A certificate brings it back. That pays where cells or a GPU make one cheap: where a wave can have several sets.
        """
        self._fresh_gap = np.fmax(self._fresh_gap, progress.gap)
        stale_gap = STALE_SHARE * self._fresh_gap
        stale = progress.running & self._shrunk & (progress.gap < stale_gap) & (stale_gap > STALE_GOALS * self._goal)
        if stale.any():
            self._fresh_gap[stale] = self._wave.certify(stale, 0.0).gap[stale]
            self._shrunk[stale] = False
