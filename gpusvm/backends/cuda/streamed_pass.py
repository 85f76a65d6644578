"""The steps of a wave that need kernel values, for rows that stream. The host reads the lists and sends their rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.cuda.device.driver import DeviceArray
from gpusvm.backends.cuda.device.pace import Pacer
from gpusvm.backends.cuda.steps.gradient import Subtraction, SubWave
from gpusvm.backends.cuda.steps.state import State
from gpusvm.backends.cuda.streamed_rows import StreamedRows
from gpusvm.backends.cuda.values.lists import Coverage, Lists
from gpusvm.backends.cuda.values.product import Product, work_per_value
from gpusvm.backends.cuda.values.rows import PRECOMPUTED
from gpusvm.backends.protocol import Batch, Counts, Indices, Precision


class Blocks:
    """The rows in some problems' lists, cut into blocks, so that a row travels once however many problems use it."""

    def __init__(self, lists: list[Indices], block_rows: int, count: int) -> None:
        """Each list ascends."""
        used = np.zeros(count, bool)
        for rows in lists:
            used[rows] = True
        union = np.flatnonzero(used)
        self.rows = np.split(union, range(block_rows, union.size, block_rows))
        self.place = ((np.cumsum(used) - 1) % block_rows).astype(np.int32)  # of each row in its block
        edges = np.append(union[::block_rows], count)
        self.cuts = np.array([np.searchsorted(rows, edges) for rows in lists]).T  # [block][problem]


class StreamedPass:
    def __init__(self, rows: StreamedRows, state: State, batch: Batch, pacer: Pacer) -> None:
        self._rows = rows
        self._state = state
        self._device = rows.device
        self._pacer = pacer
        self._offsets = batch.offsets
        self._row = batch.row
        self._subtraction = Subtraction(rows.device, state)

    def block(self, subwave: SubWave, precision: Precision, out: DeviceArray) -> None:
        """K + D on each working set, in squares of a block's side."""
        rows = self._rows
        state = self._state
        device = self._device
        q = self._state.set_size
        product = Product(rows.sources, rows.targets, precision)
        step = rows.block_rows
        counts, chosen = device.download(state.chosen_count), device.download(state.chosen_row)
        for problem in subwave.problems.tolist():
            members = chosen[problem, : counts[problem]]
            for i in range(0, members.size, step):
                down = members[i : i + step]
                rows.load(rows.sources, down)
                for j in range(0, members.size, step):
                    across = members[j : j + step]
                    listed = state.chosen_row[problem, j:]
                    if rows.layout != PRECOMPUTED:
                        rows.load(rows.targets, across)
                        listed = None
                    sources = Lists(down.size, None, state.chosen_diagonal[problem, i:] if i == j else None)
                    square = out[(problem * q + i) * q + j :]
                    launch = product.gram(Coverage(device), sources, Lists(across.size, listed), square, q)
                    self._pacer.run([(launch, down.size * across.size * work_per_value(rows.sources, precision))])

    def subtract(self, subwave: SubWave, precision: Precision, gradient: DeviceArray) -> None:
        """For each block of sources, one sweep over the blocks of targets."""
        rows = self._rows
        state = self._state
        download = self._device.download
        source_count, target_count = download(state.source_count), download(state.target_count)
        problems = subwave.problems[(source_count * 1.0 * target_count)[subwave.problems] > 0]
        if not problems.size:
            return
        source_blocks = self._sort(problems, source_count, state.source_row, state.source_coef)
        whole = rows.layout == PRECOMPUTED
        target_blocks = None if whole else self._sort(problems, target_count, state.target_row, state.target_variable)
        product = Product(rows.sources, rows.targets, precision)
        for i, source_rows in enumerate(source_blocks.rows):
            rows.load(rows.sources, source_rows)
            sources = self._lists(problems, source_blocks.cuts[i : i + 2], state.source_row, state.source_coef)
            for j in range(len(target_blocks.rows) if target_blocks else 1):
                self._pacer.check_deadline()
                if target_blocks:
                    rows.load(rows.targets, target_blocks.rows[j])
                    cuts = target_blocks.cuts[j : j + 2]
                else:
                    cuts = np.array([0 * problems, target_count[problems]])
                targets = self._lists(problems, cuts, state.target_row, None)
                part = subwave._replace(largest=targets.longest, variables=int(np.diff(cuts, axis=0).sum()))
                self._pacer.run(self._subtraction.launches(product, part, sources, targets, gradient))

    def _sort(self, problems: Indices, counts: Indices, listed_rows: DeviceArray, companion: DeviceArray) -> Blocks:
        """Put each list in the order of its rows, and replace these by their places in their blocks."""
        device = self._device
        spans = []
        lists = []
        for first, count in zip(self._offsets[problems].tolist(), counts[problems].tolist(), strict=True):
            spans.append(slice(first, first + count))
            values: NDArray[Any] = device.download(companion[spans[-1]])
            # Targets outlive a round, by when `target_row` holds places.
            is_targets = companion is self._state.target_variable
            rows = self._row[values] if is_targets else device.download(listed_rows[spans[-1]])
            if (np.diff(rows) < 0).any():
                order = np.argsort(rows, kind="stable")
                rows = rows[order]
                device.write(companion[spans[-1]], values[order])
            lists.append(rows)
        blocks = Blocks(lists, self._rows.block_rows, self._rows.count)
        for span, rows in zip(spans, lists, strict=True):
            device.write(listed_rows[span], blocks.place[rows])
        return blocks

    def _lists(self, problems: Indices, cuts: Counts, rows: DeviceArray, coef: DeviceArray) -> Lists:
        """The part of each problem's list between two cuts."""
        offsets = self._offsets[:-1].copy()
        counts = np.zeros(self._offsets.size - 1, np.int32)
        offsets[problems] += cuts[0]
        counts[problems] = cuts[1] - cuts[0]
        return Lists(int(counts.max()), rows, coef, self._device.upload(offsets), self._device.upload(counts))
