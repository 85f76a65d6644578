"""The rules that the back ends share. The heuristics among them decide a fit's speed, never its answer."""

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.protocol import Counts, Floats, Mask

# The sub-solver stops when its gap falls to this share of what it was (a GPU has its own) ...
LOCAL_GAP_SHARE = 0.1
# ... or to this share, if the working set is the whole active set ...
WHOLE_GAP_SHARE = 1e-4  # A classifier's gap is seldom above 8, so one round then reaches the default `tol`.
# ... but goes no lower than this share of the goal, and takes at most so many steps a variable.
LEAST_GAP_SHARE = 0.9
STEPS_PER_VARIABLE = 20
WHOLE_SET = 512  # On the host, a problem with no more variables is its own working set.
USUAL_STEPS = 500  # Until rounds have been counted, one is taken to make so many steps, and to move as many variables.
# A step's curvature is at least CURVATURE_FLOOR·|Kᵢᵢ| + TINY, for duplicate rows and indefinite kernels.
CURVATURE_FLOOR = 1e-12
TINY = 1e-30
# A step leaves its two gradients equal but for rounding, which differs between the forms of one problem. So in float64
# the contest for the next step ignores the lowest bits. The offset keeps round numbers away from where two ranks meet.
IGNORED_BITS = 28
RANK_OFFSET = 0x5A5A5A5

# A free variable's gradient may keep an error of this share of the goal. Free gradients set the intercept, and differ
# by up to the whole goal anyway.
HARMLESS_SHARE = 0.01

# A variable on a bound is shrunk when it is further from violating than so many goals.
SHRINK_GOALS = 10.0

# SAMPLING. Under a broad kernel the worst violators lie close together, and a few of them moving satisfies all the
# others. The worst of a sample lie further apart, so more of them move, and there are fewer rounds.
# The sample halves while under the first share of a set moves, and doubles above the second.
FEW_MOVED = 0.3
MANY_MOVED = 0.6
SAMPLING_GOALS = 100.0  # Once the gap is under so many goals, few move because few violate, and the sample doubles.
SAMPLED_SETS = 2  # A sample has at least so many times the variables of a set.

# Side by side, the sets wait for the slowest, so each takes at most this many steps a variable.
SIDE_BY_SIDE_STEPS = 0.5
# Their joint move stands whole if the line search's best step is at least this, so that variables stay on their bounds.
# Above a half, the whole move is still a gain.
WHOLE_STEP = 0.6
# The cuts between the sets turn by this share of an arc each round: the golden ratio, so that none stays in place.
TURN = 0.6180339887498949


def most_sets(in_all: int, offsets: Counts, set_size: int, spare_blocks: int) -> int:
    """For each problem of a wave that may have `in_all`, and has memory for so many blocks beyond one a problem."""
    problems = offsets.size - 1
    largest = int(np.diff(offsets).max())
    return max(1, min(in_all // problems, -(-largest // set_size), 1 + spare_blocks // problems))


def gap_ends(gradient: Floats, rises: Mask, falls: Mask, group: NDArray[np.int8]) -> tuple[Floats, Floats]:
    """The two groups' tops, and their bottoms. Each problem's variables lie along the last axis."""
    member = np.equal.outer([0, 1], group)
    top = np.where(member & rises, gradient, -np.inf).max(axis=-1)
    return top, np.where(member & falls, gradient, np.inf).min(axis=-1)
