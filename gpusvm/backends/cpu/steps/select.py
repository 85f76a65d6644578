"""Step 1: choose each problem's working sets."""

from typing import NamedTuple

import numpy as np

from gpusvm.backends import rules
from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.runtime.compiling import inlined, internal
from gpusvm.backends.cpu.runtime.simd import at
from gpusvm.backends.cpu.runtime.threads import for_each
from gpusvm.backends.cpu.steps.deal import Arcs, deal, in_share, list_share
from gpusvm.backends.cpu.steps.state import (
    CHOSEN,
    FALLS,
    FREE,
    RISES,
    SECOND_GROUP,
    State,
    active_of,
    measure_gap,
    most_sets,
)
from gpusvm.backends.protocol import Batch, Cells, Floats, Indices


class Candidates(NamedTuple):
    keys: Floats  # room for twice a working set
    variables: Indices
    penalty: Floats  # for each value of `flags`: 0 if it is eligible, else −inf
    free: Indices  # of the last round's sets, the newest first
    arcs: Arcs


def new_candidates(set_size: int, sets: int) -> Candidates:
    variables = np.empty(2 * set_size, np.int32)
    free = np.empty(sets * set_size, np.int32)
    arcs = Arcs(np.empty(2 * sets + 1, np.int64), np.empty(2 * sets), np.empty(2 * sets, np.int64))
    return Candidates(np.empty(2 * set_size), variables, np.empty(2 * CHOSEN), free, arcs)


@internal
def _keep_largest(keys: Floats, variables: Indices, count: int, keep: int) -> float:
    """Hoare's selection: move the `keep` largest keys to the front, and return the least of them."""
    low = 0
    high = count - 1
    while low < high:
        pivot = keys[keep - 1]
        i = low
        j = high
        while i <= j:
            while at(keys, i) > pivot:
                i += 1
            while at(keys, j) < pivot:
                j -= 1
            if i <= j:
                keys[i], keys[j] = keys[j], keys[i]
                variables[i], variables[j] = variables[j], variables[i]
                i = i + 1
                j = j - 1
        if j < keep - 1:
            low = i
        if keep - 1 < i:
            high = j
    return keys[keep - 1]


@internal
def _choose_worst(
    active: Indices,
    stride: int,
    gradient: Floats,
    flags: Indices,
    side: int,
    group: int,
    chosen: Indices,
    candidates: Candidates,
) -> int:
    """Fill `chosen` with a group's worst risers or fallers that aren't yet chosen. Returns how many there are."""
    keys, variables, penalty = candidates.keys, candidates.variables, candidates.penalty
    for bits in range(penalty.size):
        penalty[bits] = 0.0 if bits & (side | SECOND_GROUP | CHOSEN) == side | group * SECOND_GROUP else -np.inf
    sign = 1.0 if side == RISES else -1.0
    threshold = -np.inf
    count = 0
    for place in range(0, active.size, stride):
        variable = at(active, place)
        key = sign * at(gradient, variable) + at(penalty, at(flags, variable))
        if key > threshold:
            keys[count] = key
            variables[count] = variable
            count += 1
            if count == keys.size:
                threshold = _keep_largest(keys, variables, count, chosen.size)
                count = chosen.size
    if count > chosen.size:
        _keep_largest(keys, variables, count, chosen.size)
        count = chosen.size
    for k in range(count):
        chosen[k] = variables[k]
        flags[variables[k]] |= CHOSEN
    return count


@inlined
def _list_free(state: State, problem: int, free: Indices) -> int:
    first = problem * most_sets(state)
    count = 0
    for back in range(1, state.arrivals.shape[1] + 1):
        for number in range(first, first + state.sets[problem]):
            if back <= state.chosen_count[number]:
                free[count] = variable = state.arrivals[number, state.chosen_count[number] - back]
                count += state.flags[variable] & FREE == FREE
    return count


