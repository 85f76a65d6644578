"""What becomes of a tile of kernel values: it is stored, or summed against one function's coefficients or many."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpusvm.backends.cpu.runtime import simd
from gpusvm.backends.cpu.runtime.compiling import inlined, internal
from gpusvm.backends.cpu.runtime.simd import at, filled, fma, lanes, load
from gpusvm.backends.cpu.tuning import PANEL, RUN
from gpusvm.backends.protocol import Counts, Floats, Indices

STORE, SUM, SUM_MANY = range(3)
MOST_LINES = 3  # of a SUM: a certificate takes two more, for the bound on the first


class Terms(NamedTuple):
    """The non-zero coefficients of many functions. Those of a run of sources are together, in order of function."""

    starts: Counts  # for each run
    function: Indices
    line: Indices  # where the source's values start in a tile
    coef: Floats


class Sink(NamedTuple):
    """Sources and targets are numbered by their places in the lists of `Submatrices`."""

    # STORE: values[place[source] + target − the part's first target] = K
    # SUM: sums[line, target] = Σ coef[line, source]·K
    # SUM_MANY: sums[function, target] += Σ coef·K over the terms
    kind: int
    place: Counts
    values: NDArray[Any]
    coef: Floats
    terms: Terms
    sums: Floats


NO_TERMS = Terms(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))


def terms_of(coef: sp.csr_array) -> Terms:
    """`coef` is (sources, functions)."""
    by_function = coef.tocsc()
    runs = -(-coef.shape[0] // RUN)
    source = by_function.indices
    # Transposing is a stable counting sort.
    by_run = sp.csc_array((np.arange(source.size), source // RUN, by_function.indptr), (runs, coef.shape[1])).tocsr()
    line = (source[by_run.data] % RUN * PANEL).astype(np.int32)
    return Terms(by_run.indptr.astype(np.int64), by_run.indices.astype(np.int32), line, by_function.data[by_run.data])


@inlined
def _add_four(values: NDArray[Any], lines: Any, coef: Any, targets: int, sums: Floats, first: int) -> None:
    """SUM_RUN terms are summed in the tile's precision."""
    like = load(values, 0)
    (a, b, c, d) = lines
    of_a = filled(like, coef[0])
    of_b = filled(like, coef[1])
    of_c = filled(like, coef[2])
    of_d = filled(like, coef[3])
    for lane in range(0, targets, lanes(like)):
        total = fma(load(values, b + lane), of_b, load(values, a + lane) * of_a)
        total = fma(load(values, d + lane), of_d, fma(load(values, c + lane), of_c, total))
        simd.add_to(sums, first + lane, total)


@internal
def _sum_tile(coef: Floats, run: Indices, targets: int, values: NDArray[Any], sums: Floats) -> None:
    """The last source repeats, with no weight."""
    last = run.size - 1
    for a in range(0, run.size, 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        of_b, of_c = at(coef, at(run, b)) if b > a else 0.0, at(coef, at(run, c)) if c > b else 0.0
        weights = at(coef, at(run, a)), of_b, of_c, at(coef, at(run, d)) if d > c else 0.0
        _add_four(values, (a * PANEL, b * PANEL, c * PANEL, d * PANEL), weights, targets, sums, 0)


@inlined
def _next_term(function: Indices, term: int, last: int) -> int:
    """Of the same function, or else this one again."""
    return min(term + (at(function, min(term + 1, last)) == at(function, term)), last)


@internal
def _sum_terms(terms: Terms, run: int, targets: int, values: NDArray[Any], column: int, sums: Floats) -> None:
    """A function's sums stay in the first-level cache through all its terms in this run."""
    starts, function, line, coef = terms
    a = starts[run]
    last = starts[run + 1] - 1
    while a <= last:
        b = _next_term(function, a, last)
        c = _next_term(function, b, last)
        d = _next_term(function, c, last)
        weights = at(coef, a), at(coef, b) * (b > a), at(coef, c) * (c > b), at(coef, d) * (d > c)
        lines = at(line, a), at(line, b), at(line, c), at(line, d)
        _add_four(values, lines, weights, targets, sums, at(function, a) * sums.shape[1] + column)
        a = d + 1


@inlined
def drain(sink: Sink, first: int, run: Indices, column: int, targets: int, values: NDArray[Any], sums: Floats) -> None:
    """Use up one tile. Its sources are first + run, and its targets start at this column. `sums` is for a SUM."""
    if sink.kind == SUM:
        for line in range(len(sink.coef)):
            _sum_tile(sink.coef[line][first:], run, targets, values, sums[line * PANEL :])
    elif sink.kind == SUM_MANY:
        _sum_terms(sink.terms, (first + run[0]) // RUN, targets, values, column, sink.sums)
    else:
        for s in range(run.size):
            out = sink.values[at(sink.place, first + at(run, s)) + column :]
            for lane in range(targets):
                out[lane] = at(values, s * PANEL + lane)


@internal
def clear(sink: Sink, first: int, count: int, column: int, targets: int) -> None:
    """Zeros stand for the values that are left out of a STORE."""
    for source in range(first, first + count):
        out = sink.values[sink.place[source] + column :]
        for target in range(targets):
            out[target] = 0.0
