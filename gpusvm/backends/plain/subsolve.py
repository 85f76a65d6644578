"""SMO on working sets, each as one line of a table. The rules are those of `cpu/steps/subsolve.py`.

NumPy's cost is mostly in its calls. So many small sets step together, and others go alone, which takes far fewer calls.
"""

import time
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends import rules
from gpusvm.backends.plain.costs import LONE_STEP_SECONDS, Meter, step_seconds
from gpusvm.backends.protocol import Counts, Floats

HUGE = 1e36
PLACES = np.arange(rules.WHOLE_SET)


class Table(NamedTuple):
    """Shaped (problems, variables of the largest). The padding can't move."""

    row: Counts
    group: NDArray[np.int8]
    linear: Floats
    diagonal: Floats
    lower: Floats
    upper: Floats
    beta: Floats
    gradient: Floats

    def lines(self, which: Any) -> "Table":
        return Table._make(values[which] for values in self)

    def ends(self) -> tuple[Floats, Floats]:
        """Each group's top and bottom, shaped (2, problems)."""
        return rules.gap_ends(self.gradient, self.beta < self.upper, self.beta > self.lower, self.group)

    def gap(self) -> Floats:
        return np.subtract(*self.ends()).max(axis=0, initial=0) + (0 * self.gradient).sum(axis=1)


def _best(values: Floats) -> Counts:
    """Each line's largest, ignoring its lowest bits. Their places ride in those bits, and decide ties."""
    bits = values.view(np.int64)
    bits += rules.RANK_OFFSET
    bits &= -(1 << rules.IGNORED_BITS)
    bits |= PLACES[: values.shape[-1]]
    return values.argmax(axis=-1)


def iterate(blocks: Floats, whole: Table, stop: Floats, limit: Counts, deadline: float, meter: Meter) -> Counts:
    """Moves the table's β and g, and returns the steps. `blocks` has each line's kernel values."""
    (top, bottom) = whole.ends()
    middle = np.take_along_axis(np.nan_to_num((top + bottom).T / 2, posinf=0, neginf=0), whole.group, axis=1)
    whole.gradient[:] -= middle
    if step_seconds(whole.beta.size) < LONE_STEP_SECONDS * stop.size:
        steps = _step_together(blocks, whole, stop, limit, deadline, meter)
    else:
        lines = range(stop.size)
        steps = np.array([_step_alone(blocks[k], whole.lines(k), stop[k], limit[k], deadline) for k in lines])
        meter.spend_on_fit(LONE_STEP_SECONDS * steps.sum())
    whole.gradient[:] += middle
    return steps


def _step_alone(block: Floats, line: Table, stop: float, limit: int, deadline: float) -> int:
    """With two groups the steps alternate between them."""
    _, group, _, extra, lower, upper, beta, gradient = line
    block[np.diag_indices_from(block)] += extra
    diagonal = block.diagonal().copy()
    member = group == np.arange(group.max() + 1)[:, None]
    rise = list(HUGE * ~(member & (beta < upper)))  # penalties, by group
    fall = list(HUGE * ~(member & (beta > lower)))
    steps = settled = side = 0
    while steps < limit and settled < len(member) and time.monotonic() <= deadline:
        i = _best(gradient - rise[side])
        excess = np.maximum(gradient[i] - rise[side][i] - gradient - fall[side], 0.0)
        curvature = np.maximum(
            diagonal + diagonal[i] - 2.0 * block[i], rules.CURVATURE_FLOOR * abs(diagonal[i]) + rules.TINY
        )
        j = _best(np.minimum(excess * excess / curvature, HUGE))
        settled += 1
        if excess[j] > 0 and fall[side][j] == 0 and (excess[j] > stop or excess.max() > stop):
            room_i, room_j = upper[i] - beta[i], beta[j] - lower[j]
            delta = min(excess[j] / curvature[j], room_i, room_j)
            beta[i] = upper[i] if delta == room_i else min(beta[i] + delta, upper[i])
            beta[j] = lower[j] if delta == room_j else max(beta[j] - delta, lower[j])
            for k in i, j:
                rise[side][k] = HUGE if beta[k] >= upper[k] else 0.0
                fall[side][k] = HUGE if beta[k] <= lower[k] else 0.0
            gradient += delta * (block[j] - block[i])
            steps += 1
            settled = 0
        side = len(member) - 1 - side
    return steps


def _step_together(blocks: Floats, whole: Table, stop: Floats, limit: Counts, deadline: float, meter: Meter) -> Counts:
    groups = 1 + whole.group.max(axis=1)
    (steps, settled) = np.zeros((2, stop.size), np.int64)
    turn = 0
    going = limit > 0
    while going.any():  # Problems that are done stay in the table until they are a quarter of it.
        own = np.flatnonzero(going)
        _, group, _, extra, lower, upper, beta, gradient = whole.lines(own)
        line = np.arange(own.size)
        diagonal = blocks.diagonal(axis1=1, axis2=2)[own] + extra
        on = going[own]
        member = group == np.arange(groups.max()).reshape(-1, 1, 1)
        rise, fall = HUGE * ~(member & (beta < upper)), HUGE * ~(member & (beta > lower))  # penalties, by group
        while 4 * np.count_nonzero(on) > 3 * own.size:
            meter.spend_on_fit(step_seconds(beta.size))
            side = turn % len(member)
            turn = turn + 1
            i = line, _best(gradient - rise[side])
            row_i = blocks[own, i[1]]
            floor = rules.CURVATURE_FLOOR * np.abs(diagonal[i]) + rules.TINY
            row_i[i] = diagonal[i]
            excess = np.maximum((gradient[i] - rise[side][i])[:, None] - gradient - fall[side], 0)
            curvature = np.maximum(diagonal + diagonal[i][:, None] - 2 * row_i, floor[:, None])
            j = line, _best(np.minimum(excess * excess / curvature, HUGE))
            moves = on & (excess.max(axis=1) > stop[own]) & (excess[j] > 0) & (fall[side][j] == 0)
            room_i, room_j = upper[i] - beta[i], beta[j] - lower[j]
            delta = np.where(moves, np.minimum(excess[j] / curvature[j], np.minimum(room_i, room_j)), 0)
            beta[i] = np.where(delta == room_i, upper[i], np.minimum(beta[i] + delta, upper[i]))
            beta[j] = np.where(delta == room_j, lower[j], np.maximum(beta[j] - delta, lower[j]))
            for k in i, j:
                rise[group[k], *k] = HUGE * (beta[k] >= upper[k])
                fall[group[k], *k] = HUGE * (beta[k] <= lower[k])
            row_j = blocks[own, j[1]]
            row_j[j] = diagonal[j]
            gradient += delta[:, None] * (row_j - row_i)
            steps[own] += moves
            settled[own] = np.where(moves, 0, settled[own] + 1)
            on &= (settled[own] < len(member)) & (steps[own] < limit[own]) & (time.monotonic() <= deadline)
        going[own] = on
        whole.beta[own] = beta
        whole.gradient[own] = gradient
    return steps
