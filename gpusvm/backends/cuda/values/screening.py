"""The cheapest way to kernel values that are float64's, or provably close to them.

A GeForce or a T4 runs float64 at 1/32 to 1/64 of its float32 rate. There a *screen* takes its place: pairs of floats
for narrow rows, and int8 digits for wide ones. The choice goes by the device's attributes and the sizes, so fits
repeat.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.values.library_product import LibraryProduct, digit_share, multiply_rate, takes_digits
from gpusvm.backends.cuda.values.lists import DeviceCells
from gpusvm.backends.cuda.values.product import Product
from gpusvm.backends.cuda.values.rows import DENSE, PAIRED, RowBuffers
from gpusvm.backends.kernel import Form, Kind, Term
from gpusvm.backends.rounding import UNIT_ROUNDOFF, ErrorBound, screening_error
from gpusvm.backends.rules import TINY


class Method(NamedTuple):
    fused: Product  # for sums that are taken as the values are computed
    blocks: Product | LibraryProduct  # for values that are written to memory
    error: ErrorBound | None = None  # of either, beyond float64's own

    @property
    def work_per_value(self) -> float:
        """Of a large pass. A value from cuBLAS must be written, and read back."""
        return min(self.fused.work_per_value, self.blocks.work_per_value + 2 * 8 * tuning.BYTE_COST)


class Demand(NamedTuple):
    """A pass over about sources × targets values."""

    sources: float
    targets: float
    room: int  # bytes to work in


def exact_method(
    a: RowBuffers, b: RowBuffers, demand: Demand, cells: DeviceCells | None = None, form: Form | None = None
) -> Method:
    tile = Product(a, b, np.float64, cells, form, layout=DENSE if a.sums_share else None)
    dgemm = None if _is_slow(a) else _library(a, b, tile, 0, demand, form)
    return Method(tile, dgemm or tile)


def screens(
    a: RowBuffers,
    b: RowBuffers,
    demand: Demand,
    suffices: Callable[[ErrorBound], bool],
    cells: DeviceCells | None = None,
) -> list[Method]:
    """Those that are cheaper than float64, the cheapest first. There are enough digits, if any number `suffices`."""
    tile = Product(a, b, np.float64, cells)
    largest_norm = max(a.largest_norm, b.largest_norm)

    def error_of(share: float) -> ErrorBound:
        return screening_error(a.kernel, largest_norm, share)

    if a.sums is not None:
        return [Method(tile, tile, error_of(a.sums_share))] if a.sums_share else []
    if not (_can_be_screened(a, b) and _seconds(a, tile, demand) > tuning.LEAST_PASS_SECONDS):
        return []
    paired = Product(a, b, np.float64, cells, layout=PAIRED)
    found = [Method(paired, paired, error_of(paired_share(min(a.non_zeros, b.non_zeros))))]
    digits = tuning.FEWEST_DIGITS
    while digits < tuning.MOST_DIGITS and not suffices(error_of(digit_share(a, b, digits))):
        digits += 1
    if library := _library(a, b, tile, digits, demand):
        found.append(Method(tile, library, error_of(digit_share(a, b, digits))))
    cheaper = [method for method in found if method.work_per_value < tile.work_per_value]
    return sorted(cheaper, key=lambda method: method.work_per_value)


def prediction_method(vectors: RowBuffers, rows: RowBuffers, demand: Demand, mean_norm: float) -> Method:
    """Each function stays within PREDICTION_ERROR·Σ|coef|·(K(vector, vector) + K(row, row))/2 of float64's.

    `mean_norm` is that of the vectors, weighted by |coef|, in the function where it is largest.
    """
    kernel = rows.kernel
    row_norm = rows.largest_norm
    if kernel.kind == Kind.RBF:  # The error shrinks with K. As B ≤ 2A + 2‖a − b‖², K·B is at most 2A + 2/(eγ).
        row_norm = min(row_norm, 2 * mean_norm + 1 / max(kernel.gamma, TINY))
    allowed = tuning.PREDICTION_ERROR * (kernel.largest_value(mean_norm) + kernel.largest_value(row_norm)) / 2

    def suffices(error: ErrorBound | None) -> bool:
        return error is not None and error.of(mean_norm) + error.of(row_norm) <= allowed

    close = [method for method in screens(vectors, rows, demand, suffices) if suffices(method.error)]
    return close[0] if close else exact_method(vectors, rows, demand)


def column_sums_method(rows: RowBuffers, demand: Demand) -> tuple[Product | LibraryProduct, float]:
    """For `Backend.share_sums`, with the share of A + B by which the sums may be off."""
    exact = exact_method(rows, rows, demand, form=Form.SUM)
    share = digit_share(rows, rows, tuning.MOST_DIGITS)
    if accepts_sums(rows, share):
        library = _library(rows, rows, exact.fused, tuning.MOST_DIGITS, demand, Form.SUM)
        if library:
            return library, share
    return exact.blocks, 0.0


def accepts_sums(rows: RowBuffers, share: float) -> bool:
    """Whether sums over the columns that are off by this share are good enough for these rows' kernel."""
    if not (share and _can_be_screened(rows, rows)):
        return not share
    error = screening_error(rows.kernel, rows.largest_norm, share).at_most(rows.largest_norm)
    return error <= tuning.SUMS_ERROR * min(rows.kernel.largest_value(rows.largest_norm), 1.0)


def paired_share(terms: float) -> float:
    """Of A + B, by which a sum of so many non-zero products may be off in the `Paired` tile of tile.cuh.

    With u = 2⁻²⁴, the first sum stays under 1.5625(A + B), so a step loses at most τ = 1.5625u(A + B). Finding what it
    has lost takes three roundings of uτ each. Adding that to the second sum takes one more, of (k + 1)uτ in a slice's
    k-th column. The last term covers the splitting of the rows, the low parts' products, and the distance.
    """
    depth = tuning.TILES[PAIRED, 8].depth
    return float((1.5625 * terms * (3 + (depth + 3) / 2) + 40) * UNIT_ROUNDOFF**2)


def _is_slow(rows: RowBuffers) -> bool:
    return rows.device.float64_slowdown >= tuning.SLOW_FLOAT64


def _has_dense_products(rows: RowBuffers) -> bool:
    kernel = rows.kernel
    is_usual = kernel.description.term == Term.PRODUCT and not kernel.divides and kernel.kind != Kind.LINEAR
    return rows.layout == DENSE and rows.sums is None and is_usual


def _can_be_screened(a: RowBuffers, b: RowBuffers) -> bool:
    """Both screens hold numbers in floats, so the rows must be within the range that float32 has a bound for."""
    return _is_slow(a) and _has_dense_products(a) and a.error_against(b) is not None


def _seconds(rows: RowBuffers, tile: Product, demand: Demand) -> float:
    return demand.sources * demand.targets * tile.work_per_value / multiply_rate(rows.device)


def _library(
    a: RowBuffers, b: RowBuffers, tile: Product, digits: int, demand: Demand, form: Form | None = None
) -> LibraryProduct | None:
    """Where it can serve, and is cheaper than the float64 `tile`."""
    is_long = _seconds(a, tile, demand) > tuning.LEAST_LIBRARY_SECONDS
    if tile.cells or not (is_long and _has_dense_products(a) and takes_digits(a, digits)):
        return None
    library = LibraryProduct(a, b, digits, demand.room, form, demand.targets)
    pays = library.side and Method(tile, library).work_per_value < tile.work_per_value
    return library if pays and library.is_trusted() else None
