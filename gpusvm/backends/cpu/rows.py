"""Data rows, dense or sparse, in the one form that the compiled code reads."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpusvm.backends.columns import Numbering, worth_renumbering
from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.runtime import simd
from gpusvm.backends.cpu.runtime.compiling import compiled, frozen, inlined
from gpusvm.backends.cpu.runtime.simd import at, filled, fma, lanes
from gpusvm.backends.kernel import Kernel, Kind, Term
from gpusvm.backends.numpy_values import largest_size
from gpusvm.backends.protocol import Cells, Counts, Floats, Indices, Matrix


class Data(NamedTuple):
    """The caller's values are read in place; rows are shifted and cast as they are used."""

    singles: NDArray[np.float32]  # the values are in one of these two
    doubles: Floats
    sparse: bool
    width: int
    columns: Indices  # CSR's, if sparse
    starts: Counts
    shift: Floats  # if dense
    norms: Floats  # of x − shift; see `backends.kernel`


_NO_SINGLES, _NO_DOUBLES, _NO_COLUMNS, _NO_STARTS = (frozen([], t) for t in ("f4", "f8", "i4", "i8"))


@inlined
def value(data: Data, index: int) -> float:
    return np.float64(at(data.singles, index)) if data.singles.size else at(data.doubles, index)


@inlined
def extent(data: Data, row: int) -> tuple[int, int]:
    """Where a row's values lie."""
    if data.sparse:
        return data.starts[row], data.starts[row + 1]
    return row * data.width, (row + 1) * data.width


@inlined
def _values(data: Data, index: int, count: int) -> Any:
    if data.singles.size:
        return simd.load_as_doubles(data.singles, index, count)
    return simd.load_as_doubles(data.doubles, index, count)


@inlined
def direct_distance(a: Data, row_a: int, b: Data, row_b: int) -> float:
    """‖a − b‖² in float64, from differences, which don't cancel."""
    i, end_a = extent(a, row_a)
    j, end_b = extent(b, row_b)
    if not a.sparse:
        squares = filled(_values(a, i, 0), 0)
        for k in range(0, a.width, lanes(squares)):
            differences = _values(a, i + k, a.width - k) - _values(b, j + k, a.width - k)
            squares = fma(differences, differences, squares)
        return simd.total(squares)
    total = 0.0
    while i < end_a or j < end_b:
        column_a = at(a.columns, i) if i < end_a else a.width
        column_b = at(b.columns, j) if j < end_b else a.width
        in_a, in_b = column_a <= column_b, column_b <= column_a
        total += ((value(a, i) if in_a else 0.0) - (value(b, j) if in_b else 0.0)) ** 2
        i += in_a
        j += in_b
    return total


@compiled
def _measure(data: Data, squared: bool, lengths: Counts, first: int, end_row: int) -> None:
    """Fill in the norms and each row's count of non-zeros."""
    for row in range(first, end_row):
        start, end = extent(data, row)
        norm = 0.0
        length = 0
        for k in range(end - start):
            x = value(data, start + k) - (0.0 if data.sparse else at(data.shift, k))
            norm += x * x if squared else abs(x)
            length += data.sparse or x != 0
        data.norms[row] = norm
        lengths[row + 1] = length


@compiled
def _compress(data: Data, values: Floats, columns: Indices, starts: Counts, first: int, end: int) -> None:
    """Write dense rows' shifted non-zeros. Both outputs have one spare place, which saves a branch."""
    count = starts[first]
    for row in range(first, end):
        for k in range(data.width):
            x = value(data, row * data.width + k) - at(data.shift, k)
            values[count] = x
            columns[count] = k
            count += x != 0


