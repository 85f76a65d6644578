"""Step 3: second-order SMO on each working set (Fan, Chen and Lin, 2005).

A step raises βᵢ and lowers βⱼ by δ = (gᵢ − gⱼ)/(Kᵢᵢ + Kⱼⱼ − 2Kᵢⱼ), clipped to the box. i has its group's top gradient
and j the largest gain. With two groups the steps alternate between them.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends import rules
from gpusvm.backends.code_cache import Purpose
from gpusvm.backends.cpu.runtime import simd
from gpusvm.backends.cpu.runtime.compiling import aligned_zeros, inlined, internal
from gpusvm.backends.cpu.runtime.simd import at, filled, fma, lanes, load, maximum, store
from gpusvm.backends.cpu.runtime.threads import for_each
from gpusvm.backends.cpu.steps.blocks import Turn
from gpusvm.backends.cpu.steps.join import gather
from gpusvm.backends.cpu.steps.state import State, group_of, is_whole, middle_of, most_sets, move
from gpusvm.backends.protocol import Batch, Floats, Precision
from gpusvm.backends.rules import CURVATURE_FLOOR, TINY

HUGE = 1e36  # finite, since positions ride in the low bits of a value


class Local(NamedTuple):
    """One working set, padded to whole vectors with variables that can't move."""

    gradient: NDArray[Any]  # less its group's middle, so that float32 resolves the gap
    diagonal: NDArray[Any]
    rise_penalty: NDArray[Any]  # (groups, q): 0 where the variable is in the group and can rise, else HUGE
    fall_penalty: NDArray[Any]
    beta: Floats
    lower: Floats
    upper: Floats


def new_local(set_size: int, precision: Precision) -> Local:
    rows = aligned_zeros(6 * set_size, precision).reshape(6, set_size)
    return Local(rows[0], rows[1], rows[2:4], rows[4:], *np.empty((3, set_size)))


@inlined
def _set_penalties(local: Local, group: int, k: int) -> None:
    local.rise_penalty[group, k] = 0.0 if local.beta[k] < local.upper[k] else HUGE
    local.fall_penalty[group, k] = 0.0 if local.beta[k] > local.lower[k] else HUGE


@inlined
def _move_and_find_top(local: Local, size: int, group: int, block: Any, row_i: int, row_j: int, delta: float) -> int:
    """g −= δ(Kᵢ − Kⱼ), and the position of a group's top."""
    penalty = local.rise_penalty[group]
    best = filled(load(penalty, 0), -2 * HUGE)
    tags = simd.first_tags(best)
    for k in range(0, size, lanes(best)):
        gradient = fma(load(block, row_j + k) - load(block, row_i + k), delta, load(local.gradient, k))
        store(local.gradient, k, gradient)
        best = maximum(simd.tagged(gradient - load(penalty, k), tags), best)
        tags = simd.next_tags(tags)
    return min(simd.tag_of_largest(best), size - 1)


@inlined
def _find_partner(local: Local, size: int, group: int, block: Any, row_i: int, i: int) -> tuple[int, float]:
    """The j with the largest gain (gᵢ − gⱼ)²/curvature, and the group's gap."""
    penalty = local.fall_penalty[group]
    top = local.gradient[i] - local.rise_penalty[group, i]
    own = local.diagonal[i]
    floor = CURVATURE_FLOOR * abs(own) + TINY
    best = gap = filled(load(penalty, 0), 0)
    tags = simd.first_tags(best)
    for k in range(0, size, lanes(best)):
        excess = maximum(top - load(local.gradient, k) - load(penalty, k), 0)
        curvature = maximum(fma(load(block, row_i + k), -2, load(local.diagonal, k) + own), floor)
        gain = simd.minimum(excess * excess / curvature, HUGE)
        best = maximum(simd.tagged(gain, tags), best)
        gap = maximum(excess, gap)
        tags = simd.next_tags(tags)
    return min(simd.tag_of_largest(best), size - 1), simd.largest(gap)


