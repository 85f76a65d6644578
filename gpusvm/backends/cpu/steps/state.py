"""The solver's state for a batch, as flat arrays, and their sizes. A problem's lists start at its first variable."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends import rules
from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.runtime.compiling import expanded, inlined
from gpusvm.backends.cpu.values.plan import Workload
from gpusvm.backends.kernel import Kind
from gpusvm.backends.protocol import Batch, Counts, Floats, Indices, Mask


class SetSizes(NamedTuple):
    usual: int  # variables in a set
    largest: int  # that a set may grow to
    most_sets: int  # for one problem
    whole_per_free: float  # see `tuning.WHOLE_PER_FREE`; 0 for never
    block_room: int  # bytes for the sets' blocks of kernel values
    extra_bytes: int  # the part of those that `Backend.problem_bytes` doesn't count


def block_bytes(set_size: int) -> int:
    return 8 * set_size * (set_size + tuning.LINE)


def set_sizes(offsets: Counts, work: Workload, room: int) -> SetSizes:
    """`room` is the bytes that larger blocks and stored kernel values share."""
    problems = offsets.size - 1
    variables = int((offsets[1:] - offsets[:-1]).max())
    grown_bytes = min(problems, tuning.GROWN_SETS) * block_bytes(tuning.largest_set_size(variables))
    may_grow = not work.has_cells and 4 * grown_bytes <= room
    # A small problem takes the same steps whether its kernel is given or computed.
    are_few_and_large = problems <= tuning.FEW_PROBLEMS and variables > 4 * tuning.SMALLEST_SET
    are_read = work.kind == Kind.PRECOMPUTED or work.is_dear
    usual = tuning.working_set_size(variables, may_grow and are_few_and_large and are_read)
    largest = max(tuning.largest_set_size(variables), usual) if may_grow else usual
    spare_blocks = room // (2 * block_bytes(largest))
    most_sets = rules.most_sets(tuning.MOST_SETS, offsets, largest, spare_blocks) if work.has_cells else 1
    block_room = max(grown_bytes if may_grow else 0, problems * most_sets * block_bytes(usual))
    counted_bytes = problems * block_bytes(tuning.working_set_size(variables))
    whole_per_free = tuning.WHOLE_PER_FREE if work.is_cheap else 0.0
    return SetSizes(usual, largest, most_sets, whole_per_free, block_room, block_room - counted_bytes)


# The bits of a variable's `flags`.
RISES = 1
FALLS = 2
SECOND_GROUP = 4
CHOSEN = 8
FREE = RISES | FALLS


class State(NamedTuple):
    # For each variable
    gradient: Floats
    flags: NDArray[np.uint8]
    gradient_before: Floats  # as a round with several working sets found it
    # For each problem
    running: Mask
    goal: Floats
    step_limit: Counts
    steps: Counts
    serial_steps: Counts
    joins: Counts
    short_joins: Counts
    allowed_sets: Counts
    sets: Counts  # in this round
    solved_sets: Counts
    set_size: Counts  # in this round, up to the q that the arrays have room for
    stride: Counts  # most of a lone set is chosen among every so many active variables
    gap: Floats
    objective: Floats
    groups: Counts
    top: Floats  # (problems, 2)
    bottom: Floats
    # The active variables, and their distinct data rows
    active: Indices
    active_count: Counts
    target_rows: Indices
    target_count: Counts
    sums: Floats  # for each of those rows
    # The working sets, (problems · most sets, q)
    usual_size: int
    whole_per_free: float  # see `tuning.WHOLE_PER_FREE`
    chosen: Indices  # in rising order, which makes their rows' values neighbours in memory
    arrivals: Indices  # the same variables, in the order in which they entered
    chosen_rows: Indices
    chosen_count: Counts
    change: Floats  # of their β in this round
    set_gap: Floats
    set_steps: Counts
    # The rows whose coefficients changed, and by how much
    source_rows: Indices
    source_coef: Floats
    source_count: Counts


def flags_of(batch: Batch) -> NDArray[np.uint8]:
    flags = (batch.beta < batch.upper) * RISES + (batch.beta > batch.lower) * FALLS + batch.group * SECOND_GROUP
    return flags.astype(np.uint8)


def new_state(batch: Batch, sizes: SetSizes) -> State:
    variables = batch.row.size
    problems = batch.offsets.size - 1
    sets = problems * sizes.most_sets
    set_size = sizes.largest

    def counts() -> Counts:
        return np.zeros(problems, np.int64)

    return State(
        gradient=batch.anchor_gradient.copy(),
        flags=flags_of(batch),
        gradient_before=np.empty(variables if sizes.most_sets > 1 else 0),
        running=np.zeros(problems, np.bool_),
        goal=np.zeros(problems),
        step_limit=counts(),
        steps=counts(),
        serial_steps=counts(),
        joins=counts(),
        short_joins=counts(),
        allowed_sets=np.ones(problems, np.int64),
        sets=counts(),
        solved_sets=counts(),
        set_size=np.full(problems, sizes.usual, np.int64),
        usual_size=sizes.usual,
        whole_per_free=sizes.whole_per_free,
        stride=np.ones(problems, np.int64),
        gap=np.zeros(problems),
        objective=np.zeros(problems),
        groups=1 + np.maximum.reduceat(batch.group, batch.offsets[:-1]).astype(np.int64),
        top=np.zeros((problems, 2)),
        bottom=np.zeros((problems, 2)),
        active=np.empty(variables, np.int32),
        active_count=counts(),
        target_rows=np.empty(variables, np.int32),
        target_count=counts(),
        sums=np.empty(variables),
        chosen=np.empty((sets, set_size), np.int32),
        arrivals=np.empty((sets, set_size), np.int32),
        chosen_rows=np.empty((sets, set_size), np.int32),
        chosen_count=np.zeros(sets, np.int64),
        change=np.empty((sets, set_size)),
        set_gap=np.zeros(sets),
        set_steps=np.zeros(sets, np.int64),
        source_rows=np.empty(variables, np.int32),
        source_coef=np.empty(variables),
        source_count=counts(),
    )


@inlined
def group_of(flags: int) -> int:
    return (flags >> 2) & 1


@inlined
def most_sets(state: State) -> int:
    return state.chosen_count.size // state.running.size


@inlined
def is_whole(state: State, problem: int) -> bool:
    """Whether one working set holds all the active variables."""
    return state.sets[problem] == 1 and state.chosen_count[problem * most_sets(state)] == state.active_count[problem]


@inlined
def move(batch: Batch, state: State, variable: int, beta: float) -> None:
    batch.beta[variable] = beta
    movable = RISES * (beta < batch.upper[variable]) + FALLS * (beta > batch.lower[variable])
    state.flags[variable] = state.flags[variable] & SECOND_GROUP | movable


@inlined
def add_source(state: State, first: int, end: int, row: int, coef: float) -> int:
    """Extend the sources first:end, and return their new end. Neighbours that share a row become one."""
    if end > first and state.source_rows[end - 1] == row:
        state.source_coef[end - 1] += coef
        return end
    state.source_rows[end] = row
    state.source_coef[end] = coef
    return end + (coef != 0)


@inlined
def middle_of(state: State, problem: int, variable: int) -> float:
    """Of the variable's group. Gradients are taken from there, so that few digits resolve the gap."""
    group = group_of(state.flags[variable])
    middle = (state.top[problem, group] + state.bottom[problem, group]) / 2
    return middle if np.isfinite(middle) else 0.0


@expanded
def active_of(batch: Batch, state: State, problem: int) -> Indices:
    start = batch.offsets[problem]
    return state.active[start : start + state.active_count[problem]]


@inlined
def measure_gap(state: State, problem: int, variables: Indices) -> None:
    """Set the problem's tops, bottoms and gap to those of these variables."""
    top, bottom = state.top[problem], state.bottom[problem]
    top[0] = top[1] = -np.inf
    bottom[0] = bottom[1] = np.inf
    finite = 0.0
    for variable in variables:
        flags, gradient = state.flags[variable], state.gradient[variable]
        group = group_of(flags)
        top[group] = max(top[group], gradient if flags & RISES else -np.inf)
        bottom[group] = min(bottom[group], gradient if flags & FALLS else np.inf)
        finite += 0.0 * gradient
    state.gap[problem] = max(top[0] - bottom[0], top[1] - bottom[1], 0.0) + finite