@inlined
def _keep_free(active: Indices, free: Indices, arcs: Arcs, sets: int, own: int, chosen: Indices) -> int:
    """Start a set with the newest free variables of its share, up to half of it. Returns how many."""
    kept = 0
    for variable in free:
        if kept < chosen.size // 2 and (sets == 1 or in_share(active, arcs, sets, own, variable)):
            chosen[kept] = variable
            kept = kept + 1
    for k in range(kept // 2):
        chosen[k], chosen[kept - 1 - k] = chosen[kept - 1 - k], chosen[k]
    return kept


@inlined
def _fill(state: State, problem: int, number: int, members: Indices, kept: int, candidates: Candidates) -> int:
    """Fill a set with the worst violators among its members. Returns its size."""
    chosen = state.arrivals[number, : state.set_size[problem]]
    in_order = state.chosen[number]
    if members.size <= chosen.size:
        for k in range(members.size):
            chosen[k] = in_order[k] = members[k]
        return members.size
    count = kept
    ends = 2 * state.groups[problem]
    stride = state.stride[problem]
    for variable in chosen[:count]:
        state.flags[variable] |= CHOSEN
    for sampled in range(1 + (stride > 1)):
        full = chosen.size if sampled or stride == 1 else count + (chosen.size - count) // tuning.WORST_ONE_IN
        among = members[sampled * (state.steps[problem] % stride) :]
        step = stride if sampled else 1
        for end in range(ends):
            room = chosen[count : count + (full - count) // (ends - end)]
            side = FALLS if end % 2 else RISES
            count += _choose_worst(among, step, state.gradient, state.flags, side, end // 2, room, candidates)
    found = 0
    for variable in members:
        if at(state.flags, variable) & CHOSEN:
            in_order[np.uint64(found)] = variable
            found += 1
    for variable in chosen[:count]:
        state.flags[variable] &= CHOSEN - 1
    return found


@inlined
def _next_stride(state: State, problem: int) -> int:
    """See SAMPLING in `rules`."""
    size, moved, stride = state.set_size[problem], state.source_count[problem], state.stride[problem]
    if moved > rules.MANY_MOVED * size or state.gap[problem] <= rules.SAMPLING_GOALS * state.goal[problem]:
        stride //= 2
    elif moved < rules.FEW_MOVED * size and state.sets[problem] == 1 and size >= tuning.SMALLEST_SET:
        stride *= 2
    return max(1, min(stride, state.active_count[problem] // (rules.SAMPLED_SETS * size)))


@inlined
def _next_size(state: State, problem: int, active: Indices) -> int:
    """Once the free variables are what is left, a set that holds them all saves the rounds of taking them in turns.

    One that holds all the active variables needs just one more round, and no update.
    """
    crawls = state.set_steps[problem] >= tuning.CRAWLING_STEPS * state.source_count[problem]
    fits = active.size <= state.chosen.shape[1]
    free = 0
    for variable in active[: active.size * (crawls or fits)]:
        free += at(state.flags, variable) & FREE == FREE
    if fits and active.size <= state.whole_per_free * free:
        return max(state.usual_size, active.size)
    return max(state.usual_size, min(int(tuning.PLACES_PER_FREE * free * crawls), state.chosen.shape[1]))


@inlined
def _select(batch: Batch, state: State, problem: int, cells: Cells | None, candidates: Candidates) -> int:
    """Returns the number of sets."""
    active = active_of(batch, state, problem)
    arcs = candidates.arcs
    free = candidates.free[: _list_free(state, problem, candidates.free)]
    sets = max(1, min(state.allowed_sets[problem], -(-active.size // state.chosen.shape[1])))
    state.stride[problem] = _next_stride(state, problem) if sets == 1 else 1
    if state.usual_size < state.chosen.shape[1]:
        state.set_size[problem] = _next_size(state, problem, active)
    if cells is not None and sets > 1:  # Numba drops the branch for None, so a job without cells doesn't compile it.
        deal(batch, state, problem, active, cells, sets, arcs)
    for own in range(sets):
        members = active
        number = problem * most_sets(state) + own
        if cells is not None and sets > 1:  # Between rounds the sources are spent, and lend their room.
            members = state.source_rows[batch.offsets[problem] :]
            members = members[: list_share(active, arcs, sets, own, members)]
        kept = _keep_free(active, free, arcs, sets, own, state.arrivals[number, : state.set_size[problem]])
        chosen = state.chosen[number, : _fill(state, problem, number, members, kept, candidates)]
        for k, variable in enumerate(chosen):
            state.chosen_rows[number, k] = batch.row[variable]
        measure_gap(state, problem, chosen)  # A set holds the worst pair that its share has in each group.
        state.set_gap[number] = state.gap[problem]
        state.chosen_count[number] = chosen.size if state.gap[problem] > state.goal[problem] else 0
    if sets > 1:
        measure_gap(state, problem, active)
    return sets


@for_each
def select(problem: int, batch: Batch, state: State, cells: Cells | None, candidates: Candidates) -> None:
    sets = 0
    if state.running[problem]:
        sets = _select(batch, state, problem, cells, candidates)
        state.running[problem] = state.gap[problem] > state.goal[problem]
    state.sets[problem] = sets if state.running[problem] else 0
    state.solved_sets[problem] = state.source_count[problem] = 0
    for own in range(state.sets[problem], most_sets(state)):
        state.chosen_count[problem * most_sets(state) + own] = 0