@internal
def _iterate(local: Local, size: int, groups: int, block: Any, stride: int, stop: float, limit: int) -> int:
    """Step until every group's gap is at most `stop`. Returns the number of steps."""
    beta, lower, upper = local.beta, local.lower, local.upper
    steps, group, settled = 0, 0, 0
    i = _move_and_find_top(local, size, group, block, 0, 0, 0.0)
    while steps < limit and settled < groups:
        j, gap = _find_partner(local, size, group, block, i * stride, i)
        excess = np.float64(local.gradient[i]) - local.gradient[j]
        delta = 0.0
        if gap > stop and excess > 0 and local.fall_penalty[group, j] == 0:
            own = np.float64(local.diagonal[i])
            curvature = max(
                own + local.diagonal[j] - 2.0 * at(block, i * stride + j), CURVATURE_FLOOR * abs(own) + TINY
            )
            room_i, room_j = upper[i] - beta[i], beta[j] - lower[j]
            delta = min(excess / curvature, room_i, room_j)
            beta[i] = upper[i] if delta == room_i else min(beta[i] + delta, upper[i])
            beta[j] = lower[j] if delta == room_j else max(beta[j] - delta, lower[j])
            _set_penalties(local, group, i)
            _set_penalties(local, group, j)
            steps = steps + 1
            settled = 0
        else:
            settled += 1
        group = groups - 1 - group
        i = _move_and_find_top(local, size, group, block, i * stride, j * stride, delta)
    return steps


@inlined
def _solve_set(batch: Batch, state: State, number: int, block: NDArray[Any], stride: int, local: Local) -> int:
    """Move one working set's β, and return the number of steps."""
    problem, own = divmod(number, most_sets(state))
    chosen = state.chosen[number, : state.chosen_count[number]]
    step = lanes(load(block, 0))
    for k in range(-(-chosen.size // step) * step):
        local.gradient[k] = 0.0
        local.diagonal[k] = 0.0
        for group in range(2):
            local.rise_penalty[group, k] = local.fall_penalty[group, k] = HUGE
    for k, variable in enumerate(chosen):
        local.gradient[k] = state.gradient[variable] - middle_of(state, problem, variable)
        block[k * stride + k] += batch.diagonal[variable]
        local.diagonal[k] = block[k * stride + k]
        local.beta[k] = batch.beta[variable]
        local.lower[k] = batch.lower[variable]
        local.upper[k] = batch.upper[variable]
        _set_penalties(local, group_of(state.flags[variable]), k)

    sets = state.sets[problem]
    steps_left = state.step_limit[problem] - state.steps[problem]
    whole = is_whole(state, problem)
    share = rules.WHOLE_GAP_SHARE if whole else rules.LOCAL_GAP_SHARE
    stop = max(share * state.set_gap[number], rules.LEAST_GAP_SHARE * state.goal[problem])
    most = (rules.STEPS_PER_VARIABLE if sets == 1 else rules.SIDE_BY_SIDE_STEPS) * state.set_size[problem]
    limit = min(int(most), (steps_left + sets - 1 - own) // sets)
    steps = _iterate(local, chosen.size, state.groups[problem], block, stride, stop, limit)

    for k, variable in enumerate(chosen):
        state.change[number, k] = change = local.beta[k] - batch.beta[variable]
        move(batch, state, variable, local.beta[k])
        if whole:  # The steps have kept every active gradient up to date, so no update is needed.
            state.gradient[variable] = local.gradient[k] + middle_of(state, problem, variable)
        else:
            state.gradient[variable] -= batch.diagonal[variable] * change
    return steps


@partial(for_each, name=Purpose.FIT)
def subsolve(place: int, batch: Batch, state: State, turn: Turn, blocks: NDArray[Any], local: Local) -> None:
    """The thread that ends a problem's last set gathers their moves."""
    number = turn.first + place
    problem, own = divmod(number, most_sets(state))
    if own < state.sets[problem]:
        block = blocks[place * turn.height * turn.stride :]
        size = state.chosen_count[number]
        state.set_steps[number] = _solve_set(batch, state, number, block, turn.stride, local) if size else 0
        if simd.fetch_add(state.solved_sets[problem:], 1) == state.sets[problem] - 1:
            gather(batch, state, problem)
