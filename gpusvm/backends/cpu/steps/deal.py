"""Deal a problem's active variables out to several working sets; docs/architecture.md gives the reasons.

The active list is in cell order. It is closed into a ring and cut into arcs, and each set gets two of them.
"""

from typing import NamedTuple

import numpy as np

from gpusvm.backends import rules
from gpusvm.backends.cpu.runtime.compiling import inlined, internal
from gpusvm.backends.cpu.steps.state import FALLS, FREE, RISES, State, group_of, measure_gap
from gpusvm.backends.protocol import Batch, Cells, Counts, Floats, Indices


class Arcs(NamedTuple):
    cuts: Counts  # arc k is the places cuts[k]:cuts[k + 1] of the active list, modulo its length
    level: Floats
    order: Counts  # from the highest level to the lowest


@inlined
def _on_ring(active: Indices, place: int) -> int:
    return active[place % active.size if place >= active.size else place]


@internal
def _cut(batch: Batch, active: Indices, cells: Cells, first: int, end: int) -> int:
    """The place in first:end that follows the shallowest split of the tree, and of several the most central."""
    least = 1 << 62
    found = first
    for place in range(first, end):
        before = cells.of_row[batch.row[_on_ring(active, place - 1)]]
        cell = cells.of_row[batch.row[_on_ring(active, place)]]
        depth = 0 if cell < before else 255
        for between in range(before + 1, cell + 1):
            depth = min(depth, cells.seam[between])
        key = (depth << 32) + abs(place - (first + end) // 2)
        if key < least:
            least = key
            found = place
    return found


@internal
def _level(state: State, problem: int, group: int, active: Indices, first: int, end: int) -> tuple[float, float, float]:
    """Where an arc's gradients would settle on their own, and its top and bottom."""
    top, bottom = state.bottom[problem, group], state.top[problem, group]
    total = 0.0
    free = 0
    for place in range(first, end):
        variable = _on_ring(active, place)
        flags, gradient = state.flags[variable], state.gradient[variable]
        if group_of(flags) == group:
            top = max(top, gradient) if flags & RISES else top
            bottom = min(bottom, gradient) if flags & FALLS else bottom
            if flags & FREE == FREE:
                total = total + gradient
                free = free + 1
    return total / free if free else (top + bottom) / 2, top, bottom


@internal
def deal(batch: Batch, state: State, problem: int, active: Indices, cells: Cells, sets: int, arcs: Arcs) -> None:
    """Cut and rank the arcs, measure the gap, and note the gradient for the line search."""
    cuts, level, order = arcs
    count = 2 * sets
    turn = state.joins[problem] * rules.TURN % 1.0
    start = int(turn * (active.size // count))
    for k in range(count):
        cuts[k] = _cut(batch, active, cells, start + k * active.size // count, start + (k + 1) * active.size // count)
    cuts[count] = cuts[0] + active.size
    for variable in active:
        state.gradient_before[variable] = state.gradient[variable]
    measure_gap(state, problem, active)
    top, bottom = state.top[problem], state.bottom[problem]
    group = int(top[1] - bottom[1] > top[0] - bottom[0])
    with_top = with_bottom = 0
    for k in range(count - 1, -1, -1):
        level[k], own_top, own_bottom = _level(state, problem, group, active, cuts[k], cuts[k + 1])
        with_top = k if own_top == top[group] else with_top
        with_bottom = k if own_bottom == bottom[group] else with_bottom
    level[with_bottom] = -np.inf  # So the first set gets the worst pair.
    level[with_top] = np.inf
    for k in range(count):
        rank = k
        while rank and level[order[rank - 1]] < level[k]:
            order[rank] = order[rank - 1]
            rank = rank - 1
        order[rank] = k


@internal
def list_share(active: Indices, arcs: Arcs, sets: int, own: int, members: Indices) -> int:
    """List one set's share: the arcs that rank `own` from each end. Returns its length."""
    high = arcs.order[own]
    low = arcs.order[2 * sets - 1 - own]
    count = 0
    for arc in (min(high, low), max(high, low)):
        for place in range(arcs.cuts[arc], arcs.cuts[arc + 1]):
            members[count] = _on_ring(active, place)
            count = count + 1
    return count


@internal
def in_share(active: Indices, arcs: Arcs, sets: int, own: int, variable: int) -> bool:
    for arc in (arcs.order[own], arcs.order[2 * sets - 1 - own]):
        first = _on_ring(active, arcs.cuts[arc])
        end = _on_ring(active, arcs.cuts[arc + 1])
        if np.uint32(variable - first) < np.uint32(end - first):
            return True
    return False
