"""The heuristics that both back ends follow. They decide a fit's speed, never its answer."""

# The sub-solver stops when its gap falls to this share of what it was ...
LOCAL_GAP_SHARE = 0.1
# ... or to this share, if the working set is the whole active set ...
WHOLE_GAP_SHARE = 1e-3
# ... but goes no lower than this share of the target, and takes at most so many steps a variable.
TARGET_SHARE = 0.9
STEPS_PER_VARIABLE = 20
# A step's curvature is at least CURVATURE_FLOOR·|Kᵢᵢ| + TINY, for duplicate rows and indefinite kernels.
CURVATURE_FLOOR, TINY = 1e-12, 1e-30
# A step leaves its two gradients equal but for rounding, which differs between the forms of one problem. So in float64
# the contest for the next step ignores the lowest bits. The offset keeps round numbers away from where two ranks meet.
IGNORED_BITS, RANK_OFFSET = 28, 0x5A5A5A5

# A variable on a bound is shrunk when it is further from violating than SHRINK_GAPS·gap + SHRINK_TARGETS·target.
SHRINK_GAPS = 0.0
SHRINK_TARGETS = 10.0
