"""Blocks of float64 kernel values whose dot products come from cuBLAS. forms.cu then applies the kernel's form.

Where float64 is fast, that is one `dgemm`. Where it is slow, the rows are cut into int8 digits, whose products the
tensor cores compute exactly (Ootomo, Ozaki and Yokota, 2024). With the sources' digits laid out as a₀ a₁ … and the
targets' as … b₁ b₀, one product of depth (l + 1)·d adds up all the aᵢ·bⱼ with i + j = l.
"""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device import driver, kernels
from gpusvm.backends.cuda.device.driver import Device, DeviceArray, LibraryError
from gpusvm.backends.cuda.device.kernels import Launch, launch_work
from gpusvm.backends.cuda.tuning import ceil_div, round_up
from gpusvm.backends.cuda.values.lists import Coverage, Lists
from gpusvm.backends.cuda.values.product import TILE_THREADS, Product, float64_cost, paired_form_work
from gpusvm.backends.cuda.values.rows import DENSE, RowBuffers
from gpusvm.backends.errors import DeviceWarning
from gpusvm.backends.kernel import Form
from gpusvm.backends.rounding import UNIT_ROUNDOFF

TILE_SIDE = 64  # as in forms.cu. Both operands are padded to whole tiles.
ALIGNMENT = 16  # bytes, for the integer tensor cores
DEEPEST = 2**17 - 1  # The sum of so many products of two digits, each at most 2¹⁴, still fits an int32.
FALLBACK_LAUNCHES = 4  # If cuBLAS fails, the tile may take as long as so many launches for one square.


def digit_share(a: RowBuffers, b: RowBuffers, digits: int) -> float:
    """Of A + B, by which a dot product from so many digits may be off.

    A row's scale is σ = max|x|/127, and a digit is at most 2⁷. For each column, cutting the two rows loses at most
    2·2¹⁴·256⁻ˢ·σₐσᵦ, and leaving out the products with i + j ≥ s loses about (s − 1) times 2¹⁴·256⁻ˢ·σₐσᵦ.
    As σ² is at most peak_share·A/127², σₐσᵦ is at most peak_share·(A + B)/(2·127²). The pairs of floats add the last
    term.
    """
    scales = max(a.peak_share, b.peak_share) / (2 * 127**2)
    return float(1.02 * scales * a.width * (digits + 1) * 2.0 ** (14 - 8 * digits) + 40 * UNIT_ROUNDOFF**2)


def takes_digits(rows: RowBuffers, digits: int) -> bool:
    return digits * round_up(rows.width, ALIGNMENT) <= DEEPEST


def largest_side(square_bytes: Callable[[int], int], room: int, most_values: float) -> int:
    """In whole tiles, or 0 if not even one fits."""
    side = int(min(tuning.LARGEST_SQUARE, most_values**0.5)) // TILE_SIDE * TILE_SIDE or TILE_SIDE
    while side and square_bytes(side) > min(room, tuning.SQUARE_BYTES):
        side -= TILE_SIDE
    return side


