"""A model's sums on a few rows. Those would leave a tile nearly empty, so each meets the support vectors in place."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.rows import CpuRows, Data, direct_distance, extent, value
from gpusvm.backends.cpu.runtime import simd
from gpusvm.backends.cpu.runtime.compiling import inlined, internal
from gpusvm.backends.cpu.runtime.simd import add_term, at, filled, lanes, load_as_doubles
from gpusvm.backends.cpu.runtime.threads import Pool, for_each
from gpusvm.backends.cpu.tuning import PANEL
from gpusvm.backends.cpu.values import tile
from gpusvm.backends.protocol import Counts, Floats, Indices

# The vectors are cut into parts, whatever the number of threads: at most so many, of at least so many vectors.
MOST_PARTS = 16
SMALLEST_PART = 1024


class Coefficients(NamedTuple):
    """A CSR table with a line for each part of the vectors and each function."""

    starts: Counts
    place: Indices  # of the entry's vector, within its part
    coef: Floats


class Scratch(NamedTuple):
    line: Floats  # one shifted row, with its zeros
    values: Floats  # of the kernel, for a part of the vectors
    norms: Floats  # of a panel of those
    run: Indices  # the row's number


@inlined
def _add_columns(term: Any, line: Floats, vectors: Data, start: int, k: int, count: int, total: Any) -> Any:
    if vectors.singles.size:
        values = load_as_doubles(vectors.singles, start + k, count)
    else:
        values = load_as_doubles(vectors.doubles, start + k, count)
    return add_term(term, values - load_as_doubles(vectors.shift, k, count), load_as_doubles(line, k, count), total)


@inlined
def _column_sum(term: Any, line: Floats, vectors: Data, vector: int) -> float:
    start, end = extent(vectors, vector)
    if vectors.sparse:
        total = 0.0
        for k in range(start, end):
            total = add_term(term, at(line, at(vectors.columns, k)), value(vectors, k), total)
        return total
    width = vectors.width
    even = odd = filled(load_as_doubles(line, 0, 0), 0)
    step = lanes(even)
    for k in range(0, width - 2 * step + 1, 2 * step):
        even = _add_columns(term, line, vectors, start, k, step, even)
        odd = _add_columns(term, line, vectors, start, k + step, step, odd)
    for k in range(width - width % (2 * step), width, step):
        even = _add_columns(term, line, vectors, start, k, width - k, even)
    return simd.total(even + odd)


@internal
def _spread(rows: Data, row: int, line: Floats, clear: bool) -> None:
    """Clearing visits only the row's own columns, since there may be millions of others."""
    start, end = extent(rows, row)
    for k in range(end - start):
        if rows.sparse:
            line[at(rows.columns, start + k)] = 0.0 if clear else value(rows, start + k)
        else:
            line[k] = value(rows, start + k) - at(rows.shift, k)


@inlined
def _line_sum(table: Coefficients, line: int, values: Floats) -> float:
    total = 0.0
    for k in range(at(table.starts, line), at(table.starts, line + 1)):
        total += at(table.coef, k) * at(values, at(table.place, k))
    return total


@for_each
def _add_up(
    ticket: int,
    function: tile.KernelParameters,
    term: Any,
    rows: Data,
    vectors: Data,
    table: Coefficients,
    sums: Floats,
    scratch: Scratch,
) -> None:
    """`sums` is shaped (parts, rows, functions), and a ticket is one of its lines."""
    line, part_values, norms, run = scratch
    parts, _, functions = sums.shape
    row, part = divmod(ticket, parts)
    _spread(rows, row, line, False)
    run[0] = row
    start = part * vectors.norms.size // parts
    end = (part + 1) * vectors.norms.size // parts
    for first in range(start, end, PANEL):
        values = part_values[first - start :]
        count = min(PANEL, end - first)
        for lane in range(count):
            values[lane] = _column_sum(term, line, vectors, first + lane)
            norms[lane] = at(vectors.norms, first + lane)
        for lane in range(count if function.near_pair_share > 0 else 0):
            both = rows.norms[row] + norms[lane]
            values[lane] = both - 2 * values[lane]
            if not values[lane] > function.near_pair_share * both:
                values[lane] = direct_distance(rows, row, vectors, first + lane)
        tile.apply_function(function, rows.norms, run, norms, count, values)
    for k in range(functions):
        sums[part, row, k] = _line_sum(table, part * functions + k, part_values)
    _spread(rows, row, line, True)


class SingleRows:
    """It keeps nothing of a call, so threads may share it."""

    def __init__(self, vectors: CpuRows, coef: sp.csr_array) -> None:
        self._vectors = vectors
        self._functions = coef.shape[1]
        # A row that is near to a vector has about that vector's norm.
        self._function = tile.kernel_parameters(vectors.kernel, vectors.largest_norm)
        self._term = simd.TERMS[vectors.kernel.description.term]
        most_parts = min(MOST_PARTS, tuning.PREDICTION_VALUES // (tuning.FEW_ROWS * self._functions))
        self._parts = max(min(vectors.count // SMALLEST_PART, most_parts), 1)
        ends = np.arange(self._parts + 1) * vectors.count // self._parts
        parts = [coef[start:end].tocsc() for start, end in pairwise(ends)]
        self._table = Coefficients(
            starts=np.concatenate([[0], *(np.diff(part.indptr) for part in parts)]).cumsum(dtype=np.int64),
            place=np.concatenate([part.indices for part in parts], dtype=np.int32),
            coef=np.concatenate([part.data for part in parts]),
        )

    def sums(self, rows: CpuRows, pool: Pool) -> Floats:
        """In float64, shaped (functions, rows)."""
        vectors, own = self._vectors.paired_with(rows)
        sums = np.empty((self._parts, rows.count, self._functions))
        work = rows.count * self._vectors.count * self._vectors.value_cost * tuning.READ_COST

        def scratch(worker: int) -> Scratch:
            values = np.zeros(self._vectors.count // self._parts + PANEL)
            return Scratch(np.zeros(vectors.width), values, np.zeros(PANEL), np.zeros(1, np.int32))

        args = self._function, self._term, own, vectors, self._table, sums
        pool.for_each(_add_up, self._parts * rows.count, work, *args, scratch=scratch)
        return np.ascontiguousarray(np.add.reduce(sums).T)
