"""The solver's state for a batch, as flat arrays. A problem's lists start at its first variable."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.cpu.compiling import expanded, inlined
from gpusvm.backends.protocol import Batch, Counts, Floats, Indices, Mask

# The bits of a variable's `flags`.
RISES, FALLS, SECOND_GROUP, CHOSEN = 1, 2, 4, 8
FREE = RISES | FALLS


class State(NamedTuple):
    # For each variable
    gradient: Floats
    flags: NDArray[np.uint8]
    # For each problem
    running: Mask
    target: Floats
    step_limit: Counts
    steps: Counts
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
    # The working sets, (problems, q)
    chosen: Indices  # in rising order, which makes their rows' values neighbours in memory
    arrivals: Indices  # the same variables, in the order in which they entered
    chosen_rows: Indices
    chosen_count: Counts
    # The rows whose coefficients changed, and by how much
    source_rows: Indices
    source_coef: Floats
    source_count: Counts


def flags_of(batch: Batch) -> NDArray[np.uint8]:
    flags = (batch.beta < batch.upper) * RISES + (batch.beta > batch.lower) * FALLS + batch.group * SECOND_GROUP
    return flags.astype(np.uint8)


def new_state(batch: Batch, set_size: int) -> State:
    variables, problems = batch.row.size, batch.offsets.size - 1
    counts, floats = np.zeros((6, problems), np.int64), np.zeros((3, problems))
    return State(
        gradient=batch.anchor_gradient.copy(),
        flags=flags_of(batch),
        running=np.zeros(problems, np.bool_),
        target=floats[0],
        step_limit=counts[0],
        steps=counts[1],
        gap=floats[1],
        objective=floats[2],
        groups=1 + np.maximum.reduceat(batch.group, batch.offsets[:-1]).astype(np.int64),
        top=np.zeros((problems, 2)),
        bottom=np.zeros((problems, 2)),
        active=np.empty(variables, np.int32),
        active_count=counts[2],
        target_rows=np.empty(variables, np.int32),
        target_count=counts[3],
        sums=np.empty(variables),
        chosen=np.empty((problems, set_size), np.int32),
        arrivals=np.empty((problems, set_size), np.int32),
        chosen_rows=np.empty((problems, set_size), np.int32),
        chosen_count=counts[4],
        source_rows=np.empty(variables, np.int32),
        source_coef=np.empty(variables),
        source_count=counts[5],
    )


@inlined
def group_of(flags: int) -> int:
    return (flags >> 2) & 1


@expanded
def active_of(batch: Batch, state: State, problem: int) -> Indices:
    start = batch.offsets[problem]
    return state.active[start : start + state.active_count[problem]]