class LibraryProduct:
    """Has the `gram` of a `Product`, for dense rows and single lists. Whatever cuBLAS can't do, the tile does."""

    precision = np.float64

    def __init__(
        self, a: RowBuffers, b: RowBuffers, digits: int, room: int, form: Form | None = None, targets: float = np.inf
    ) -> None:
        """With 0 `digits` it calls dgemm. It takes at most `room` bytes. Few `targets` make each value dearer."""
        self._a, self._b = a, b
        self._device = a.device
        self._digits = digits
        self._depth = round_up(a.width, ALIGNMENT)
        self._name = "int8" if digits else "float64"
        self._tile = Product(a, b, np.float64, form=form, layout=DENSE)
        most_values = FALLBACK_LAUNCHES * launch_work(a.device) / self._tile.work_per_value
        self.side = largest_side(self.square_bytes, room, most_values)
        if digits:
            products = digits * (digits + 1) // 2 * self._depth * tuning.INT8_COST
            value = products + 2 * 4 * digits * tuning.BYTE_COST + paired_form_work(a)
            row = a.width * (tuning.CUT_COST + (8 + digits) * tuning.BYTE_COST)
        else:
            products = a.width * a.device.float64_slowdown
            value = products + 2 * 8 * tuning.BYTE_COST + tuning.FUNCTION_COST * float64_cost(a.device)
            row = a.width * 2 * 8 * tuning.BYTE_COST
        down = max(self.side, 1)
        across = max(min(self.side, targets), 1)
        square = tuning.SQUARE_SECONDS * multiply_rate(a.device) + (down + across) * row
        self.work_per_value = value + square / (down * across)
        self.kernel_keys: list[kernels.Key] = [("forms", 4 if digits else 8), "cut_rows"]

    def square_bytes(self, side: int) -> int:
        if self._digits:
            return 4 * self._digits * side**2 + 2 * side * (self._digits * self._depth + 4)
        return 8 * side**2 + 2 * side * 8 * self._a.width

    def is_trusted(self) -> bool:
        return self._name not in self._device.distrusted

    def gram(
        self, covered: Coverage, sources: Lists, targets: Lists, out: DeviceArray, stride: int, symmetric: bool = False
    ) -> Launch:
        """With `symmetric`, the sources are all the targets, or whole multiples of `side` at their start."""
        return partial(self._fill, sources, targets, out.reshape(-1), stride, symmetric)

    def _multiply(
        self, down: DeviceArray, across: DeviceArray, out: DeviceArray, mirror: DeviceArray, stride: int
    ) -> None:
        """One square, of these row numbers."""
        device = self._device
        a, a_scales = self._operand(self._a, down, reverse=False)
        b, b_scales = self._operand(self._b, across, reverse=True)
        levels = device.empty((self._digits or 1, len(a), len(b)), np.int32 if self._digits else np.float64)
        if self._digits:
            for level in range(self._digits):
                depth = (level + 1) * self._depth
                device.dot_products(a[:, :depth], b[:, -depth:], levels[level])
        else:
            device.dot_products(a, b, levels[0])
        self._check(a, b, levels, down.size, across.size)
        sources = self._a.struct(np.float64), driver.struct(down, None, np.int32(down.size))
        targets = self._b.struct(np.float64), driver.struct(across, None, np.int32(across.size))
        products = driver.struct(levels, a_scales, b_scales, np.int32(len(levels)))
        args = self._tile.function, *sources, *targets, products, out, mirror, np.int64(stride)
        kernels.launch(device, ("forms", levels.itemsize), len(a) * len(b) // TILE_SIDE**2, TILE_THREADS, *args)

    def _check(self, a: DeviceArray, b: DeviceArray, levels: DeviceArray, rows: int, columns: int) -> None:
        """Raises LibraryError unless a product in each row and each column is right."""
        device = self._device
        wrong = device.zeros(1, np.int32)
        sizes = rows, columns, len(a), len(b), len(levels), a.shape[1] // len(levels)
        shape = driver.struct(*map(np.int32, sizes), wrong)
        blocks = ceil_div(max(rows, columns) * tuning.WARP, tuning.THREADS)
        kernels.launch(device, f"check_{self._name}", blocks, tuning.THREADS, shape, a, b, levels)
        if device.download(wrong)[0]:
            raise LibraryError(
                f"cuBLAS gave wrong {self._name} products of {len(a)} × {len(b)} × {a.shape[1]} matrices."
            )

    def _fill(self, sources: Lists, targets: Lists, out: DeviceArray, stride: int, symmetric: bool) -> None:
        down, across = sources.row_numbers(self._device), targets.row_numbers(self._device)
        side = self.side
        for i in range(0, down.size, side):
            for j in range(i if symmetric else 0, across.size, side):
                mirror = out[j * stride + i :] if symmetric and j > i else None
                self._square(down[i : i + side], across[j : j + side], out[i * stride + j :], mirror, stride)

    def _square(
        self, down: DeviceArray, across: DeviceArray, out: DeviceArray, mirror: DeviceArray, stride: int
    ) -> None:
        try:
            if self.is_trusted():
                return self._multiply(down, across, out, mirror, stride)
        except LibraryError as error:
            self._device.distrusted.add(self._name)
            advice = "gpusvm's own kernels take over. Their results are as exact, but they are slower."
            warnings.warn(f"{error} {advice}", DeviceWarning, stacklevel=1)
        except MemoryError:
            pass
        sources, targets = Lists(down.size, down), Lists(across.size, across)
        self._tile.gram(Coverage(self._device), sources, targets, out, stride)()
        if mirror is not None:
            self._tile.gram(Coverage(self._device), targets, sources, mirror, stride)()

    def _operand(self, rows: RowBuffers, numbers: DeviceArray, reverse: bool) -> tuple[DeviceArray, DeviceArray]:
        """With each row's scale, if it is in digits."""
        device = self._device
        padded = round_up(numbers.size, TILE_SIDE)
        blocks = ceil_div(padded * tuning.WARP, tuning.THREADS)
        listed = rows.struct(np.float64), numbers, np.int32(numbers.size), np.int32(padded)
        if not self._digits:
            operand = device.empty((padded, rows.width), np.float64)
            kernels.launch(device, "copy_rows", blocks, tuning.THREADS, *listed, operand)
            return operand, None
        operand = device.empty((padded, self._digits * self._depth), np.int8)
        scales = device.empty(padded, np.float32)
        sizes = map(np.int32, (self._digits, self._depth, reverse))
        kernels.launch(device, "cut_rows", blocks, tuning.THREADS, *listed, *sizes, operand, scales)
        return operand, scales


def multiply_rate(device: Device) -> float:
    """Float32 multiply-adds a second."""
    return device.multiprocessors / tuning.MULTIPLY_SECONDS
