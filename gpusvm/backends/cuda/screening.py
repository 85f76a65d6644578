"""The cheapest way to kernel values that are float64's, or provably close to them.

A GeForce or a T4 runs float64 at 1/32 to 1/64 of its float32 rate. There a *screen* takes its place: pairs of floats
for narrow rows, and int8 digits for wide ones. The choice goes by the device's attributes and the sizes, so fits
repeat.
"""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.cells import DeviceCells
from gpusvm.backends.cuda.library_product import LibraryProduct, digit_share, multiply_rate, takes_digits
from gpusvm.backends.cuda.product import Product
from gpusvm.backends.cuda.rows import DENSE, PAIRED, RowBuffers
from gpusvm.backends.kernel import UNIT_ROUNDOFF, ErrorBound, Form, Kind, Term


class Method(NamedTuple):
    fused: Product  # for sums that are taken as the values are computed
    blocks: Product | LibraryProduct  # for values that are written to memory
    error: ErrorBound | None = None  # of either, beyond float64's own

    @property
    def work_per_value(self) -> float:
        """Of a large pass. A value from cuBLAS must be written, and read back."""
        return min(self.fused.work_per_value, self.blocks.work_per_value + 2 * 8 * tuning.BYTE_COST)


def exact_method(
    a: RowBuffers, b: RowBuffers, values: float, room: int, cells: DeviceCells | None = None, form: Form | None = None
) -> Method:
    """For a pass over about so many values, with `room` bytes to work in."""
    tile = Product(a, b, np.float64, cells, form, layout=DENSE if a.sums_share else None)
    alone = Method(tile, tile)
    if cells or a.sums is not None or not _has_choices(a, tile, values) or _is_slow(a):
        return alone
    dgemm = LibraryProduct(a, b, 0, room, form)
    is_cheaper = Method(tile, dgemm).work_per_value < tile.work_per_value
    return Method(tile, dgemm) if dgemm.side and is_cheaper and dgemm.is_trusted() else alone


def screens(
    a: RowBuffers, b: RowBuffers, values: float, room: int, allowed: float, cells: DeviceCells | None = None
) -> list[Method]:
    """Those that are cheaper than float64, the cheapest first. Digits keep a value's error `allowed` if they can."""
    tile = Product(a, b, np.float64, cells)
    largest_norm = max(a.largest_norm, b.largest_norm)

    def error_of(share: float) -> ErrorBound:
        return a.kernel.screening_error(largest_norm, share)

    if a.sums is not None:
        return [Method(tile, tile, error_of(a.sums_share))] if a.sums_share else []
    if not (_has_choices(a, tile, values) and _is_slow(a) and a.error_against(b)):  # The last checks float32's range.
        return []
    paired = Product(a, b, np.float64, cells, layout=PAIRED)
    found = [Method(paired, paired, error_of(paired_share(a.width)))]
    digits = tuning.FEWEST_DIGITS
    while digits < tuning.MOST_DIGITS and error_of(digit_share(a, b, digits)).at_most(largest_norm) > allowed:
        digits += 1
    library = LibraryProduct(a, b, digits, room)
    if library.side and takes_digits(a, digits) and not cells:
        found.append(Method(tile, library, error_of(digit_share(a, b, digits))))
    cheaper = [method for method in found if method.work_per_value < tile.work_per_value]
    return sorted(cheaper, key=lambda method: method.work_per_value)


def first_trusted(methods: list[Method]) -> Method | None:
    return next(
        (method for method in methods if isinstance(method.blocks, Product) or method.blocks.is_trusted()), None
    )


def prediction_method(vectors: RowBuffers, rows: RowBuffers, values: float, room: int) -> Method:
    largest_norm = max(vectors.largest_norm, rows.largest_norm)
    methods = screens(vectors, rows, values, room, tuning.PREDICTION_ERROR)
    close = [each for each in methods if each.error and each.error.at_most(largest_norm) <= tuning.PREDICTION_ERROR]
    return first_trusted(close) or exact_method(vectors, rows, values, room)


def column_sums_method(rows: RowBuffers, values: float, room: int) -> tuple[Product | LibraryProduct, float]:
    """For `Backend.share_sums`, with the share of A + B by which the sums may be off."""
    exact = exact_method(rows, rows, values, room, form=Form.SUM)
    digits = tuning.MOST_DIGITS
    if _has_choices(rows, exact.fused, values) and _is_slow(rows) and rows.error_against(rows):
        library = LibraryProduct(rows, rows, digits, room, Form.SUM)
        is_cheaper = library.work_per_value < exact.work_per_value
        if library.side and takes_digits(rows, digits) and is_cheaper and library.is_trusted():
            return library, digit_share(rows, rows, digits)
    return exact.blocks, 0.0


def paired_share(width: int) -> float:
    """Of A + B, by which a dot product in pairs of floats may be off; see the `Paired` tile in tile.cuh.

    With u = 2⁻²⁴, the first sum stays under 1.5625(A + B), so a step loses at most τ = 1.5625u(A + B). Finding what it
    has lost takes three roundings of uτ each. Adding that to the second sum takes one more, of (k + 1)uτ in a slice's
    k-th column. The last term covers the splitting of the rows, the low parts' products, and the distance.
    """
    depth = tuning.TILES[PAIRED, 8].depth
    return float((1.5625 * width * (3 + (depth + 3) / 2) + 40) * UNIT_ROUNDOFF**2)


def _is_slow(rows: RowBuffers) -> bool:
    return rows.device.float64_slowdown >= tuning.SLOW_FLOAT64


def _has_choices(rows: RowBuffers, tile: Product, values: float) -> bool:
    """The other methods need dot products of dense rows, and a pass that is long enough to repay them."""
    kernel = rows.kernel
    is_usual = kernel.description.term == Term.PRODUCT and not kernel.divides and kernel.kind != Kind.LINEAR
    is_long = values * tile.work_per_value > tuning.LEAST_PASS_SECONDS * multiply_rate(rows.device)
    return rows.layout == DENSE and is_usual and is_long
