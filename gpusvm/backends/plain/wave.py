"""SMO on all problems in step, each as one line of a table.

A problem is its own working set, and the rules are those of `cpu/steps/subsolve.py`. So one that is small enough for
the compiled code to treat it in that way too takes the same steps here.
"""

import time
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends import rules
from gpusvm.backends.plain.costs import Meter, step_seconds
from gpusvm.backends.protocol import Batch, Certificate, Counts, Floats, Mask, Precision, Progress

HUGE = 1e36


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
        member = self.group == np.arange(2).reshape(2, 1, 1)
        top = np.where(member & (self.beta < self.upper), self.gradient, -np.inf).max(axis=2)
        return top, np.where(member & (self.beta > self.lower), self.gradient, np.inf).min(axis=2)

    def gap(self) -> Floats:
        return np.subtract(*self.ends()).max(axis=0, initial=0) + (0 * self.gradient).sum(axis=1)


class PlainWave:
    rounds_per_poll = most_sets = 1
    kernel_values = 0
    costs = None
    sets_are_local = False

    def __init__(self, matrix: Floats, batch: Batch, meter: Meter) -> None:
        self._matrix = matrix
        self._meter = meter
        sizes = np.diff(batch.offsets)
        self._real = np.arange(sizes.max()) < sizes[:, None]
        columns = (getattr(batch, name) for name in Table._fields[1:-1])
        self._table = Table._make(map(self._padded, (batch.row.astype(np.int64), *columns, batch.anchor_gradient)))
        self._anchor = self._padded(batch.anchor_beta), self._padded(batch.anchor_gradient)
        self._running = np.zeros(sizes.size, np.bool_)
        self._steps = np.zeros(sizes.size, np.int64)
        self._gap, self._objective = np.zeros((2, sizes.size))
        self._deadline = np.inf

    def _padded(self, values: NDArray[Any]) -> NDArray[Any]:
        table = np.zeros(self._real.shape, values.dtype)
        table[self._real] = values
        return table

    def resume(self, which: Mask, goal: Floats, step_limit: Counts, precision: Precision) -> None:
        self._running = which.copy()
        self._goal = goal.copy()
        self._step_limit = step_limit.copy()

    @np.errstate(all="ignore")
    def select(self) -> None:
        self._gap[self._running] = self._table.lines(self._running).gap()
        self._running &= self._gap > self._goal

    @np.errstate(all="ignore")
    def subsolve(self) -> None:
        if not (running := np.flatnonzero(self._running)).size:
            return
        stop = np.maximum(rules.WHOLE_GAP_SHARE * self._gap, rules.LEAST_GAP_SHARE * self._goal)
        limit = np.minimum(self._step_limit - self._steps, rules.STEPS_PER_VARIABLE * self._real.shape[1])
        table = self._table.lines(running)
        self._steps[running] += _iterate(
            self._matrix, table, stop[running], limit[running], self._deadline, self._meter
        )
        self._running[running] = (table.beta != self._table.beta[running]).any(axis=1)
        self._running &= self._steps < self._step_limit
        self._table.beta[running] = table.beta
        self._table.gradient[running] = table.gradient

    def _nothing(self, *arguments: Any) -> None:
        """The whole matrix is at hand, and `subsolve` keeps every gradient up to date."""

    divide = block = update = join = shrink = close = _nothing

    def poll(self) -> Progress:
        steps = self._steps.copy()
        return Progress(self._running.copy(), self._gap.copy(), steps, steps, 0 * steps, 0 * steps)

    def census(self, which: Mask) -> None:
        return None

    def move_to(self, beta: Floats) -> None:
        self._table.beta[self._real] = beta

    @np.errstate(all="ignore")
    def certify(self, which: Mask, far: float = np.inf) -> Certificate:
        table = self._table.lines(which)
        table.gradient[:] = table.linear - table.diagonal * table.beta
        for k in np.flatnonzero(table.beta.any(axis=0)):
            table.gradient[:] -= table.beta[:, k, None] * self._matrix[table.row[:, k, None], table.row]
        self._anchor[0][which] = table.beta
        self._anchor[1][which] = self._table.gradient[which] = table.gradient
        self._gap[which] = table.gap()
        self._objective[which] = (table.beta * (table.linear + table.gradient)).sum(axis=1) / 2
        return Certificate(self._gap.copy(), self._objective.copy())

    def solution(self) -> tuple[Floats, Floats, Floats]:
        beta, gradient = (values[self._real] for values in self._anchor)
        return beta, gradient, np.zeros(beta.size)

    def snapshot(self) -> tuple[Floats, Floats]:
        return self._table.beta[self._real], self._table.gradient[self._real]

    def stop_at(self, deadline: float) -> None:
        self._deadline = deadline


def _best(values: Floats) -> Counts:
    """Each line's largest, ignoring its lowest bits. Their places ride in those bits, and decide ties."""
    bits = values.view(np.int64)
    bits += rules.RANK_OFFSET
    bits &= -(1 << rules.IGNORED_BITS)
    bits |= np.arange(values.shape[1])
    return values.argmax(axis=1)


def _iterate(matrix: Floats, whole: Table, stop: Floats, limit: Counts, deadline: float, meter: Meter) -> Counts:
    """Moves the table's β and g, and returns the steps. With two groups the steps alternate between them."""
    groups = 1 + whole.group.max(axis=1)
    (top, bottom) = whole.ends()
    middle = np.take_along_axis(np.nan_to_num((top + bottom).T / 2, posinf=0, neginf=0), whole.group, axis=1)
    whole.gradient[:] -= middle
    (steps, settled) = np.zeros((2, stop.size), np.int64)
    turn = 0
    going = limit > 0
    while going.any():  # Problems that are done stay in the table until they are a quarter of it.
        own = np.flatnonzero(going)
        row, group, _, extra, lower, upper, beta, gradient = whole.lines(own)
        line = np.arange(own.size)
        diagonal = matrix[row, row] + extra
        on = going[own]
        member = group == np.arange(groups.max()).reshape(-1, 1, 1)
        rise, fall = HUGE * ~(member & (beta < upper)), HUGE * ~(member & (beta > lower))  # penalties, by group
        while 4 * np.count_nonzero(on) > 3 * own.size:
            meter.spend_on_fit(step_seconds(beta.size))
            side = turn % len(member)
            turn = turn + 1
            i = line, _best(gradient - rise[side])
            row_i = matrix[row[i][:, None], row]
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
            row_j = matrix[row[j][:, None], row]
            row_j[j] = diagonal[j]
            gradient += delta[:, None] * (row_j - row_i)
            steps[own] += moves
            settled[own] = np.where(moves, 0, settled[own] + 1)
            on &= (settled[own] < len(member)) & (steps[own] < limit[own]) & (time.monotonic() <= deadline)
        going[own] = on
        whole.beta[own] = beta
        whole.gradient[own] = gradient
    whole.gradient[:] += middle
    return steps
