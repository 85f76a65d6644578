"""Dot products of wide sparse rows, such as documents.

A column that many of the gathered sources share gets a slot in the panel, and is multiplied as vectors. For any other,
nearly all lanes would hold zeros. So it has *postings*, the sources that use it, and costs one product a match.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.cpu.rows import Data, extent, value
from gpusvm.backends.cpu.runtime import simd
from gpusvm.backends.cpu.runtime.compiling import aligned_zeros, inlined, internal
from gpusvm.backends.cpu.runtime.simd import add_term, at, filled, lanes, load, store
from gpusvm.backends.cpu.tuning import COMMON_ONE_IN, PANEL
from gpusvm.backends.cpu.values.tile import Panel, Sources
from gpusvm.backends.protocol import Indices, Precision


class Postings(NamedTuple):
    """The columns that the gathered sources use are numbered from 1, as terms. Term 0 has no slot and no postings."""

    term_of: Indices  # for each column
    column_of: Indices  # for each term; entry 0 counts them
    slot: Indices  # for each term: its slot in the panel, or 0
    ends: Indices  # term t has the postings ends[t]:ends[t + 1]
    source: Indices  # for each posting
    value: NDArray[Any]
    products: NDArray[Any]  # (sources, PANEL), over the columns without a slot; all 0 between panels


def new_postings(width: int, sources: int, stored: int, precision: Precision) -> Postings:
    column_of, slot, ends = np.zeros((3, min(width, stored) + 2), np.int32)
    entries = np.empty(stored, np.int32), np.empty(stored, precision)
    products = aligned_zeros(sources * PANEL, precision)
    return Postings(np.zeros(width, np.int32), column_of, slot, ends, *entries, products)


@internal
def index(sources: Sources, count: int, postings: Postings, panel: Panel) -> None:
    """List the postings, and leave the sources their common columns, as slots of the panel."""
    term_of, column_of, slot, ends, _, _, _ = postings
    for term in range(1, column_of[0] + 1):
        term_of[np.uint64(at(column_of, term))] = ends[term + 1] = 0
    terms = 0
    for k in range(sources.starts[count]):  # without branches, which would be mispredicted
        column = column_of[np.uint64(terms + 1)] = at(sources.columns, k)
        term = at(term_of, column)
        terms += term == 0
        term_of[np.uint64(column)] = sources.columns[k] = term = term if term else terms
        ends[np.uint64(term + 1)] += 1
    column_of[0] = terms

    room = panel.values.size // PANEL - 1
    slots = start = 0
    for term in range(1, terms + 1):
        uses = at(ends, term + 1)
        common = ((uses - 1) * COMMON_ONE_IN >= count) & (slots < room)
        slots += common
        slot[term] = common * slots
        ends[term + 1] = start
        start += uses

    kept = start = 0
    for s in range(count):
        end = sources.starts[s + 1]
        for k in range(start, end):
            term, x = at(sources.columns, k), at(sources.values, k)
            posting = np.uint64(at(ends, term + 1))
            postings.source[posting] = s
            postings.value[posting] = x
            ends[np.uint64(term + 1)] += 1
            sources.columns[np.uint64(kept)] = at(slot, term)
            sources.values[np.uint64(kept)] = x
            kept += at(slot, term) > 0
        sources.starts[s + 1] = kept
        start = end
    panel.column_of[0] = slots


@internal
def pack(kind: Any, data: Data, rows: Indices, postings: Postings, panel: Panel) -> None:
    """Put the rows' common columns in the panel, and multiply out the others. Slot 0 takes what isn't needed."""
    zero = filled(load(panel.values, 0), 0)
    for i in range(PANEL, (panel.column_of[0] + 1) * PANEL, lanes(zero)):
        store(panel.values, i, zero)
    for lane in range(rows.size):
        start, end = extent(data, rows[lane])
        for k in range(start, end):
            term = at(postings.term_of, at(data.columns, k))
            x = value(data, k)
            slot, first = at(postings.slot, term), at(postings.ends, term)
            panel.values[np.uint64(slot * PANEL + lane)] = x
            for p in range(first, first if slot else at(postings.ends, term + 1)):
                place = np.uint64(at(postings.source, p) * PANEL + lane)
                postings.products[place] = add_term(kind, at(postings.value, p), x, postings.products[place])


@inlined
def products(
    kind: Any, sources: Sources, run: Indices, postings: Postings, panel: Panel, targets: int, tile: NDArray[Any]
) -> None:
    """Clears the products that it reads, so no source may be skipped. Rows this wide have no cells to skip by."""
    zero = filled(simd.load_sparse_strip(tile, 0), 0)
    for lane in range(0, targets, lanes(zero)):
        for s in range(run.size):
            total = simd.load_sparse_strip(postings.products, at(run, s) * PANEL + lane)
            store(postings.products, at(run, s) * PANEL + lane, zero)
            for k in range(at(sources.starts, at(run, s)), at(sources.starts, at(run, s) + 1)):
                strip = simd.load_sparse_strip(panel.values, at(sources.columns, k) * PANEL + lane)
                total = add_term(kind, strip, at(sources.values, k), total)
            store(tile, s * PANEL + lane, total)
