"""The results and the costs of the CUDA tiles, computed on the CPU from a launch's arguments; see counting.py."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpusvm.backends import devices
from gpusvm.backends.cuda import tuning
from gpusvm.backends.kernel import TABLE, Form, Kernel
from gpusvm.backends.protocol import Cells

FUNCTION_COST = {4: 16, 8: 28}  # of a kernel function in multiply-adds, by the bytes of a value
SECTOR_BYTES = 32  # the least that a read fetches
SOURCES_AT_A_TIME = 1024


def list_of(lists: tuple[Any, ...], problem: int) -> tuple[Any, Any, int]:
    """`Lists::of` in rows.cuh, and the list's offset."""
    rows, coef, offsets, counts, count, skipped = lists
    first = 0 if offsets is None else int(offsets[problem]) + skipped
    own = slice(first, first + (count if counts is None else max(0, min(int(counts[problem]) - skipped, count))))
    listed = np.arange(own.stop - first, dtype=np.int32) if rows is None else rows.reshape(-1)[own]
    return listed, None if coef is None else coef.reshape(-1)[own], first


def table_in(memory: Any, shape: tuple[int, int], *steps: int) -> Any:
    return np.lib.stride_tricks.as_strided(memory, shape, [step * memory.itemsize for step in steps])


def write_gram(
    values: "LaunchValues", side: int, sources: Any, diagonal: Any, targets: Any, out: Any, stride: int, symmetric: bool
) -> int:
    """Returns the number of tiles, as `write_sums` does."""
    lines = table_in(out, (targets.size if symmetric else sources.size, targets.size), stride, 1)
    for first in range(0, sources.size if targets.size else 0, SOURCES_AT_A_TIME):
        some = slice(first, min(first + SOURCES_AT_A_TIME, sources.size))
        lines[some] = values.block(sources[some], targets)
        if symmetric:
            lines[some.stop :, some] = lines[some, some.stop :].T
    if diagonal is not None:
        lines[np.diag_indices(sources.size)] += diagonal.astype(out.dtype)
    down, across = tuning.ceil_div(sources.size, side), tuning.ceil_div(targets.size, side)
    return down * across - symmetric * down * (down - 1) // 2


