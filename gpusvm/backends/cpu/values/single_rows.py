"""A model's sums on a few rows. Those would leave a tile nearly empty, so each meets the support vectors in place."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.rows import CpuRows, Data, direct_distance, extent, value
from gpusvm.backends.cpu.runtime import simd
from gpusvm.backends.cpu.runtime.compiling import compiled, inlined, internal
from gpusvm.backends.cpu.runtime.simd import add_term, at, filled, lanes, load_as_doubles
from gpusvm.backends.cpu.runtime.threads import Pool, take_ticket
from gpusvm.backends.cpu.tuning import PANEL
from gpusvm.backends.cpu.values import tile
from gpusvm.backends.protocol import Counts, Floats, Indices

# The vectors are cut into parts, whatever the number of threads: at most so many, of at least so many vectors.
MOST_PARTS = 16
SMALLEST_PART = 1024


class Coefficients(NamedTuple):
    """A CSR table with a line for each vector."""

    starts: Counts
    vector: Indices  # of each entry, which saves a loop of unpredictable length for each vector
    function: Indices
    coef: Floats


class Scratch(NamedTuple):
    line: Floats  # one shifted row, with its zeros
    values: Floats  # of the kernel, for a panel of vectors
    norms: Floats  # of those vectors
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


@compiled
def _add_up(
    tickets: Counts,
    function: tile.KernelParameters,
    term: Any,
    rows: Data,
    vectors: Data,
    table: Coefficients,
    sums: Floats,
    scratch: Scratch,
) -> None:
    """`sums` is shaped (parts, rows, functions), and a ticket is one of its lines."""
    line, values, norms, run = scratch
    parts = len(sums)
    while True:
        row, part = divmod(take_ticket(tickets), parts)
        if row >= rows.norms.size:
            break
        _spread(rows, row, line, False)
        run[0] = row
        out = sums[part, row]
        end = (part + 1) * vectors.norms.size // parts
        for first in range(part * vectors.norms.size // parts, end, PANEL):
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
            for k in range(at(table.starts, first), at(table.starts, first + count)):
                out[np.uint64(at(table.function, k))] += at(table.coef, k) * at(values, at(table.vector, k) - first)
        _spread(rows, row, line, True)


class SingleRows:
    """It keeps nothing of a call, so threads may share it."""

    def __init__(self, vectors: CpuRows, coef: sp.csr_array) -> None:
        self._vectors = vectors
        self._functions = coef.shape[1]
        vector = np.arange(vectors.count, dtype=np.int32).repeat(np.diff(coef.indptr))
        self._table = Coefficients(coef.indptr.astype(np.int64), vector, np.asarray(coef.indices, np.int32), coef.data)
        # A row that is near to a vector has about that vector's norm.
        self._function = tile.kernel_parameters(vectors.kernel, vectors.largest_norm)
        self._term = simd.TERMS[vectors.kernel.description.term]
        most_parts = min(MOST_PARTS, tuning.PREDICTION_VALUES // (tuning.FEW_ROWS * self._functions))
        self._parts = max(min(vectors.count // SMALLEST_PART, most_parts), 1)

    def sums(self, rows: CpuRows, pool: Pool) -> Floats:
        """In float64, shaped (functions, rows)."""
        vectors, own = self._vectors.paired_with(rows)
        sums = np.zeros((self._parts, rows.count, self._functions))
        work = rows.count * self._vectors.count * self._vectors.value_cost * tuning.READ_COST

        def scratch(worker: int) -> Scratch:
            return Scratch(np.zeros(vectors.width), np.zeros(PANEL), np.zeros(PANEL), np.zeros(1, np.int32))

        args = self._function, self._term, own, vectors, self._table, sums
        pool.run(_add_up, pool.workers_for(work, self._parts * rows.count), *args, scratch=scratch)
        return np.ascontiguousarray(np.add.reduce(sums).T)
