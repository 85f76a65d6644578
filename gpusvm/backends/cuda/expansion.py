"""Prediction on a GPU, a chunk of rows at a time."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from gpusvm.backends.columns import weighted_sums
from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device import driver, kernels
from gpusvm.backends.cuda.device.driver import Device, DeviceArray
from gpusvm.backends.cuda.device.failures import clear_failed_frames, first_that_fits
from gpusvm.backends.cuda.device.kernels import launch_work
from gpusvm.backends.cuda.tuning import THREADS, WARP, ceil_div
from gpusvm.backends.cuda.values.library_product import LibraryProduct
from gpusvm.backends.cuda.values.lists import Coverage, Lists
from gpusvm.backends.cuda.values.product import Product, bound_struct, new_partial_sums
from gpusvm.backends.cuda.values.rows import COPY_BYTES, PRECOMPUTED, CudaRows, layouts, resident_bytes, rows_within
from gpusvm.backends.cuda.values.screening import Demand, prediction_method
from gpusvm.backends.kernel import Kernel, Kind
from gpusvm.backends.numpy_votes import VotesOnHost
from gpusvm.backends.protocol import Array, Expansion, Floats, Matrix, Precision
from gpusvm.backends.rounding import NO_ERROR, ErrorBound, suit_float32


class HostModel(NamedTuple):
    vectors: Matrix
    kernel: Kernel
    shift: Floats | None
    coef: sp.csr_array
    intercept: Floats


class CudaExpansion:
    def __init__(self, device: Device, model: HostModel) -> None:
        vectors, kernel, shift, coef, intercept = model
        self._device = device
        self._kernel = kernel
        self._shift = shift
        self._functions = int(coef.shape[1])
        upload = device.upload
        self._intercept = upload(np.asarray(intercept, np.float64))
        if kernel.kind == Kind.PRECOMPUTED:
            self._vectors = None
            self._sources = Lists(len(vectors), upload(np.asarray(vectors, np.int32)))
        else:
            self._vectors = rows_within(device, vectors, kernel, shift, None)
            self._sources = Lists(int(coef.shape[0]))
            self._sizes = abs(coef)
            self._norms = device.download(self._vectors.norms)
            totals = self._sizes.sum(axis=0)
            self._totals = upload(totals)
            self._mean_norm = float(np.max(self._norms @ self._sizes / np.where(totals > 0, totals, 1)))
            self._suits_float32 = suit_float32(totals)
            self._last_errors: tuple[ErrorBound, DeviceArray] = NO_ERROR, None

        if self._functions == 1:
            self._sources = self._sources._replace(coef=upload(coef.toarray().astype(np.float64).reshape(-1)))
        terms = coef.tocsc()
        entries = upload(terms.indices.astype(np.int32)), upload(terms.data.astype(np.float64))
        counts = np.diff(terms.indptr).astype(np.int32)
        self._terms = Lists(int(counts.max()), *entries, upload(terms.indptr.astype(np.int64)), upload(counts))
        self._chunk_bytes = tuning.chunk_bytes(device.free_bytes())
        device.synchronize()  # Later calls may come on other streams.

    def evaluate(self, X: Matrix, precision: Precision = np.float64) -> Array:
        def fill(rows: CudaRows, out: DeviceArray) -> None:
            self._values(rows, Lists(rows.count), precision, out)

        return self._by_chunks(X, (self._functions,), np.float64, fill, precision)

    def class_scores(self, X: Matrix, n_classes: int, precision: Precision = np.float64) -> Array:
        def fill(rows: CudaRows, out: DeviceArray) -> None:
            values = self._values(rows, Lists(rows.count), precision)
            args = values, np.int32(len(out)), np.int32(n_classes), out
            kernels.launch(self._device, "class_scores", ceil_div(out.size, THREADS), THREADS, *args)

        return self._by_chunks(X, (n_classes,), np.float64, fill, precision)

    def vote(self, X: Matrix, n_classes: int) -> Array:
        def fill(rows: CudaRows, out: DeviceArray) -> None:
            undecided = Lists(rows.count)
            if bound := self._float32_error(rows):
                undecided = self._screen(rows, bound, n_classes, out)
            if undecided.longest:
                no_doubt = driver.struct(None, None, None, bound_struct(NO_ERROR), None, None)
                self._vote(rows, undecided, np.float64, n_classes, no_doubt, out)

        return self._by_chunks(X, (), np.int32, fill, np.float32)

    def _float32_error(self, rows: CudaRows) -> ErrorBound | None:
        if self._vectors is None or self._kernel.kind == Kind.LINEAR:  # one value a function: nothing to save
            return None
        return self._vectors.error_against(rows) if self._suits_float32 else None

    def _screen(self, rows: CudaRows, bound: ErrorBound, n_classes: int, out: DeviceArray) -> Lists:
        """Vote in float32, and list the rows whose winner that leaves in doubt."""
        doubtful = self._device.empty(rows.count, np.int32)
        count = self._device.zeros(1, np.int32)
        doubt = driver.struct(
            self._totals, self._vector_errors(bound), rows.norms, bound_struct(bound), doubtful, count
        )
        self._vote(rows, Lists(rows.count), np.float32, n_classes, doubt, out)
        return Lists(int(self._device.download(count)[0]), doubtful)

    def _vote(
        self, rows: CudaRows, which: Lists, precision: Precision, classes: int, doubt: driver.Struct, out: DeviceArray
    ) -> None:
        args = self._values(rows, which, precision), which.rows, np.int32(which.longest), np.int32(classes), doubt, out
        # Small blocks spread a chunk's few, long threads over the device.
        kernels.launch(self._device, "vote", ceil_div(which.longest, WARP), WARP, *args)

    def _vector_errors(self, bound: ErrorBound) -> DeviceArray:
        """Each function's Σ|coef|·bound.of(norm). Most calls have the bound of the one before."""
        last, errors = self._last_errors
        if last != bound:
            errors = self._device.upload(bound.of(self._norms) @ self._sizes)
            self._device.synchronize()  # Later calls may come on other streams.
            self._last_errors = bound, errors
        return errors

    def _values(self, rows: CudaRows, which: Lists, precision: Precision, out: DeviceArray = None) -> DeviceArray:
        """f on the listed rows, shaped (listed rows, functions)."""
        count = which.longest
        if out is None:
            out = self._device.empty((count, self._functions), np.float64)
        product = self._product(rows, count, precision if self._float32_error(rows) else np.float64)
        step = self._rows_per_launch(product)
        if isinstance(product, LibraryProduct):
            step = min(step, max(self._chunk_bytes // (8 * self._sources.longest), 1))
        if count <= step:
            self._sum(product, which, out)
            return out
        numbers = which.row_numbers(self._device)
        for first in range(0, count, step):
            self._sum(product, Lists(min(step, count - first), numbers[first:]), out[first : first + step])
            self._device.synchronize()
        return out

    def _rows_per_launch(self, product: Product | LibraryProduct) -> int:
        return max(int(launch_work(self._device) / product.work_per_value) // max(self._sources.longest, 1), 1)

    def _sum(self, product: Product | LibraryProduct, which: Lists, out: DeviceArray) -> None:
        device = self._device
        sources = self._sources
        count = which.longest
        alone = Coverage(device)
        if self._functions == 1 and isinstance(product, Product):
            sums, sweep = product.sums(alone, sources, which, new_partial_sums(device, count), 0, sources.longest)
            sums()
            args = sources.struct, which.struct, sweep, self._intercept, out
            alone.bind("add_splits", ceil_div(count, THREADS), THREADS, *args)()
            return
        stride = tuning.round_up(count, WARP)
        block = device.empty((sources.longest, stride), product.precision)
        product.gram(alone, sources, which, block, stride)()
        most_threads = THREADS if self._functions > 1 else WARP * WARP  # One function has few blocks.
        threads = min(most_threads, tuning.threads_for(self._terms.longest, each=1))
        operands = self._terms.struct, self._intercept, block, np.int64(stride)
        shape = np.int32(count), np.int32(self._functions)
        functions = Coverage(device, self._functions)
        functions.bind(("combine", block.itemsize), stride // WARP, threads, *operands, *shape, out)()

    def _product(self, rows: CudaRows, count: int, precision: Precision) -> Product | LibraryProduct:
        """For so many of the rows."""
        if self._vectors is None or precision == np.float32:
            return Product(self._vectors, rows, precision)
        demand = Demand(self._sources.longest, count, self._chunk_bytes // 2)
        return prediction_method(self._vectors, rows, demand, self._mean_norm).blocks

    def _chunk_rows(self, X: Matrix, precision: Precision) -> int:
        vectors = self._vectors
        count = self._sources.longest
        stored = max(X.size // max(X.shape[0], 1), vectors.width if vectors else 0)  # a sparse size counts non-zeros
        stored = stored if vectors else X.shape[1]
        # Other rows may turn out to need a dearer product than the vectors do among themselves, so `_values` paces it.
        product = self._product(vectors, X.shape[0], precision) if vectors else None
        in_blocks = self._functions > 1 or isinstance(product, LibraryProduct)
        row_bytes = (COPY_BYTES + 12) * (stored + 2) + 16 * self._functions + (8 * count if in_blocks else 0)
        rows = self._chunk_bytes // row_bytes
        rows -= rows % WARP if rows > WARP else 0  # the block's rows are padded to whole warps
        if product and count:
            rows = min(rows, self._rows_per_launch(product))
        return max(rows, 1)

    def _by_chunks(
        self,
        X: Matrix,
        shape: tuple[int, ...],
        dtype: DTypeLike,
        fill: Callable[[CudaRows, DeviceArray], None],
        precision: Precision,
    ) -> Array:
        device = self._device
        count = X.shape[0]
        step = self._chunk_rows(X, precision)
        allocate = device.empty if driver.is_device_array(X) else np.empty
        result = first_that_fits(device.release, [partial(allocate, (count, *shape), dtype)])
        first = 0
        step = min(step, count)
        last_chance = False
        while first < count:
            try:
                self._fill_chunk(X if count <= step else X[first : first + step], result[first : first + step], fill)
                first += step
            except BaseException as error:
                clear_failed_frames()
                if last_chance or not isinstance(error, MemoryError):
                    raise
                step, last_chance = max(step // 2, 1), step == 1
        if driver.is_device_array(X):
            device.synchronize()  # The model's arrays go back to their own stream's pool, whichever still reads them.
        return result

    def _fill_chunk(self, X: Matrix, result: Array, fill: Callable[[CudaRows, DeviceArray], None]) -> None:
        device = self._device
        layout = self._vectors.layout if self._vectors else PRECOMPUTED
        out = result if driver.is_device_array(result) else device.empty(result.shape, result.dtype)
        fill(CudaRows(device, X, self._kernel, self._shift, layout), out)
        if out is not result:
            result[...] = device.download(out)


def new_expansion(device: Device, model: HostModel) -> Expansion:
    vectors = model.vectors
    kernel = model.kernel
    coef = model.coef
    functions = model.coef.shape[1]
    if kernel.kind == Kind.LINEAR and functions < coef.shape[0]:
        # Each function is one dot product with w = Σⱼ coefⱼ·vectorⱼ.
        vectors = weighted_sums(coef, vectors)
        coef = sp.csr_array(sp.identity(functions))
        model = model._replace(vectors=vectors, coef=coef)
    if coef.shape[0] < 2:
        return first_that_fits(device.release, [partial(CudaExpansion, device, model)])
    needed = 12 * coef.nnz + 8 * coef.shape[0]
    if kernel.kind != Kind.PRECOMPUTED:
        needed += resident_bytes(vectors, layouts(vectors, kernel)[-1])
    parts = tuning.ceil_div(needed, max(int(tuning.MODEL_SHARE * device.free_bytes()), 1))
    if parts > 1:
        return PartedExpansion(device, model, parts)
    try:
        return CudaExpansion(device, model)
    except MemoryError:
        return PartedExpansion(device, model, 2)


class PartedExpansion(VotesOnHost):
    """For more vectors than the device has room for, which visit it a part at a time. All values are float64."""

    def __init__(self, device: Device, model: HostModel, parts: int) -> None:
        self._device = device
        self._model = model
        self._step = tuning.ceil_div(model.coef.shape[0], parts)

    def evaluate(self, X: Matrix, precision: Precision = np.float64) -> Array:
        total = self._part(X, 0)
        for first in range(self._step, self._model.coef.shape[0], self._step):
            with self._device.selected():
                total += self._part(X, first)
        return total

    def _part(self, X: Matrix, first: int) -> Array:
        model = self._model
        own = slice(first, first + self._step)
        intercept = model.intercept * (first == 0)
        part = model._replace(vectors=model.vectors[own], coef=model.coef[own], intercept=intercept)
        return new_expansion(self._device, part).evaluate(X)
