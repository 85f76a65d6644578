"""How a tile gets its sums over the columns: from dense rows, from sparse ones, or from a matrix that holds them.

Each layout is a type, so a job compiles only its own. `a` has the sources and `b` the targets.
"""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from gpusvm.backends.cpu.rows import Data, extent, value
from gpusvm.backends.cpu.runtime.compiling import by_type
from gpusvm.backends.cpu.runtime.simd import at
from gpusvm.backends.cpu.values import postings, tile
from gpusvm.backends.cpu.values.tile import Panel, Sources
from gpusvm.backends.protocol import Floats, Indices


class Dense(NamedTuple):
    term: Any  # one of `simd.TERMS`


class Sparse(NamedTuple):
    term: Any
    lists: postings.Postings  # empty unless the rows are wide, with more than a few targets


class LookedUp(NamedTuple):
    sums: Floats  # of every pair


Layout = Dense | Sparse | LookedUp


def _gather_dense(layout: Dense, a: Data, rows: Indices, sources: Sources, panel: Panel) -> None:
    for s in range(rows.size):
        start = at(rows, s) * a.width
        values = sources.values[s * a.width :]
        for k in range(a.width):
            values[k] = value(a, start + k) - at(a.shift, k)
    tile.copy_norms(a, rows, sources.norms)


def _gather_sparse(layout: Sparse, a: Data, rows: Indices, sources: Sources, panel: Panel) -> None:
    for s in range(rows.size):
        start, end = extent(a, rows[s])
        used = sources.starts[s]
        values = sources.values[used:]
        columns = sources.columns[used:]
        for k in range(end - start):
            values[k] = value(a, start + k)
            columns[k] = at(a.columns, start + k)
        sources.starts[s + 1] = used + end - start
    tile.copy_norms(a, rows, sources.norms)
    if layout.lists.term_of.size:
        postings.index(sources, rows.size, layout.lists, panel)


def _gather_looked_up(layout: LookedUp, a: Data, rows: Indices, sources: Sources, panel: Panel) -> None:
    tile.copy_norms(a, rows, sources.norms)


def _pack_dense(layout: Dense, b: Data, rows: Indices, panel: Panel) -> None:
    tile.pack_dense(b, rows, panel.values)


def _pack_sparse(layout: Sparse, b: Data, rows: Indices, panel: Panel) -> None:
    if layout.lists.term_of.size:
        postings.pack(layout.term, b, rows, layout.lists, panel)
    else:
        tile.pack_sparse(b, rows, panel)


def _pack_looked_up(layout: LookedUp, b: Data, rows: Indices, panel: Panel) -> None:
    """Nothing is multiplied."""


class Operands(NamedTuple):
    """The sources that have been gathered, and the targets that have been packed."""

    source_rows: Indices
    sources: Sources
    target_rows: Indices
    panel: Panel


def _dense_sums(layout: Dense, b: Data, operands: Operands, run: Indices, out: NDArray[Any]) -> None:
    _, sources, target_rows, panel = operands
    tile.dense_products(layout.term, sources.values, b.width, run, panel.values, target_rows.size, out)


def _sparse_sums(layout: Sparse, b: Data, operands: Operands, run: Indices, out: NDArray[Any]) -> None:
    _, sources, target_rows, panel = operands
    if layout.lists.term_of.size:
        postings.products(layout.term, sources, run, layout.lists, panel, target_rows.size, out)
    else:
        tile.sparse_products(layout.term, sources, run, panel, target_rows.size, out)


def _looked_up_sums(layout: LookedUp, b: Data, operands: Operands, run: Indices, out: NDArray[Any]) -> None:
    source_rows, _, target_rows, _ = operands
    tile.look_up_sums(layout.sums, source_rows, run, target_rows, out)


gather = by_type({Dense: _gather_dense, Sparse: _gather_sparse, LookedUp: _gather_looked_up})
pack = by_type({Dense: _pack_dense, Sparse: _pack_sparse, LookedUp: _pack_looked_up})
column_sums = by_type({Dense: _dense_sums, Sparse: _sparse_sums, LookedUp: _looked_up_sums})