def write_sums(values: "LaunchValues", side: int, sources: Any, coef: Any, targets: Any, out: Any, cells: Any) -> int:
    if not (sources.size and targets.size):
        return 0
    of_row, exponent, seam, _, cell_count, negligible = cells
    out[targets.size :] = 0  # The first split has the whole of each sum.
    out[: targets.size] = values.sums(sources, coef, targets, Cells(of_row, exponent, seam) if cell_count else None)
    if not cell_count:
        return tuning.ceil_div(sources.size, side) * tuning.ceil_div(targets.size, side)
    tile, cell = np.divmod(np.unique(np.arange(targets.size) // side * cell_count + of_row[targets]), cell_count)
    used, sizes = np.unique(of_row[sources], return_counts=True)
    members = sp.csr_array((np.ones(tile.size, np.float32), (tile, cell)), (tile[-1] + 1, cell_count))
    near = members @ (exponent[:, used] < negligible).astype(np.float32) > 0
    return int(np.ceil(near @ sizes / side).sum())


def write_errors(values: "LaunchValues", sources: Any, coef: Any, targets: Any, weighing: Any, out: slice) -> None:
    """The bound that sums.cu takes beside a sum."""
    partial, norms, constant, per_norm = weighing
    partial[out] = 0
    if sources.size and targets.size:
        errors = constant + per_norm * norms
        sizes = np.abs(coef)
        own = 2 * np.bincount(sources, sizes, norms.size) * (errors - constant)
        bound = values.sums(sources, sizes * errors[sources], targets, None) - own[targets]
        partial[out][: targets.size] = np.abs(bound + values.sums(sources, sizes, targets, None) * errors[targets])


class LaunchValues:
    """Kernel values between the rows of one launch, whose arguments are those of `Rows` in rows.cuh."""

    _kept: dict[int, tuple[Any, Any]] = {}  # noqa: RUF012 (the last few, each with the array that its key names)

    def __init__(self, function: tuple[Any, ...], sources: tuple[Any, ...], targets: tuple[Any, ...]) -> None:
        gamma, coef0, near_pair_share, form, degree, term = function
        self._sources = sources
        self._targets = targets
        self._stays_in_pairs = form == Form.DECAY and not near_pair_share
        self._stored = sources[1] is None
        self.itemsize: int = sources[0].itemsize
        self.is_dense_float32 = self.itemsize == 4 and not self._stored and sources[4] > 0 and sources[5] is None
        if not self._stored:
            kind = next(kind for kind, row in TABLE.items() if (row.form, row.term) == (form, term))
            self._kernel = Kernel(kind, gamma, coef0, degree)
            self._a, self._b = self._cpu_rows(sources), self._cpu_rows(targets)

    @contextmanager
    def _computed(self) -> Iterator[Any]:
        from gpusvm.backends.cpu.runtime.threads import Pool
        from gpusvm.backends.cpu.values.computed import ComputedValues

        with closing(Pool(devices.default_threads())) as pool:
            yield ComputedValues(self._a, self._b, self._sources[0].dtype.type, pool)

    def _cpu_rows(self, rows: tuple[Any, ...]) -> Any:
        from gpusvm.backends.cpu.rows import CpuRows

        values, _, starts, columns, width, *_ = rows
        if id(values) not in self._kept or self._kept[id(values)][1].kernel != self._kernel:
            if len(self._kept) > 1:
                del self._kept[next(iter(self._kept))]
            X = values.reshape(-1, width) if width else sp.csr_array((values, columns, starts))
            self._kept[id(values)] = values, CpuRows(X, self._kernel, np.zeros(width) if width else None)
        return self._kept[id(values)][1]

    def block(self, sources: Any, targets: Any) -> Any:
        if self._stored:
            return self._lines(sources)[:, _places(self._targets, targets)]
        with self._computed() as computed:
            return computed.matrix(sources, targets)

    def sums(self, sources: Any, coef: Any, targets: Any, cells: Cells | None) -> Any:
        if not self._stored:
            self._a.cells = cells  # Preparing the rows again for each launch would take far longer.
            with self._computed() as computed:
                return computed.product(targets, sources, coef)
        total = np.zeros(self._sources[4])
        matrix = self._sources[0].reshape(-1, total.size)
        for weight, line in zip(coef, _places(self._sources, sources).tolist(), strict=True):
            total += weight * matrix[line]
        return total[_places(self._targets, targets)]

    def _lines(self, sources: Any) -> Any:
        return self._sources[0].reshape(-1, self._sources[4])[_places(self._sources, sources)]

    def fetched_bytes(self, targets: Any) -> float:
        """For each stored value of a line."""
        if not (self._stored and targets.size):
            return 0
        sectors = np.unique(_places(self._targets, targets) // (SECTOR_BYTES // self.itemsize))
        return SECTOR_BYTES * sectors.size / targets.size

    def paired_form_costs(self) -> list[tuple[int, float]]:
        if self._stays_in_pairs:
            return [(4, tuning.PAIRED_FUNCTION_COST), (8, tuning.PAIRED_FLOAT64S)]
        return [(8, tuning.PAIRED_FLOAT64S + FUNCTION_COST[8])]

    def costs(self, paired: bool) -> list[tuple[int, float]]:
        """A value's multiply-adds, by their bytes. Looking up the columns of sparse rows counts as float32."""
        if self._stored:
            return [(self.itemsize, FUNCTION_COST[4])]
        values, _, starts, _, width, sums, _ = self._sources
        function = FUNCTION_COST[self.itemsize]
        term = self._kernel.description.term.cost
        if paired:
            return [(4, tuning.PAIRED_COLUMN_COST * width), *self.paired_form_costs()]
        if sums is not None:
            return [(4, 2 * tuning.READ_COST), (self.itemsize, function)]
        if width:
            return [(self.itemsize, function + width * term)]
        stored = values.size / (starts.size - 1)
        return [(4, tuning.SPARSE_COST + tuning.NON_ZERO_COST * stored), (self.itemsize, function + stored * term)]


def _places(rows: tuple[Any, ...], listed: Any) -> Any:
    """`Rows::place`."""
    return listed if rows[3] is None else rows[3][listed]
