"""One tile of kernel values: a run of source rows against a panel of target rows.

The panel is stored feature by feature, so a vector's lanes are targets. A source's value is broadcast against
them, and a sparse source skips its zeros. Dot products, then kernel values, pass through the first-level cache.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.cpu.rows import Data, direct_distance, extent, value
from gpusvm.backends.cpu.runtime import simd
from gpusvm.backends.cpu.runtime.compiling import inlined, internal
from gpusvm.backends.cpu.runtime.simd import add_term, at, filled, fma, lanes, load, load_eight, load_wide, store
from gpusvm.backends.cpu.tuning import FEATURE_BLOCK, PANEL, RUN
from gpusvm.backends.kernel import Form, Kernel
from gpusvm.backends.protocol import Counts, Floats, Indices

LOG2_E = math.log2(math.e)


class KernelParameters(NamedTuple):
    form: int
    gamma: float
    coef0: float
    degree: int
    near_pair_share: float
    sets_diagonal: bool = False  # A row's value with itself is set to 1, which rounding would miss.


def kernel_parameters(kernel: Kernel, largest_norm: float) -> KernelParameters:
    form = int(kernel.description.form)
    return KernelParameters(form, kernel.gamma, kernel.coef0, kernel.degree, kernel.near_pair_share(largest_norm))


class Sources(NamedTuple):
    """Source rows, shifted and cast."""

    values: NDArray[Any]
    columns: Indices
    starts: Counts
    norms: NDArray[Any]


class Panel(NamedTuple):
    values: NDArray[Any]  # dense: (strips, columns, lanes of a strip); sparse: (slots, PANEL), where slot 0 means none
    norms: NDArray[Any]
    slot_of: Indices  # for each column of sparse data; empty where `postings` fills the panel
    column_of: Indices  # for each slot that is in use, unless `postings` fills the panel; entry 0 counts them


@internal
def rows_that_fit(data: Data, rows: Indices, sources: Sources) -> int:
    """How many of the first rows can be gathered: all of them, or else whole runs."""
    count = min(rows.size, sources.norms.size)
    used = 0
    for s in range(count if data.sparse else 0):
        start, end = extent(data, rows[s])
        used += end - start
        if used > sources.values.size:
            return s - s % RUN
    return count


@internal
def copy_norms(data: Data, rows: Indices, norms: NDArray[Any]) -> None:
    for k in range(rows.size):
        norms[k] = at(data.norms, at(rows, k))


@inlined
def _eight(data: Data, index: int) -> Any:
    return load_eight(data.singles, index, 8) if data.singles.size else load_eight(data.doubles, index, 8)


@internal
def pack_dense(data: Data, rows: Indices, panel: NDArray[Any]) -> None:
    """Eight rows by eight columns at a time. The last eight columns overlap those before, and the last row repeats."""
    strip = lanes(simd.load_dense_strip(panel, 0))
    shift = data.shift
    width = data.width
    last = rows.size - 1
    for lane in range(0, rows.size, 8):
        out = (lane - lane % strip) * width + lane % strip
        a = at(rows, lane) * width
        b = at(rows, min(lane + 1, last)) * width
        c, d = at(rows, min(lane + 2, last)) * width, at(rows, min(lane + 3, last)) * width
        e, f = at(rows, min(lane + 4, last)) * width, at(rows, min(lane + 5, last)) * width
        g, h = at(rows, min(lane + 6, last)) * width, at(rows, min(lane + 7, last)) * width
        if width < 8:
            for offset in range(8):
                start = at(rows, min(lane + offset, last)) * width
                for k in range(width):
                    panel[np.uint64(out + offset + k * strip)] = value(data, start + k) - at(shift, k)
            continue
        for first in range(0, width, 8):
            k = min(first, width - 8)
            origin = load_eight(shift, k, 8)
            square = (
                _eight(data, a + k) - origin,
                _eight(data, b + k) - origin,
                _eight(data, c + k) - origin,
                _eight(data, d + k) - origin,
                _eight(data, e + k) - origin,
                _eight(data, f + k) - origin,
                _eight(data, g + k) - origin,
                _eight(data, h + k) - origin,
            )
            simd.store_columns(panel, out + k * strip, strip, square)


@inlined
def pack_sparse(data: Data, rows: Indices, panel: Panel) -> None:
    for slot in range(1, panel.column_of[0] + 1):
        panel.slot_of[panel.column_of[slot]] = 0
    slots = 0
    zero = filled(load(panel.values, 0), 0)
    for lane in range(rows.size):
        start, end = extent(data, rows[lane])
        for k in range(start, end):
            column = at(data.columns, k)
            slot = at(panel.slot_of, column)
            if not slot:
                panel.slot_of[column] = slot = slots = slots + 1
                panel.column_of[slot] = column
                for i in range(slot * PANEL, (slot + 1) * PANEL, lanes(zero)):
                    store(panel.values, i, zero)
            panel.values[np.uint64(slot * PANEL + lane)] = value(data, k)
    panel.column_of[0] = slots


@inlined
def sparse_products(term: Any, sources: Sources, run: Indices, panel: Panel, targets: int, tile: NDArray[Any]) -> None:
    zero = filled(simd.load_sparse_strip(tile, 0), 0)
    for lane in range(0, targets, lanes(zero)):
        for s in range(run.size):
            total = zero
            for k in range(at(sources.starts, at(run, s)), at(sources.starts, at(run, s) + 1)):
                slot = at(panel.slot_of, at(sources.columns, k))
                total = add_term(
                    term, simd.load_sparse_strip(panel.values, slot * PANEL + lane), at(sources.values, k), total
                )
            store(tile, s * PANEL + lane, total)


@internal
def dense_products(
    term: Any, values: NDArray[Any], width: int, run: Indices, panel: NDArray[Any], targets: int, tile: NDArray[Any]
) -> None:
    """Six sources share each load from the panel. A ragged last six repeats the last source."""
    zero = filled(simd.load_dense_strip(tile, 0), 0)
    last = run.size - 1
    for first in range(0, width, FEATURE_BLOCK):
        for s in range(0, run.size, 6):
            row0 = at(run, s) * width
            row1 = at(run, min(s + 1, last)) * width
            row2, row3 = at(run, min(s + 2, last)) * width, at(run, min(s + 3, last)) * width
            row4, row5 = at(run, min(s + 4, last)) * width, at(run, min(s + 5, last)) * width
            for lane in range(0, targets, lanes(zero)):
                sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = zero
                for k in range(first, min(first + FEATURE_BLOCK, width)):
                    strip = simd.load_dense_strip(panel, lane * width + k * lanes(zero))
                    sum0 = add_term(term, strip, at(values, row0 + k), sum0)
                    sum1 = add_term(term, strip, at(values, row1 + k), sum1)
                    sum2 = add_term(term, strip, at(values, row2 + k), sum2)
                    sum3 = add_term(term, strip, at(values, row3 + k), sum3)
                    sum4 = add_term(term, strip, at(values, row4 + k), sum4)
                    sum5 = add_term(term, strip, at(values, row5 + k), sum5)
                _store_sum(tile, s * PANEL + lane, sum0, first > 0)
                _store_sum(tile, (s + 1) * PANEL + lane, sum1, first > 0)
                _store_sum(tile, (s + 2) * PANEL + lane, sum2, first > 0)
                _store_sum(tile, (s + 3) * PANEL + lane, sum3, first > 0)
                _store_sum(tile, (s + 4) * PANEL + lane, sum4, first > 0)
                _store_sum(tile, (s + 5) * PANEL + lane, sum5, first > 0)


@inlined
def _store_sum(tile: NDArray[Any], index: int, total: Any, add: bool) -> None:
    if add:
        total = total + simd.load_dense_strip(tile, index)
    store(tile, index, total)


@internal
def look_up_sums(sums: Floats, source_rows: Indices, run: Indices, target_rows: Indices, tile: NDArray[Any]) -> None:
    count = target_rows.size
    for s in range(run.size):
        start = at(source_rows, at(run, s)) * sums.shape[1]
        out = tile[s * PANEL :]
        for lane in range(count):
            out[lane] = at(sums, start + at(target_rows, lane))


@internal
def repair_near_pairs(
    share: float,
    a: Data,
    source_rows: Indices,
    sources: Sources,
    run: Indices,
    b: Data,
    target_rows: Indices,
    panel: Panel,
    tile: NDArray[Any],
) -> None:
    """Replace dot products with squared distances, from direct differences where the expansion cancels."""
    step = lanes(load(tile, 0))
    for s in range(run.size):
        row = at(source_rows, at(run, s))
        norm = at(sources.norms, at(run, s))
        for first in range(0, target_rows.size, step):
            norms = load(panel.norms, first) + norm
            distances = fma(load(tile, s * PANEL + first), -2, norms)
            store(tile, s * PANEL + first, distances)
            near = simd.at_most(distances, norms * share) & (1 << min(target_rows.size - first, step)) - 1
            while near:
                lane = first + simd.lowest_bit(near)
                tile[np.uint64(s * PANEL + lane)] = direct_distance(a, row, b, at(target_rows, lane))
                near &= near - 1


@internal
def apply_function(
    function: KernelParameters, down: NDArray[Any], run: Indices, across: NDArray[Any], targets: int, tile: NDArray[Any]
) -> None:
    """Turn dot products, or repaired distances, into kernel values. `down` and `across` are the norms."""
    if function.form == Form.SUM.value:
        return
    one = filled(load_wide(tile, 0), 1)
    rate = -function.gamma * LOG2_E
    for lane in range(0, targets, lanes(one)):
        places = range(lane, run.size * PANEL, PANEL)
        if function.form == Form.ROOT_DECAY.value:
            for i in places:
                store(tile, i, simd.exp2(simd.sqrt(load_wide(tile, i)) * rate))
        elif function.form == Form.DECAY.value and function.near_pair_share > 0:
            for i in places:
                store(tile, i, simd.exp2(load_wide(tile, i) * rate))
        elif function.form == Form.DECAY.value:
            own = load_wide(across, lane)
            for s in range(run.size):
                distance = fma(load_wide(tile, s * PANEL + lane), -2, own + at(down, at(run, s)))
                store(tile, s * PANEL + lane, simd.maximum(0, distance) * rate)
            for i in places:  # a loop of its own: shorter chains overlap better
                store(tile, i, simd.exp2(load_wide(tile, i)))
        elif function.form == Form.POWER.value:
            for i in places:
                store(tile, i, _power(fma(load_wide(tile, i), function.gamma, function.coef0), function.degree, one))
        elif function.form == Form.TANH.value:
            for i in places:
                x = fma(load_wide(tile, i), function.gamma, function.coef0)
                decay = simd.exp2(simd.absolute(x) * (-2 * LOG2_E))
                store(tile, i, simd.copysign((one - decay) / (one + decay), x))
        elif function.form == Form.SHARE.value:
            for s in range(run.size):
                norms = load_wide(across, lane) + at(down, at(run, s))
                sums = load_wide(tile, s * PANEL + lane)
                store(tile, s * PANEL + lane, simd.ratio(sums, norms - sums, 1))
        elif function.form == Form.ANGLE.value:
            lengths = simd.sqrt(load_wide(across, lane))
            for s in range(run.size):
                divisor = lengths * np.sqrt(at(down, at(run, s)))
                store(tile, s * PANEL + lane, simd.ratio(load_wide(tile, s * PANEL + lane), divisor, 0))
        else:  # A form without a branch must not pass for another.
            for i in places:
                store(tile, i, one * np.nan)


@internal
def set_diagonal(source_rows: Indices, run: Indices, target_rows: Indices, tile: NDArray[Any]) -> None:
    for s in range(run.size):
        row = at(source_rows, at(run, s))
        for lane in range(target_rows.size):
            if at(target_rows, lane) == row:
                tile[np.uint64(s * PANEL + lane)] = 1


@inlined
def _power(base: Any, exponent: int, result: Any) -> Any:
    while exponent > 0:
        if exponent & 1:
            result = result * base
        base = base * base
        exponent >>= 1
    return result
