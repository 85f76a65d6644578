"""A batch being solved in NumPy, with each problem as one line of a table.

Small problems are their own working sets, as in the compiled code, so they take the same steps here.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends import rules
from gpusvm.backends.plain.costs import Meter
from gpusvm.backends.plain.subsolve import Table, iterate
from gpusvm.backends.plain.values import PlainValues
from gpusvm.backends.protocol import Batch, Certificate, Counts, Floats, Mask, Precision, Progress
from gpusvm.backends.threads import one_blas_thread

HELD_VALUES = 1 << 23  # of the blocks of the sets that step together


class PlainWave:
    rounds_per_poll = most_sets = 1
    kernel_values = 0
    costs = None
    sets_are_local = False

    def __init__(self, rows: PlainValues, batch: Batch, meter: Meter) -> None:
        self._rows = rows
        self._meter = meter
        self._sizes = sizes = np.diff(batch.offsets)
        self._is_whole = sizes.max() <= rules.WHOLE_SET
        self._arrivals = [np.empty(0, np.int64)] * sizes.size  # each problem's last set, the newest last
        self._real = np.arange(sizes.max()) < sizes[:, None]
        columns = (getattr(batch, name) for name in Table._fields[1:-1])
        self._table = Table._make(map(self._padded, (batch.row.astype(np.int64), *columns, batch.anchor_gradient)))
        self._anchor = self._padded(batch.anchor_beta), self._padded(batch.anchor_gradient)
        self._running = np.zeros(sizes.size, np.bool_)
        self._steps = np.zeros(sizes.size, np.int64)
        self._gap, self._objective = np.zeros((2, sizes.size))
        self._deadline = np.inf
        self._held = ExitStack()
        self._held.enter_context(one_blas_thread())  # Setting that for each round would take as long as the round.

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
        """It also fills the sets, computes their blocks and updates the gradients."""
        share = rules.WHOLE_GAP_SHARE if self._is_whole else rules.LOCAL_GAP_SHARE
        stop = np.maximum(share * self._gap, rules.LEAST_GAP_SHARE * self._goal)
        for lines in self._turns(self._running):
            sets = self._table.lines(lines) if self._is_whole else self._new_sets(lines)
            before = sets.beta.copy()
            limit = np.minimum((self._step_limit - self._steps)[lines], rules.STEPS_PER_VARIABLE * before.shape[1])
            blocks = self._rows.squares(sets.row)
            self._steps[lines] += iterate(blocks, sets, stop[lines], limit, self._deadline, self._meter)
            self._running[lines] = (sets.beta != before).any(axis=1)
            if self._is_whole:
                self._table.beta[lines] = sets.beta
                self._table.gradient[lines] = sets.gradient
            else:
                for problem, beta in zip(lines, sets.beta, strict=True):
                    self._move(problem, beta)
        self._running &= self._steps < self._step_limit

    def _nothing(self, *arguments: Any) -> None:
        """There is one set for each problem, no variable is shrunk, and `subsolve` does the rest."""

    divide = block = update = join = shrink = _nothing

    def close(self) -> None:
        self._held.close()

    def _turns(self, which: Mask) -> Iterator[Counts]:
        lines = np.flatnonzero(which)
        step = HELD_VALUES // min(self._real.shape[1], rules.WHOLE_SET) ** 2
        return (lines[first : first + step] for first in range(0, lines.size, step))

    def _line(self, problem: int) -> Table:
        """Views, without the padding."""
        return self._table.lines((problem, slice(self._sizes[problem])))

    def _new_sets(self, lines: Counts) -> Table:
        sets = Table._make(np.zeros((lines.size, rules.WHOLE_SET), values.dtype) for values in self._table)
        for k, problem in enumerate(lines):
            line = self._line(problem)
            chosen = self._arrivals[problem] = _choose(line, self._arrivals[problem])
            for name in Table._fields:
                getattr(sets, name)[k, : chosen.size] = getattr(line, name)[chosen]
        return sets

    def _move(self, problem: int, beta: Floats) -> None:
        """Give the problem's set this β, and bring the whole gradient up to date."""
        line = self._line(problem)
        chosen = self._arrivals[problem]
        change = beta[: chosen.size] - line.beta[chosen]
        line.beta[chosen] = beta[: chosen.size]
        line.gradient[chosen] -= line.diagonal[chosen] * change
        line.gradient[:] -= self._rows.product(line.row, line.row[chosen], change)

    def poll(self) -> Progress:
        steps = self._steps.copy()
        return Progress(self._running.copy(), self._gap.copy(), steps, steps, 0 * steps, 0 * steps)

    def move_to(self, beta: Floats) -> None:
        self._table.beta[self._real] = beta

    @np.errstate(all="ignore")
    def certify(self, which: Mask, far: float = np.inf) -> Certificate:
        table = self._table.lines(which)
        table.gradient[:] = table.linear - table.diagonal * table.beta - self._products(which)
        self._anchor[0][which] = table.beta
        self._anchor[1][which] = self._table.gradient[which] = table.gradient
        self._gap[which] = table.gap()
        self._objective[which] = (table.beta * (table.linear + table.gradient)).sum(axis=1) / 2
        return Certificate(self._gap.copy(), self._objective.copy())

    def _products(self, which: Mask) -> Floats:
        """Kβ for these problems."""
        table = self._table
        products = np.zeros(table.beta.shape)
        if self._is_whole:
            for lines in self._turns(which):
                products[lines] = np.einsum("ks,kst->kt", table.beta[lines], self._rows.squares(table.row[lines]))
        else:
            for problem in np.flatnonzero(which).tolist():
                line = self._line(problem)
                products[problem, : line.row.size] = self._rows.product(line.row, line.row, line.beta)
        return products[which]

    def solution(self) -> tuple[Floats, Floats, Floats]:
        beta, gradient = (values[self._real] for values in self._anchor)
        return beta, gradient, np.zeros(beta.size)

    def snapshot(self) -> tuple[Floats, Floats]:
        return self._table.beta[self._real], self._table.gradient[self._real]

    def stop_at(self, deadline: float) -> None:
        self._deadline = deadline


def _choose(line: Table, last: Counts) -> Counts:
    """A working set: the last one's newest free variables, up to half, and the worst violators from each end."""
    rises = line.beta < line.upper
    falls = line.beta > line.lower
    chosen = last[(rises & falls)[last]][-rules.WHOLE_SET // 2 :]
    ends = [(line.group == group) & side for group in range(line.group.max() + 1) for side in (rises, falls)]
    for k, eligible in enumerate(ends):
        eligible[chosen] = False
        worst = np.flatnonzero(eligible)
        room = (rules.WHOLE_SET - chosen.size) // (len(ends) - k)
        if worst.size > room:
            keys = line.gradient[worst] if k % 2 else -line.gradient[worst]
            worst = np.sort(worst[keys.argpartition(room)[:room]])
        chosen = np.concatenate([chosen, worst])
    return chosen
