"""The linear kernel needs no kernel values: Σⱼ cⱼ xⱼ·x = w·x, in float64."""

import numpy as np

from gpusvm.backends.cpu.rows import Data, extent, value
from gpusvm.backends.cpu.runtime.compiling import compiled, internal
from gpusvm.backends.cpu.runtime.simd import at
from gpusvm.backends.cpu.runtime.threads import for_each, take_ticket
from gpusvm.backends.cpu.values.submatrices import Submatrices, find_item
from gpusvm.backends.protocol import Counts, Floats, Indices

TERM_COST = 40  # of one scalar term, in vectorised multiply-adds


@internal
def _set_weights(a: Data, parts: Submatrices, part: int, coef: Floats, weights: Floats, clear: bool) -> None:
    """Clearing visits only the sources' columns, since there may be millions of others."""
    for s in range(parts.source_start[part], parts.source_start[part] + parts.source_count[part]):
        start, end = extent(a, parts.source_rows[s])
        for k in range(end - start):
            column = at(a.columns, start + k) if a.sparse else k
            weights[column] = 0.0 if clear else weights[column] + coef[s] * value(a, start + k)


@compiled
def multiply(
    tickets: Counts, a: Data, b: Data, parts: Submatrices, item: int, coef: Floats, sums: Floats, weights: Floats
) -> None:
    """`weights` is zero before and after."""
    held = -1
    while True:
        ticket = take_ticket(tickets)
        if ticket >= parts.first_item[-1]:
            break
        part, first_target, end_target = find_item(parts, ticket, item)
        if part != held:
            if held >= 0:
                _set_weights(a, parts, held, coef, weights, True)
            _set_weights(a, parts, part, coef, weights, False)
            held = part
        for target in range(first_target, end_target):
            start, end = extent(b, parts.target_rows[target])
            total = 0.0
            for k in range(end - start):
                total += at(weights, at(b.columns, start + k) if b.sparse else k) * value(b, start + k)
            sums[target] = total
    if held >= 0:
        _set_weights(a, parts, held, coef, weights, True)


@for_each
def apply_weights(row: int, rows: Data, starts: Counts, function: Indices, weights: Floats, values: Floats) -> None:
    """Add a sparse row times a CSR table of weights, which has a line for each column."""
    out = values[row]
    for k in range(rows.starts[row], rows.starts[row + 1]):
        x = value(rows, k)
        column = at(rows.columns, k)
        for entry in range(at(starts, column), at(starts, column + 1)):
            out[np.uint64(at(function, entry))] += x * at(weights, entry)