def _blocks(X: Matrix) -> list[tuple[int, int]]:
    """Ranges of rows. Between two of them a pass returns to Python, for Ctrl-C."""
    count = X.shape[0]
    step = max(tuning.PANEL, tuning.PASS_VALUES * count // max(X.size, 1))
    return [(first, min(first + step, count)) for first in range(0, count, step)]


def _wrap(X: Matrix, shift: Floats | None) -> Data:
    sparse = sp.issparse(X)
    values = frozen(X.data if sparse else X, X.dtype)
    stored = (values, _NO_DOUBLES) if X.dtype == np.float32 else (_NO_SINGLES, values)
    index = (frozen(X.indices, np.int32), frozen(X.indptr, np.int64)) if sparse else (_NO_COLUMNS, _NO_STARTS)
    shift = _NO_DOUBLES if shift is None else frozen(shift, np.float64)
    return Data(*stored, sparse, int(X.shape[1]), *index, shift, np.empty(X.shape[0]))


def renumbered(data: Data, numbering: Numbering) -> Data:
    return data._replace(width=numbering.width, columns=frozen(numbering.of(data.columns), np.int32))


class CpuRows:
    """Nothing changes them once they are made."""

    def __init__(
        self,
        X: Matrix,
        kernel: Kernel,
        shift: Floats | None,
        compress: bool | None = None,
        room: int | None = None,
        cells: Cells | None = None,
    ) -> None:
        """`compress` says whether dense rows are to be held as sparse ones; by default, if it pays and has `room`."""
        self.source = X
        self.kernel = kernel
        self.shift = shift
        self.cells = cells
        self.count, width = X.shape
        self.data = _wrap(X, shift)
        if kernel.kind == Kind.PRECOMPUTED:
            self.longest_row = 0
            self.value_cost = float(tuning.VARIABLE_COST)
            self.largest_norm = largest_size(X)
            return
        starts = np.zeros(self.count + 1, np.int64)
        term = kernel.description.term
        for block in _blocks(X):
            _measure(self.data, term == Term.PRODUCT, starts, *block)
        self.largest_norm = kernel.largest_norm(self.data.norms)
        self.longest_row = int(starts.max())
        starts = starts.cumsum()
        stored = int(starts[-1])
        if compress is None:
            compress = stored < tuning.SPARSE_DENSITY * self.count * width and (room is None or 12 * stored <= room)
        if compress and not self.data.sparse:
            values = np.empty(stored + 1)
            columns = np.empty(stored + 1, np.int32)
            for block in _blocks(X):
                _compress(self.data, values, columns, starts, *block)
            index = frozen(columns, np.int32), frozen(starts, np.int64)
            self.data = Data(_NO_SINGLES, frozen(values, np.float64), True, width, *index, _NO_DOUBLES, self.data.norms)
        if self.data.sparse:
            self.depth = self.longest_row
            terms = stored / max(self.count, 1)
        else:
            self.depth = min(width, tuning.FEATURE_BLOCK) + width // tuning.FEATURE_BLOCK
            terms = width
            self.longest_row = width
        self.value_cost = terms * term.cost + tuning.KERNEL_FUNCTION_COST  # in multiply-adds

    def first_copies(self, segment: Indices) -> Indices | None:
        """Rows repeat in categorical data; see `Backend.first_copies`. Equal ones have equal projections."""
        most = (1 - tuning.COPIES_SHARE) * self.count
        computed = self.kernel.kind not in (Kind.PRECOMPUTED, Kind.LINEAR)
        if not computed or self.count < tuning.COPIES_ROWS or np.unique(self.data.norms).size > most:
            return None
        X = self.source
        if sp.issparse(X):  # without a table of the columns, of which there may be millions
            projection = sp.csr_array((X.data * np.sin(1.0 + X.indices), X.indices, X.indptr), X.shape).sum(axis=1)
        else:
            projection = np.einsum("ij,j->i", X, np.sin(1.0 + np.arange(X.shape[1])))
        _, firsts, place = np.unique(projection + 1j * segment, return_index=True, return_inverse=True)
        first = firsts[place].astype(np.int32)
        later = np.flatnonzero(first != np.arange(self.count))
        for rows in np.array_split(later, 1 + X.size // tuning.PASS_VALUES):
            unequal = rows[(X[rows] != X[first[rows]]).nonzero()[0]]
            first[unequal] = unequal
        return first if np.count_nonzero(first == np.arange(self.count)) <= most else None

    def paired_with(self, other: "CpuRows") -> tuple[Data, Data]:
        """Both sets of rows, with so few columns that a table of them is no larger than the data."""
        a, b = self.data, other.data
        if not (a.sparse and worth_renumbering(a.width, a.columns.size + b.columns.size)):
            return a, b
        numbering, a = self._renumbered
        return a, a if other is self else renumbered(b, numbering)

    @cached_property
    def _renumbered(self) -> tuple[Numbering, Data]:
        numbering = Numbering(self.data.columns[: self.data.starts[-1]])
        return numbering, renumbered(self.data, numbering)
